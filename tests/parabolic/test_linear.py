import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.optimize import brentq

from lfno import InputError
from lfno import parabolic as p
from lfno.core.space import eigenbasis
from lfno.core.space.line import line
from lfno.dynamics.duhamel import Spectrum, time_nodes
from lfno.training import MixedNorm

X, PI = np.linspace(0, 1, 129), np.pi
ROBIN = brentq(lambda k: k * np.tan(k / 2) - 2, 0.1, 3)
EIGENPAIRS = {
    "dirichlet": (p.Laplacian(diffusion=0.3), np.sin(2 * PI * X), 1.2 * PI**2),
    "neumann": (p.Laplacian(boundary="neumann", domain=2.0), np.cos(PI * X), PI**2 / 4),
    "periodic": (p.Laplacian(boundary="periodic"), np.sin(2 * PI * X[:-1] + 1), 4 * PI**2),
    "robin": (p.Laplacian(boundary="robin", robin=2.0), np.cos(ROBIN * (X - 0.5)), ROBIN**2),
    "fractional": (p.FractionalLaplacian(order=0.8), np.sin(3 * PI * X), (3 * PI) ** 0.8),
    "fourth order": (p.Biharmonic(diffusion=0.1), np.sin(PI * X), 0.1 * PI**4),
    "oscillator": (
        p.Schrodinger(domain=14.0, potential=lambda x: (x - 7) ** 2),
        np.exp(-((14 * X - 7) ** 2) / 2),
        1.0,
    ),
    "drift": (p.Elliptic(drift=3.0), np.exp(1.5 * X) * np.sin(PI * X), PI**2 + 2.25),
    "variable": (
        p.Elliptic(diffusion=lambda x: (1 + x) ** 2),
        np.sin(PI * np.log2(1 + X)) / np.sqrt(1 + X),
        0.25 + (PI / np.log(2)) ** 2,
    ),
    "rectangle": (
        p.Laplacian(domain=(1.0, 2.0)),
        np.outer(np.sin(PI * X), np.sin(2 * PI * X)),
        2 * PI**2,
    ),
}


@pytest.mark.parametrize("name", EIGENPAIRS)
def test_an_eigenfunction_decays_at_its_eigenvalue(name):
    linear, state, rate = EIGENPAIRS[name]
    assert_allclose(linear.semigroup(state, 0.05, 64), np.exp(-0.05 * rate) * state, atol=2e-6)


def test_a_matrix_of_diffusion_and_a_drift_move_a_plane_wave():
    linear = p.Elliptic(
        domain=(1.0, 1.0),
        boundary="periodic",
        diffusion=lambda x, y: [[0.2, 0.05], [0.05, 0.1]],
        drift=(0.3, -0.7),
    )
    phase = 2 * PI * np.add.outer(X[:-1], 2 * X[:-1])
    moved = np.exp(-0.04 * PI**2 * 0.8) * np.cos(phase - 0.02 * PI * (0.3 - 1.4))
    assert_allclose(linear.semigroup(np.cos(phase), 0.01, 7), moved, atol=1e-6)


def test_the_green_function_is_the_heat_kernel_with_its_images():
    def kernel(distance):
        return np.exp(-(distance**2) / 0.04) / np.sqrt(0.04 * PI)

    x, y = X[::4, None], X[::4]
    images = sum(kernel(x - y + 2 * n) - kernel(x + y + 2 * n) for n in (-1, 0, 1))
    assert_allclose(p.Laplacian().green(0.01, 33), images, atol=1e-9)


def test_the_green_function_carries_a_source_downstream():
    green = p.Elliptic(diffusion=0.02, drift=0.4).green(0.5, 21)
    assert green[:, 6].argmax() == 10


@pytest.mark.parametrize("end", ["dirichlet", "neumann", "periodic"])
@pytest.mark.parametrize("size", [300, 301])
def test_the_fast_transforms_match_the_matrices(end, size):
    side = line("trigonometric", 2.0, (end, end), size)
    basis, _ = eigenbasis.laplacian([side], torch.zeros(1, 2, dtype=torch.float64))
    values, modes = torch.randn(3, size).double(), torch.tensor(side.modes(side.nodes))
    assert callable(basis.factors[0].analysis)
    assert_allclose(basis.synthesise(values), values @ modes, atol=1e-10)
    assert_allclose(basis.analyse(values @ modes), values, atol=1e-10)


@given(st.floats(-3, 3000), st.none() | st.floats(0, 50), st.integers(2, 9), st.floats(0.05, 1))
def test_a_window_integrates_a_polynomial_source_exactly(rate, damping, nodes, share):
    source = np.polynomial.Polynomial(np.cos(np.arange(nodes)))
    start = [0.7] if damping is None else [0.7, -0.4]

    def change(t, y):
        force = source(t) - rate * y[0]
        return [force] if damping is None else [y[1], force - damping * y[1]]

    truth = solve_ivp(change, (0, 0.5 * share), start, "LSODA", rtol=1e-11, atol=1e-12).y[:, -1]
    numbers = (
        None if x is None else torch.tensor([[x]], dtype=torch.float64) for x in (rate, damping)
    )
    weights = Spectrum(*numbers).weights(0.5, [share], nodes)[0, :, 0, :, 0].numpy()
    assert_allclose(
        weights @ [*start, *source(0.5 * np.array(time_nodes(nodes)))], truth, atol=2e-7
    )


@pytest.mark.parametrize("basis", ["fourier", "haar"])
def test_the_kernels_error_decays_with_the_rank(basis):
    modes = [2, 4, 8, 16, 32]
    errors = [p.kernel_errors(p.Laplacian(diffusion=0.1), basis, m, 0.5, 128) for m in modes]
    assert (np.diff(errors, axis=0) < 0).all()
    # G is singular like t^(-1/2) on the diagonal, which allows a power of about -1/4.
    assert (np.polyfit(np.log(modes), np.log(errors), 1)[0] < -0.2).all()


def test_the_mixed_norm_matches_its_closed_form():
    t, x = torch.linspace(0, 2, 401)[:, None], torch.linspace(0, 1, 301)
    error = torch.stack([t * x, 0.5 * t * x])[:, None]
    for r, s, exact in (2, 3, (8 / 3) ** 0.5 / 4 ** (1 / 3)), (np.inf, 1, 1.0), (1, np.inf, 2.0):
        assert MixedNorm(r, s, (0.005, 1 / 300))(error, 0 * error) == pytest.approx(exact, 1e-4)
    assert MixedNorm(1, 1, (0.005, 1 / 300), worst=False)(error, 0 * error) == pytest.approx(0.75)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: p.Laplacian(boundary="fixed"), "dirichlet, neumann"),
        (lambda: p.Laplacian(diffusion=-1), "positive"),
        (lambda: p.Elliptic(diffusion=lambda x: x - 0.5).eigenbasis(8), "positive everywhere"),
        (lambda: p.Elliptic(diffusion=1e-3, drift=1.0).eigenbasis(200), "drift is too strong"),
        (lambda: p.Schrodinger(domain=(1, 1)).eigenbasis(100), "from 2 to 64"),
    ],
)
def test_a_bad_operator_names_its_cause(build, cause):
    with pytest.raises(InputError, match=cause):
        build()
