from dataclasses import dataclass

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp

import datamodules as dm
import lfno
from datamodules.loader import Loader
from lfno.data import Trajectories

PAPER = {
    "duffing_c0": (dm.Duffing(damping=0), lambda y, f: [y[1], f - y[0] - y[0] ** 3], [0, 0]),
    "duffing_c05": (dm.Duffing(), lambda y, f: [y[1], f - y[1] / 2 - y[0] - y[0] ** 3], [0, 0]),
    "pendulum_c05": (dm.Pendulum(), lambda y, f: [y[1], f - y[1] / 2 - np.sin(y[0])], [0, 0]),
    "lorenz_rho10": (
        dm.Lorenz(rho=10),
        lambda y, f: [
            10 * (y[1] - y[0]),
            y[0] * (10 - y[2]) - y[1],
            y[0] * y[1] - 8 / 3 * y[2] - f,
        ],
        [1, 0, 0],
    ),
}


@pytest.mark.parametrize("task", PAPER)
def test_samples_match_the_papers_method(task):
    equation, rate, start = PAPER[task]
    arrays, times = dm.SimulatedData(equation).simulate(), 0.01 * np.arange(2048)
    assert arrays["response"].shape == (380, 1, 2048)
    for sample in (0, 379):
        amplitude = np.linspace(0.05, 10, 380)[sample]

        def force(t, amplitude=amplitude):
            return amplitude * np.exp(-0.05 * t) * np.sin(5 * t)

        solution = solve_ivp(
            lambda t, y: rate(y, force(t)), (0, times[-1]), start, "RK45", times, max_step=0.0025
        )
        np.testing.assert_allclose(arrays["forcing"][sample, 0], force(times), atol=1e-12)
        np.testing.assert_allclose(arrays["response"][sample, 0], solution.y[0], atol=1e-6)


@pytest.mark.parametrize("family", [dm.Multisine, dm.Chirp, dm.Steps, dm.Pulses, dm.Noise])
def test_the_stored_forcing_is_what_drove_the_system(family):
    arrays = dm.SimulatedData(
        dm.Duffing(cubic=0), family(), samples=6, steps=600, outputs="all"
    ).simulate()
    x, v = arrays["response"].swapaxes(0, 1)
    residual = np.gradient(v, 0.01, axis=1) + v / 2 + x - arrays["forcing"][:, 0]
    assert np.abs(residual[:, 1:-1]).max() < 0.01 * np.abs(arrays["forcing"]).max()
    assert np.linalg.matrix_rank(arrays["forcing"][:, 0]) == 6


def test_only_the_test_split_takes_the_test_family():
    options = {"samples": 20, "steps": 50}
    mixed = dm.SimulatedData(dm.Duffing(), dm.Multisine(), dm.Chirp(), **options).splits
    seen = dm.SimulatedData(dm.Duffing(), dm.Multisine(), **options).splits
    unseen = dm.SimulatedData(dm.Duffing(), dm.Chirp(), **options).splits
    assert torch.equal(mixed.validation.forcing, seen.validation.forcing)
    assert torch.equal(mixed.test.response, unseen.test.response)


@dataclass(frozen=True)
class Explosive(dm.ODE):
    variables = ("x",)

    def rate(self, t, state, forcing):
        return [(np.arange(state.shape[1]) == 3) * (1 + state[0] ** 2)]


def test_a_blow_up_names_the_sample_and_time_and_is_not_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("LFNO_CACHE_DIR", str(tmp_path))
    with pytest.raises(lfno.DivergenceError, match=r"sample 3 .* time 1\.571"):
        dm.SimulatedData(Explosive(), samples=6, steps=300).simulate()
    assert not list(tmp_path.iterdir())


def test_the_cache_serves_equal_settings_and_survives_damage(tmp_path, monkeypatch):
    monkeypatch.setenv("LFNO_CACHE_DIR", str(tmp_path))

    def simulate(**options):
        return dm.SimulatedData(dm.Duffing(**options), samples=5, steps=40).simulate()["response"]

    first = simulate()
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(entry.read_bytes()[:100])
    np.testing.assert_array_equal(simulate(), first)
    assert not np.array_equal(simulate(damping=0.1), first)
    monkeypatch.setattr(dm.Duffing, "simulate", lambda *_: pytest.fail("not cached"))
    np.testing.assert_array_equal(simulate(), first)


@given(st.integers(10, 400), st.integers(3, 10))
def test_folds_test_every_sample_once(count, folds):
    splits = [
        dm.SimulatedData(dm.Duffing(), folds=folds, fold=k).split(count) for k in range(folds)
    ]
    assert all(sorted(np.concatenate(parts)) == list(range(count)) for parts in splits)
    assert sorted(np.concatenate([test for *_, test in splits])) == list(range(count))


def test_the_default_split_is_304_38_38():
    assert list(map(len, dm.SimulatedData(dm.Duffing()).split(380))) == [304, 38, 38]


@given(st.integers(1, 40), st.integers(1, 9), st.integers(1, 4), st.sampled_from([None, 7]))
def test_the_ranks_shards_add_up_to_the_batch(count, size, ranks, batches):
    data = Trajectories(torch.arange(float(count))[:, None, None])
    shards = [Loader(data, size, 1, batches, rank, ranks, epoch=2) for rank in range(ranks)]
    for whole, *parts in zip(Loader(data, size, 1, batches, epoch=2), *shards, strict=True):
        weighted = sum(part.share * part.response.mean() for part in parts) / ranks
        assert weighted == pytest.approx(whole.response.mean().item())
