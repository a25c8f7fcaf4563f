from dataclasses import dataclass

import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st

from lfno.identify.arrow import Arrow
from lfno.identify.marquardt import NormalEquations, Status, minimise


@dataclass
class Point:
    residuals: np.ndarray
    jacobian: np.ndarray

    @property
    def loss(self):
        return float(np.sqrt(np.mean(self.residuals**2)))

    def linearise(self):
        total = self.residuals @ self.residuals + 1e-300

        def pull_back(other):
            return other.residuals @ self.jacobian / total

        curvature = Arrow.dense(self.jacobian.T @ self.jacobian / total)
        return NormalEquations(curvature, pull_back(self), pull_back)


def rosenbrock(x):
    return Point(
        np.array([10 * (x[1] - x[0] ** 2), 1 - x[0]]), np.array([[-20 * x[0], 10], [-1, 0]])
    )


def regression(seed=0, rows=200):
    rng = np.random.default_rng(seed)
    design = rng.normal(size=(rows, 3)) * [1, 10, 0.1]
    target = design @ [1, 2, 3] + 0.1 * rng.normal(size=rows)
    return design, target, lambda x: Point(design @ x - target, design)


def test_it_follows_rosenbrocks_valley_to_the_bottom():
    solution = minimise(rosenbrock, np.array([-1.2, 1.0]), enough=1e-12)
    assert solution.status is Status.CLOSE_ENOUGH and solution.steps < 20
    np.testing.assert_allclose(solution.weights, 1, atol=1e-10)


def test_a_regression_gives_the_textbook_estimate_and_covariance():
    design, target, evaluate = regression()
    solution = minimise(evaluate, np.zeros(3), gain=1e-9)
    estimate, (squares,), *_ = np.linalg.lstsq(design, target)
    assert solution.status is Status.CONVERGED and solution.freedom == pytest.approx(3, abs=1e-3)
    np.testing.assert_allclose(solution.weights, estimate, rtol=1e-6)
    expected = squares / (200 - 3) * np.linalg.inv(design.T @ design)
    np.testing.assert_allclose(solution.covariance(200), expected, rtol=1e-3)


def test_a_weight_that_moves_nothing_is_not_counted():
    design, target, _ = regression()
    design = design[:, [0, 1, 1]]
    solution = minimise(lambda x: Point(design @ x - target, design), np.zeros(3), prior=1e-4)
    assert solution.freedom == pytest.approx(2, abs=0.01)


def test_a_stall_a_limit_and_a_blow_up_do_not_pass_for_convergence():
    design, target, _ = regression()
    uphill = minimise(lambda x: Point(design @ x - target, -design), np.zeros(3))
    assert uphill.status is Status.STALLED and not uphill.weights.any()
    assert minimise(rosenbrock, np.array([-30.0, 1.0]), steps=1).status is Status.OUT_OF_STEPS
    blown = minimise(lambda x: Point(np.array([np.inf]), np.ones((1, 1))), np.zeros(1))
    assert blown.status is Status.BLEW_UP
    with pytest.raises(ValueError, match="blows up"):
        blown.covariance(10)


@given(st.integers(0, 4), st.integers(1, 4), st.integers(1, 3), st.integers(0, 99))
def test_eliminating_the_starts_solves_the_whole_system(weights, windows, states, seed):
    rng = np.random.default_rng(seed)
    shared, own = rng.normal(size=(windows, 9, weights)), rng.normal(size=(windows, 9, states))
    jacobian = np.hstack([np.vstack(shared), scipy.linalg.block_diag(*own)])
    arrow = Arrow((shared.mT @ shared).sum(0), own.mT @ shared, own.mT @ own)
    vector, whole = rng.normal(size=jacobian.shape[1]), jacobian.T @ jacobian
    np.testing.assert_allclose(arrow @ vector, whole @ vector, atol=1e-9)
    np.testing.assert_allclose(arrow.solver()(whole @ vector), vector, atol=1e-8)
