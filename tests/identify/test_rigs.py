"""Plants with a known truth, each with one difficulty. The search gets a few seconds."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import scipy.signal
import torch

import lfno
from lfno.data import DataSpec, Trajectories
from lfno.dynamics.element import named
from lfno.identify.effort import Effort
from lfno.identify.marquardt import minimise
from lfno.identify.method import Experiments
from lfno.identify.rigs import planning
from lfno.identify.rigs.bandwidth import stride_for_the_band
from lfno.identify.rigs.blocks import Lag
from lfno.identify.rigs.method import RigMethod
from lfno.identify.rigs.model import Model, Sampling
from lfno.identify.rigs.records import Record, occurs_in, one_period
from lfno.identify.rigs.windows import Stretch
from lfno.inference.blueprint import Blueprint

pytestmark = pytest.mark.filterwarnings("ignore::lfno.ExtrapolationWarning")
LINEAR = {"units": (0, 0, 0)}


def noise(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape)


def mode(forcing, frequency=0.3, damping=0.1):
    plant = [frequency**2], [1, 2 * damping * frequency, frequency**2]
    numerator, denominator, _ = scipy.signal.cont2discrete(plant, 1.0)
    return scipy.signal.lfilter(numerator[0], denominator, forcing)


def late(signal, steps):
    return np.concatenate([np.zeros(steps), signal[: len(signal) - steps]])


def noisy(clean, level=0.01):
    return clean + level * clean.std(-1, keepdims=True) * noise(99, *clean.shape)


def error(found, plant, inputs=1, *, offset=False):
    """The worst output's error on a new input from rest, over its spread."""
    forcing = noise(7, inputs, 1500) * (np.arange(1500) > 0)
    truth = np.atleast_2d(plant(forcing if inputs > 1 else forcing[0]))
    misfit = found.surrogate.predict(forcing[None])[0] - truth
    size = misfit.std(1) if offset else np.sqrt(np.mean(misfit**2, axis=1))
    return (size / truth.std(1)).max()


def frequencies_and_damping(found):
    poles = np.linalg.eigvals(lfno.linearise(found.surrogate).A)
    poles = poles[poles.imag > 0][np.argsort(poles[poles.imag > 0].imag)]
    return np.abs(poles), -poles.real / np.abs(poles)


def test_many_light_modes(identified):
    true = np.linspace(0.15, 2.0, 10)

    def plant(u):
        return sum((-1) ** k * mode(u, w, 0.01) / np.sqrt(w) for k, w in enumerate(true))

    forcing = noise(0, 4000)
    found = identified(forcing, noisy(plant(forcing)), budget=12, **LINEAR)
    np.testing.assert_allclose(frequencies_and_damping(found)[0], true, rtol=1e-3)
    assert error(found, plant) < 0.003


def test_a_dead_time_for_each_pair(identified):
    def plant(u):
        first, second = (mode(x, w, 0.7) for x, w in zip(u, (0.5, 0.9), strict=True))
        return np.stack([late(first, 25) + second, late(first, 9) - late(second, 14)])

    forcing = noise(0, 2, 3000)
    found = identified(forcing, noisy(plant(forcing)), budget=8, **LINEAR)
    np.testing.assert_allclose(found.surrogate.operator.delays, [[25, 0], [9, 14]], atol=1)
    assert error(found, plant, inputs=2) < 0.005


def test_a_fractional_dead_time(identified):
    spectrum = np.fft.rfft(noise(0, 3000)) * (np.fft.rfftfreq(3000) < 0.08)
    shifted = spectrum * np.exp(-2j * np.pi * np.fft.rfftfreq(3000) * 12.4)
    response = np.fft.irfft(shifted / (1 + 2j * np.pi * np.fft.rfftfreq(3000) * 5))
    found = identified(
        np.fft.irfft(spectrum),
        noisy(response, 0.001),
        states=1,
        general=False,
        interpolation="cubic",
        **LINEAR,
    )
    assert found.surrogate.operator.delays.item() == pytest.approx(12.4, abs=0.1)


@pytest.mark.parametrize("declared", [{}, {"integrators": 1}])
def test_an_integrator(identified, declared):
    def plant(u):
        return late(np.cumsum(scipy.signal.lfilter([0.2], [1, -0.8], u)), 1)

    forcing = noise(0, 3000)
    found = identified(forcing, noisy(plant(forcing), 0.002), **LINEAR, **declared)
    assert found.surrogate.operator.integrators == 1
    assert error(found, plant, offset=True) < 0.01


def test_spikes_and_gaps_do_no_harm(identified):
    forcing = noise(0, 3000)
    response = noisy(mode(forcing))
    response[::97] += 20 * response.std() * np.sign(noise(1, 31))
    response[1000:1200] = np.nan
    assert error(identified(forcing, response, **LINEAR), mode) < 0.003


def test_a_drift_is_not_learned(identified):
    forcing = noise(0, 4000)
    response = noisy(mode(forcing)) + mode(forcing).std() * np.linspace(0, 1, 4000)
    assert error(identified(forcing, response, budget=8, **LINEAR), mode, offset=True) < 0.005


def test_a_closed_loop_does_not_bias_the_damping(identified):
    a, b, c, _, _ = scipy.signal.cont2discrete(scipy.signal.tf2ss([0.09], [1, 0.06, 0.09]), 1.0)
    disturbance = scipy.signal.lfilter([0.15], [1, -0.9], noise(1, 5000))
    state, forcing, response = np.zeros(2), noise(0, 5000) * 0.5, np.zeros(5000)
    for k in range(1, 5000):
        response[k] = c[0] @ state + disturbance[k]
        forcing[k] -= 3 * (response[k] - response[k - 1])
        state = a @ state + b[:, 0] * forcing[k]
    frequencies, damping = frequencies_and_damping(
        identified(forcing, response, budget=8, **LINEAR)
    )
    assert damping[np.abs(frequencies - 0.3).argmin()] == pytest.approx(0.1, rel=0.15)


def test_a_saturating_actuator_gets_its_own_element(identified):
    def plant(u):
        return mode(np.clip(u, -0.8, 0.8))

    forcing = noise(0, 3000)
    found = identified(forcing, noisy(plant(forcing)), budget=8)
    assert [unit.name for unit in found.surrogate.operator.units] == ["saturation"]
    assert error(found, plant) < 0.003 < 0.2 < error(replace(found, surrogate=found.linear), plant)


def test_a_linear_plant_in_noise_gets_no_unit_and_no_spare_state(identified):
    forcing = noise(0, 3000)
    operator = identified(forcing, noisy(mode(forcing), 0.3)).surrogate.operator
    assert (len(operator.dynamics), operator.units) == (2, ())


def test_there_is_a_model_however_small_the_budget(identified):
    forcing = noise(0, 2000)
    found = identified(forcing, noisy(mode(forcing)), budget=1e-6)
    assert found.stop == "budget" and error(found, mode) < 1.1


def test_a_search_resumes_from_its_journal_to_the_same_model(identified, tmp_path, monkeypatch):
    class KilledError(Exception):
        pass

    class Mortal(Effort):
        def charge(self, work):
            super().charge(work)
            if self.spent > 0.45:
                raise KilledError

    monkeypatch.setattr("lfno.identify.effort._WORTH_KEEPING", 0)
    forcing = noise(0, 2000)
    data = forcing, noisy(np.tanh(mode(forcing)))
    with pytest.raises(KilledError):
        identified(*data, effort=Mortal(2, journal=tmp_path))
    monkeypatch.setattr("lfno.identify.effort.minimise", descents := Mock(wraps=minimise))
    whole, all_descents = identified(*data, effort=Effort(2)).surrogate, descents.call_count
    resumed = identified(*data, effort=Effort(2, journal=tmp_path)).surrogate
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    assert descents.call_count - all_descents < all_descents / 2


def test_periods_are_averaged_without_the_first():
    forcing = np.tile(noise(0, 300), 9)
    clean = mode(forcing, damping=0.2)
    record = Record(forcing[:, None], noisy(clean, 0.05)[:, None], np.ones(1), np.zeros((0, 1)))
    misfit = one_period(record).outputs[:, 0] - clean[-300:]
    assert misfit.std() / clean.std() == pytest.approx(0.05 / np.sqrt(8), rel=0.2)
    twice = record.between(300, 900)
    twice.outputs[100] = np.nan
    np.testing.assert_array_equal(one_period(twice).outputs, record.outputs[600:900])
    unrepeated = Record(noise(0, 2700, 1), record.outputs, record.initial, record.known)
    assert one_period(unrepeated) is unrepeated


def test_a_long_quiet_start_does_not_fool_the_search():
    forcing = noise(0, 6, 1, 5000) * (np.arange(5000) > 4200)
    response = scipy.signal.lfilter([0, 0.2], [1, -0.8], forcing)
    data = Trajectories(torch.tensor(response), torch.tensor(forcing))
    method = RigMethod(Experiments(DataSpec.of(data, (0.1,)), (0.1,), data[:4], data[4:]))
    found = method.search(Blueprint(lfno.Picard, states=1, **LINEAR), Effort(5), 1e-5, seed=0)
    assert (found.surrogate.respond(data) - data.response).abs().max() < 1e-4


def test_an_ensemble_that_is_asked_for_keeps_what_the_search_found(identified):
    def plant(u):
        return mode(np.clip(u, -0.8, 0.8))

    forcing = noise(0, 5000)
    found = identified(forcing, noisy(plant(forcing)), budget=6, members=3)
    first, second, _ = found.surrogate.operator.members
    assert error(found, plant) < 0.01 and not torch.equal(first.dynamics, second.dynamics)


def test_a_free_decay_takes_any_order():
    start = noise(0, 6, 1)
    response = start[:, :, None] * 0.9 ** np.arange(64) * np.cos(0.5 * np.arange(64))
    data = Trajectories(torch.tensor(response), initial=torch.tensor(start))
    method = RigMethod(Experiments(DataSpec.of(data, (0.1,)), (0.1,), data[:4], data[4:]))
    found = method.search(Blueprint(lfno.Picard, states=20, **LINEAR), Effort(3), 1e-5, seed=0)
    assert (found.surrogate.respond(data) - data.response).abs().max() < 1e-2


def test_many_channels_keep_to_the_budget(identified):
    def plant(u):
        return noise(3, 12, 1) * mode(noise(4, 12) @ u, damping=0.3)

    forcing, effort = (
        scipy.signal.lfilter(*scipy.signal.butter(4, 0.2), noise(0, 12, 2000)),
        Effort(3),
    )
    found = identified(forcing, noisy(plant(forcing)), effort=effort, **LINEAR)
    misfit = found.surrogate.predict(forcing[None])[0] - plant(forcing)
    assert effort.spent < 4.5 and misfit.std() < 0.005 * plant(forcing).std()


def record_of(inputs, outputs):
    return Record(inputs[:, None], outputs[:, None], np.ones(1), np.zeros((0, 1)))


@pytest.mark.parametrize("shift", [0, 130, 290])
def test_a_record_that_repeats_a_period_is_told_from_a_new_one(shift):
    signal = np.tile(noise(0, 300), 5) + 4
    period, again = one_period(record_of(signal, signal)), signal[shift : shift + 200]
    assert occurs_in(record_of(again + 0.01 * noise(1, 200), again), period)
    assert not occurs_in(record_of(2 * again - 4, again), period)
    assert not occurs_in(record_of(noise(1, 200) + 4, again), period)


def test_a_rattle_in_a_measured_output_leaves_the_stride_to_the_input():
    forcing = scipy.signal.sosfilt(scipy.signal.butter(12, 0.06, output="sos"), noise(0, 2**15))
    rattle = 0.2 * forcing.std() * np.sin(2.0 * np.arange(len(forcing)))
    whole = [Stretch(record_of(forcing, forcing + rattle), 0, len(forcing))]
    assert stride_for_the_band(whole, continuous=True) == 4
    assert stride_for_the_band(whole, continuous=False) == 1


def test_a_search_ends_soon_once_only_noise_is_left(identified):
    forcing, effort = noise(0, 3000), Effort(60.0)
    found = identified(forcing, noisy(mode(forcing), 0.05), effort=effort)
    assert error(found, mode) < 0.01
    assert effort.spent < 1.5


def test_a_model_that_blows_up_on_training_data_that_it_was_not_fitted_to_is_refused():
    forcing = noise(0, 40_000)
    forcing[37_000:37_100] = 60.0  # Far past all that the search is given.
    record, given = record_of(forcing, mode(forcing)), {"interpolation": "hold"}
    options = {"effort": Effort(), "seed": 0, "tolerance": 0.0, "band": 1.0, "given": given}
    fitter, _ = planning.plan([record], [record.between(0, 500)], own_starts=True, **options)
    validations = []
    for stiffening in (1e-3, -1e-3):
        weights = np.array([[0, 1.0, 0, -stiffening], [1, 0, 0, 0], [1, 0, 0, 0]])
        sampling, start = Sampling("hold", ((0.0,),)), np.zeros((1, 1))
        model = Model(
            (Lag.of(0.1),), (named("cube"),), weights, np.full(1, 0.1), start, sampling, True
        )
        problem = fitter.problem(model, None, 1)
        assert not problem.simulate().blew_up
        validations.append(fitter.weigh(problem, 4.0).evidence.validation)
    assert validations[0] < 2 and validations[1] == np.inf
