"""The FNO paper's three systems, against closed forms and manufactured solutions."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

import datamodules as dm
import lfno
from datamodules.equations.darcy import pressure

TURN = 2 * np.pi


def simulate(equation, samples, times):
    return equation.simulate(None, samples, np.asarray(times), np.random.default_rng(0))


def error(values, truth):
    return np.linalg.norm(values - truth) / np.linalg.norm(truth)


@pytest.mark.parametrize(("viscosity", "nodes"), [(0.1, 192), (0.02, 256)])
def test_burgers_follows_the_cole_hopf_transform(viscosity, nodes):
    times = 0.04 * np.arange(8)
    arrays = simulate(dm.ViscousBurgers(viscosity=viscosity, nodes=nodes), 2, times)
    k = TURN * np.arange(513)
    start = np.fft.rfft(arrays["initial"][:, 0], norm="forward")
    integral = np.fft.irfft(start / np.where(k > 0, 1j * k, np.inf)[:65], 1024, norm="forward")
    heat = np.fft.rfft(np.exp(-integral / (2 * viscosity)))[:, None]
    heat = heat * np.exp(-viscosity * k**2 * times[:, None])
    exact = -2 * viscosity * np.fft.irfft(1j * k * heat) / np.fft.irfft(heat)
    assert error(arrays["response"][:, 0], exact[..., ::8]) < 1e-5


def test_initial_states_have_the_papers_variances():
    rng, k = np.random.default_rng(0), TURN * np.arange(-15, 16)
    line = dm.ViscousBurgers().start(rng, 2000)([np.arange(16) / 16])
    assert line.var() == pytest.approx((625 / (25 + k**2) ** 2).sum() - 1, rel=0.05)
    variances = 7**1.5 * (49 + k[:, None] ** 2 + k**2) ** -2.5
    torus = dm.NavierStokes().start(rng, 500)
    assert torus.var() == pytest.approx(variances.sum() - variances.max(), rel=0.05)


@dataclass(frozen=True, kw_only=True)
class Manufactured(dm.NavierStokes):
    """Its stream function is a sin 2πx + b cos 4πy, with a = cos(t) / 10 and b = 1 / 20."""

    def vorticity(self, t, x, y):
        return TURN**2 * (np.cos(t) / 10 * np.sin(TURN * x) + 4 / 20 * np.cos(2 * TURN * y))

    def start(self, rng, samples):
        side = np.arange(self.points) / self.points
        return self.vorticity(0, side[:, None], side)[None]

    def force(self, t, x, y):
        a, b = np.cos(t) / 10, 1 / 20
        u, v = -2 * TURN * b * np.sin(2 * TURN * y), -TURN * a * np.cos(TURN * x)
        w_x, w_y = TURN**3 * a * np.cos(TURN * x), -8 * TURN**3 * b * np.sin(2 * TURN * y)
        w_t = -(TURN**2) * np.sin(t) / 10 * np.sin(TURN * x)
        laplacian = -(TURN**4) * (a * np.sin(TURN * x) + 16 * b * np.cos(2 * TURN * y))
        return w_t + u * w_x + v * w_y - self.viscosity * laplacian


def test_navier_stokes_follows_a_manufactured_solution():
    equation = Manufactured(viscosity=0.01, points=8, nodes=18, tolerance=1e-8)
    times, side = 0.25 * np.arange(5), np.arange(8) / 8
    exact = equation.vorticity(times[:, None, None], side[:, None], side)
    assert error(simulate(equation, 1, times)["response"][0, 0], exact) < 1e-6


def test_the_navier_stokes_task_has_converged():
    equation, times = dm.NavierStokes(), np.arange(20.0)
    finer = simulate(replace(equation, nodes=96, tolerance=1e-7), 1, times)["response"]
    assert error(simulate(equation, 1, times)["response"], finer) < 1e-4


def test_darcy_converges_to_a_manufactured_solution_at_second_order():
    errors = []
    for cells in (16, 32, 64):
        x, y = np.meshgrid(*[np.linspace(0, 1, cells + 1)] * 2, indexing="ij")
        a, u = 1 + x + 2 * y**2, np.sin(np.pi * x) * np.sin(TURN * y)
        u_x = np.pi * np.cos(np.pi * x) * np.sin(TURN * y)
        u_y = TURN * np.sin(np.pi * x) * np.cos(TURN * y)
        errors.append(error(pressure(a, 5 * np.pi**2 * a * u - u_x - 4 * y * u_y), u))
    np.testing.assert_allclose(-np.diff(np.log2(errors)), 2, atol=0.05)


def test_darcy_is_a_map_with_no_time_also_in_a_generated_file(tmp_path):
    data = dm.SimulatedData(dm.Darcy(points=9, refinement=2), samples=10)
    assert data.spec.shape == (1, 9, 9) and "steady" in data.tags
    assert data.splits.train.forcing.unique().tolist() == [3, 12]
    np.savez(tmp_path / "darcy.npz", **data.simulate())
    read = dm.FileData(tmp_path / "darcy.npz", axes="sample,channel,x,y").splits
    assert read.spacing == data.splits.spacing == (1, 0.125, 0.125)
    assert read.test[:].response.equal(data.splits.test.response)


def test_a_history_starts_a_simulation_and_is_not_scored():
    equation = dm.NavierStokes(points=8, nodes=12)
    whole = dm.SimulatedData(equation, samples=3, steps=6, step=1).splits.test
    splits = dm.SimulatedData(equation, samples=3, steps=6, step=1, history=4).splits
    test = splits.test
    assert splits.names["initial"] == ["w"]  # So `lfno predict` starts from its frames.
    assert test.initial.equal(whole.response[:, :, :4])
    assert test.response.equal(whole.response[:, :, 3:])
    assert test.mask.tolist() == [[False, True, True]]
    with pytest.raises(lfno.InputError, match="more `steps`"):
        dm.SimulatedData(equation, steps=4, history=4)
