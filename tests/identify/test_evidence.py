from dataclasses import replace

import numpy as np
import pytest
import scipy.signal

from lfno.identify.evidence import FALSE_ALARMS, Evidence, correlation_length, is_better

TRAINING, VALIDATION = 720, 80


def coloured(rng, shape, pole):
    return scipy.signal.lfilter([np.sqrt(1 - pole**2)], [1, -pole], rng.normal(size=shape))


def evidence(regressors, target):
    fitted = np.linalg.lstsq(regressors[:, :TRAINING].T, target[:TRAINING])[0]
    training, validation = np.split(fitted @ regressors - target, [TRAINING])
    observations = TRAINING / correlation_length(training)
    errors = (np.sqrt(np.mean(x**2)) for x in (training, validation))
    return Evidence(*errors, len(regressors), observations, VALIDATION / TRAINING)


def rate_of_growth(extra, pole, effect, trials=600):
    """How often further regressors are taken. They are as smooth as the noise: the hardest case."""
    rng, taken = np.random.default_rng(0), 0
    for _ in range(trials):
        noise, *rest = coloured(rng, (3 + extra, TRAINING + VALIDATION), pole)
        regressors = np.array(rest)
        target = regressors[:2].sum(0) + effect * regressors[2] + noise
        taken += is_better(evidence(regressors, target), evidence(regressors[:2], target))
    return taken / trials


@pytest.mark.parametrize("pole", [0.0, 0.9])
@pytest.mark.parametrize("extra", [1, 5, 20])
def test_useless_weights_are_taken_at_no_more_than_the_stated_rate(extra, pole):
    three_deviations = 3 * np.sqrt(FALSE_ALARMS / 600)
    assert rate_of_growth(extra, pole, effect=0) <= FALSE_ALARMS + three_deviations


@pytest.mark.parametrize(("pole", "effect"), [(0.0, 0.35), (0.9, 1.0)])
def test_a_real_effect_is_taken(pole, effect):
    assert rate_of_growth(1, pole, effect, trials=100) > 0.9


def test_a_change_and_its_undoing_are_never_both_better():
    rng = np.random.default_rng(0)
    for _ in range(500):
        one, other = (
            Evidence(*np.exp(rng.normal(0, 0.03, 2)), rng.uniform(5, 9), rng.uniform(50, 900), 0.1)
            for _ in range(2)
        )
        assert not (is_better(one, other) and is_better(other, one))


@pytest.mark.parametrize("pole", [0.0, 0.5, 0.95])
def test_the_correlation_length_is_bartletts(pole):
    series = coloured(np.random.default_rng(0), (8, 8000), pole)
    assert correlation_length(series) == pytest.approx((1 + pole**2) / (1 - pole**2), rel=0.2)


def test_a_residual_that_rings_with_missing_modes_does_not_hide_their_gain():
    ringing = Evidence(0.12, 0.15, 42, 24, 0.1, surprise=-1400, values=450)
    complete = Evidence(0.024, 0.03, 94, 140, 0.1, surprise=-1650, values=450)
    assert is_better(complete, ringing) and not is_better(ringing, complete)
    assert not is_better(replace(complete, validation=0.14), ringing)


def test_no_gain_in_training_excuses_a_sure_rise_in_validation():
    small = Evidence(0.2, 0.2, 50, 4000, 0.2, surprise=-1e4, values=8000)
    large = Evidence(0.1, 0.25, 200, 4000, 0.2, surprise=-2e4, values=8000)
    assert not is_better(large, small)
    assert is_better(replace(large, validation=0.2), small)
