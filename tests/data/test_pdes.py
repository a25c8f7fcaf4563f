"""Each solver against a manufactured solution of the equation as the paper prints it."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

import datamodules as dm
import lfno

TIMES = 0.02 * np.arange(30)


@dataclass(frozen=True)
class Uniform(dm.FieldForcing):
    """f = cos t everywhere."""

    def draw(self, rng, shape, duration):
        return lambda t: np.ones((*shape, 1)) * np.cos(t)

    def shapes(self, x, length):
        return np.ones((1, *x[0].shape))


def brusselator(u, laplacian, f):
    return laplacian[0] + 1 + f - 4 * u[0] + u[1] * u[0] ** 2, laplacian[1] / 2 + 3 * u[0] - u[
        1
    ] * u[0] ** 2


def gray_scott(u, laplacian, f):
    reaction = u[0] * u[1] ** 2
    return 0.01 * laplacian[0] - reaction + 0.04 * (1 - u[0]) + f / 10, 0.02 * laplacian[
        1
    ] + reaction - 0.1 * u[1] + f / 10


PARABOLIC = {
    "heat": (dm.Heat(), lambda u, laplacian, f: [laplacian[0] - f]),
    "reaction_diffusion": (
        dm.ReactionDiffusion(),
        lambda u, laplacian, f: [(1 - 0.95 / np.pi**2) * laplacian[0] + u[0] ** 2 - f],
    ),
    "brusselator": (dm.Brusselator(), brusselator),
    "brusselator_2d": (dm.Brusselator(dimensions=2, nodes=18, points=9), brusselator),
    "gray_scott": (dm.GrayScott(), gray_scott),
}


@pytest.mark.parametrize("name", PARABOLIC)
def test_parabolic_solvers_recover_a_manufactured_solution(name):
    equation, printed = PARABOLIC[name]
    k, axes = 3 * np.pi / equation.length, len(equation.space_shape)
    wave = np.sin if equation.boundary == "dirichlet" else np.cos
    start = equation.start(np.random.default_rng(0), 2)([np.zeros(1)]).ravel()

    def exact(t, x):
        shape = np.prod([wave(k * position) for position in x], axis=0)
        u = [level + np.sin(4 * t) * shape / (1 + i) for i, level in enumerate(start)]
        return u, [4 * np.cos(4 * t) * shape / (1 + i) for i in range(len(u))]

    class Manufactured(type(equation)):
        def source(self, t, x, state, forcing):
            u, rates = exact(t, x)
            laplacian = [
                -axes * k**2 * (value - level) for value, level in zip(u, start, strict=True)
            ]
            return np.add(
                super().source(t, x, state, forcing),
                np.subtract(rates, printed(u, laplacian, np.cos(t))),
            )

    response = Manufactured(**vars(equation)).simulate(
        Uniform(), 2, TIMES, np.random.default_rng(0)
    )["response"]
    t, *x = np.meshgrid(
        TIMES, *[np.linspace(0, equation.length, equation.points)] * axes, indexing="ij"
    )
    np.testing.assert_allclose(response[1], exact(t, x)[0], atol=1e-5)


def test_the_beam_matches_its_modal_series():
    arrays = dm.Beam().simulate(dm.BeamLoad(), 2, TIMES, np.random.default_rng(0))
    n, x, t = np.arange(1, 300)[:, None, None], np.linspace(0, 1.47, 50), TIMES[:, None]
    k = n * np.pi / 1.47
    load = -990 / 78.5 * 2 / 1.47 * k * (1 - (-1.0) ** n * np.exp(-1.47)) / (1 + k**2)
    omega = np.sqrt(1.334 / 78.5) * k**2
    series = (
        load * (np.sin(10 * t) - 10 / omega * np.sin(omega * t)) / (omega**2 - 100) * np.sin(k * x)
    ).sum(0)
    np.testing.assert_allclose(arrays["response"][1, 0], series, atol=5e-5 * np.abs(series).max())
    np.testing.assert_allclose(
        arrays["forcing"][1, 0], -990 * np.exp(-x) * np.sin(10 * t), atol=1e-9
    )


def test_random_starts_become_an_input_and_keep_their_ends():
    equation = dm.GrayScott(random_start=True)
    data = dm.SimulatedData(
        equation, dm.Multisine(), samples=10, steps=10, step=0.02, outputs="all"
    )
    train = data.splits.train
    assert train.initial.shape == (8, 2, 50) and train.initial.std(0).min() > 0.01
    np.testing.assert_allclose(
        train.response[:, :, -1, [0, -1]], train.initial[..., [0, -1]], atol=1e-12
    )
    assert np.linalg.matrix_rank(train.forcing.flatten(1)) == 8
    assert "initial" not in replace(equation, random_start=False).simulate(
        dm.SineSource(), 3, TIMES[:3], np.random.default_rng(0)
    )


def test_a_pde_that_blows_up_names_the_sample_and_leaves_no_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LFNO_CACHE_DIR", str(tmp_path))
    data = dm.SimulatedData(
        dm.ReactionDiffusion(), dm.SineSource(amplitude=(1, 100)), samples=3, steps=50, step=0.02
    )
    with pytest.raises(lfno.DivergenceError, match=r"sample 2 blew up at time 0\.\d"):
        data.simulate()
    assert not list(tmp_path.iterdir())
