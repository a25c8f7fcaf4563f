"""What the search is given to fit, and what it is judged on."""

import multiprocessing
import threading
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import scipy.signal
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lfno.dynamics.element import named
from lfno.dynamics.threads import in_order
from lfno.identify.crew import Crew, serve
from lfno.identify.effort import Effort
from lfno.identify.rigs import planning
from lfno.identify.rigs.blocks import Integrator, Lag, Oscillator
from lfno.identify.rigs.jobs import refits
from lfno.identify.rigs.model import Model, Sampling
from lfno.identify.rigs.records import Record, one_period, without_spikes
from lfno.identify.rigs.validation import without_repeats
from lfno.identify.rigs.windows import thinned

HOLD = Sampling("hold", ((0.0,),))
RULES = "cubic", "linear"


def noise(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape)


def record_of(inputs, outputs, known=0):
    return Record(inputs[:, None], outputs[:, None], np.ones(1), outputs[:known, None])


def planned(train, validation):
    options = {"effort": Effort(), "seed": 0, "tolerance": 0.0, "band": 1.0, "given": {}}
    return planning.plan(train, validation, own_starts=True, **options)[0]


def ringing(frequency, damping):
    """A mode whose first state is the output."""
    weights = np.array([[0, 0, 0, 0], [0, 0, 1.0, 0], [1.0, 0, 0, 0]])
    blocks, rates = (Oscillator.at(frequency, damping),), np.full(2, frequency)
    return Model(blocks, (), weights, rates, np.zeros((2, 1)), HOLD, general=False)


def response(forcing, frequency, damping):
    plant = [frequency**2], [1, 2 * damping * frequency, frequency**2]
    numerator, denominator, _ = scipy.signal.cont2discrete(plant, 1.0)
    return scipy.signal.lfilter(numerator[0], denominator, forcing)


@settings(derandomize=True, max_examples=20, deadline=None)
@given(stride=st.sampled_from([2, 4, 16]), share=st.floats(0.01, 0.6), gap=st.integers(0, 2999))
def test_thinning_keeps_the_band_and_the_gaps(stride, share, gap):
    wave = np.sin(np.pi * share / stride * np.arange(3000))[:, None]
    wave[gap] = np.nan
    np.testing.assert_allclose(thinned(wave, stride), wave[::stride], atol=1e-4)


def test_thinning_averages_the_noise_of_the_samples_that_it_drops():
    assert thinned(noise(0, 40_000, 1), 4).std() == pytest.approx(0.5, rel=0.05)


def test_validation_that_only_repeats_a_period_gives_way_to_the_end_of_that_period():
    forcing = np.tile(noise(0, 400), 4)
    period = one_period(record_of(forcing, 2 * forcing))
    (kept,), (end,) = without_repeats([period], [record_of(forcing[70:300], forcing[70:300], 20)])
    fitted, judged = (~np.isnan(x.outputs[:, 0]) for x in (kept, end))
    assert (fitted != judged).all() and judged.sum() == 60
    new = record_of(noise(1, 230), noise(1, 230), 20)
    assert without_repeats([period], [new]) == ([period], [new])


def test_a_mode_that_no_input_drives_cannot_follow_a_periodic_distortion():
    forcing, frequency = np.tile(noise(0, 400), 4), 2 * np.pi * 20 / 400
    hum = np.sin(frequency * np.arange(len(forcing)))
    model = ringing(frequency, 1e-6)
    model = replace(model, weights=model.weights * [[0], [0], [1]])
    period, errors = one_period(record_of(forcing, hum)), []
    for record in (period, replace(period, periodic=False)):
        fitter = planned([record], [record_of(noise(1, 200), noise(2, 200))])
        errors.append(fitter.settled(fitter.problem(model, None, 1)).simulate().loss)
    assert errors[0] == pytest.approx(hum.std(), rel=1e-3) and errors[1] < 0.01


def test_validation_that_goes_on_from_training_takes_over_its_state():
    forcing = noise(0, 600)
    clean = response(forcing, 0.01, 0.01)
    measured = clean + 0.3 * clean.std() * noise(1, 600) * (np.arange(600) < 500)
    train, errors = record_of(forcing[:500], measured[:500]), []
    for shift in (0.0, 1e-3):  # A shifted record is another experiment.
        fitter = planned([train], [record_of(forcing[480:], measured[480:] + shift, 20)])
        problem = fitter.problem(ringing(0.01, 0.01), None, 1)
        errors.append(fitter.validation_error((problem.model, problem.starts)))
    assert errors[0] < 1e-6 * clean.std() and errors[1] > 0.01 * clean.std()


def test_a_short_record_does_not_excuse_a_model_that_slightly_larger_inputs_blow_up():
    forcing = np.repeat([1.0, -1.0] * 3, 80)
    fitter = planned([record_of(forcing, forcing)], [record_of(forcing[:200], forcing[:200])])
    runs_away = []
    for softening in (0.05, 0.13):  # dz/dt = u - z + c z³ has a rest under u only if c u² < 4/27.
        weights = np.array([[0, 1.0, 0, softening], [1, 0, 0, 0], [1, 0, 0, 0]])
        shape = (Lag.of(0.5),), (named("cube"),), weights, np.full(1, 0.5), np.zeros((1, 1))
        model = Model(*shape, HOLD, general=True)
        assert not fitter.problem(model, None, 1).simulate().blew_up
        runs_away.append(fitter.runs_away(model, 1))
    assert runs_away == [False, True]


@pytest.fixture
def three_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


@pytest.mark.usefixtures("three_threads")
def test_jobs_may_hand_out_jobs_and_fail_only_once_their_result_is_asked_for():
    results = in_order(lambda k: sum(in_order(lambda j: j * 12 // (4 - k), 5)), 6)
    assert [next(results) for _ in range(4)] == [30, 40, 60, 120]
    with pytest.raises(ZeroDivisionError):
        next(results)


@pytest.mark.usefixtures("three_threads")
def test_a_seed_finds_the_same_model_with_the_same_work_on_any_number_of_threads(identified):
    forcing = noise(0, 3000)
    measured = np.tanh(response(forcing, 0.3, 0.1)) + 0.01 * noise(1, 3000)
    efforts = Effort(2.5), Effort(2.5)
    shared = identified(forcing, measured, effort=efforts[0]).surrogate
    torch.set_num_threads(1)
    alone = identified(forcing, measured, effort=efforts[1]).surrogate
    assert alone.operator.units and efforts[0].spent == efforts[1].spent
    torch.testing.assert_close(shared.state_dict(), alone.state_dict(), rtol=0, atol=0)


def test_a_seed_finds_the_same_model_with_the_help_of_another_process(identified):
    forcing = noise(0, 3000)
    measured = np.tanh(response(forcing, 0.3, 0.1)) + 0.01 * noise(1, 3000)
    ours, theirs = multiprocessing.Pipe()  # Whatever goes through it is pickled.
    helper, line = threading.Thread(target=serve, args=[theirs], daemon=True), Mock(wraps=ours)
    helper.start()
    efforts = Effort(2.5, crew=Crew([line])), Effort(2.5)
    helped, alone = (identified(forcing, measured, effort=x).surrogate for x in efforts)
    efforts[0].crew.dismiss()
    helper.join(10)
    assert line.recv.call_count > 3 and not helper.is_alive()
    assert efforts[0].spent == efforts[1].spent
    torch.testing.assert_close(helped.state_dict(), alone.state_dict(), rtol=0, atol=0)


def test_jobs_that_differ_only_in_their_sampling_do_not_share_a_journal_page(tmp_path, monkeypatch):
    monkeypatch.setattr("lfno.identify.effort._WORTH_KEEPING", 0)
    forcing = noise(0, 600)
    record, errors = record_of(forcing, response(forcing, 0.3, 0.1)), []
    for journal in (None, tmp_path):
        fitter = replace(planned([record], [record]), effort=Effort(journal=journal))
        fit = fitter.fit(ringing(0.3, 0.1), None, 1)
        models = [replace(fit.model, sampling=replace(HOLD, interpolation=x)) for x in RULES]
        errors.append([trial.evidence.training for trial in refits(fitter, fit, models)])
    assert errors[0] == errors[1]


def test_a_gap_over_the_end_of_a_period_leaves_the_validation_data_in_place():
    forcing = noise(0, 400)
    outputs = np.where(np.arange(400) < 330, forcing, np.nan)
    period = replace(record_of(forcing, outputs), periodic=True)
    again = record_of(forcing[70:300], forcing[70:300], 20)
    assert without_repeats([period], [again]) == ([period], [again])


def test_a_gap_does_not_make_another_experiment_a_continuation():
    outputs = noise(0, 1000)
    outputs[700:760] = np.nan
    fitter = planned(
        [record_of(np.ones(1000), outputs)], [record_of(np.ones(400), noise(1, 400), 50)]
    )
    assert fitter.validation[0].follows is None


def test_an_integrator_under_a_short_step_does_not_count_as_a_blow_up():
    ramp = record_of(np.ones(40), np.linspace(-1.7, 1.7, 40))
    weights = np.array([[0, 1.0, 0, 0], [1, 0, 0, 0], [1, 0, 0, 0]])
    shape = (Integrator.of(),), (named("tanh"),), weights, np.full(1, 3.4 / 39), np.zeros((1, 1))
    assert not planned([ramp], [ramp]).runs_away(Model(*shape, HOLD, general=True), 1)


def test_a_spike_among_wide_swings_is_found_and_a_rare_ringing_is_not():
    swings = np.sin(0.9 * np.arange(3000)) * np.where(np.arange(3000) // 100 == 7, 3.0, 1.0)
    swings[750] = 20.0
    ringing = response(1.0 * (np.arange(3000) == 900), 2.0, 0.05) + 1e-3 * noise(0, 3000)
    found = (without_spikes(record_of(noise(1, 3000), x)).outputs for x in (swings, ringing))
    assert [np.flatnonzero(np.isnan(x)).tolist() for x in found] == [[750], []]
