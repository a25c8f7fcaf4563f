"""The verdict, on predictions whose distance from the clean truth is known."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.signal
import torch
from hypothesis import given
from hypothesis import strategies as st

from lfno.data import DataSpec, Trajectories
from lfno.excitation import Excitation
from lfno.verdict import Circumstances, judge

STEPS = 4000
SEEDS = st.integers(0, 2**16)


def noise(seed, cutoff=None):
    values = np.random.default_rng(seed).normal(size=STEPS)
    if cutoff:
        values = scipy.signal.lfilter(*scipy.signal.butter(2, cutoff), values)
    return values / values.std()


def rig(seed=0, cutoff=0.2):
    forcing = noise([seed, 0], cutoff)
    clean = scipy.signal.lfilter([0, 0.2], [1, -0.8], forcing)
    return forcing, clean / clean.std()


def verdict(forcing, measured, predicted, **known):
    """Train on the first three quarters of a record, and test on the rest."""
    forcing, measured, predicted = (
        torch.tensor(np.atleast_2d(x))[None] for x in (forcing, measured, predicted)
    )
    data, cut = Trajectories(measured, forcing), 3 * STEPS // 4
    splits = {"test": data.in_time(slice(cut, None)), "training": data.in_time(slice(cut))}
    spec = DataSpec.of(splits["training"], (0.1,), warm_up=16, score="nrmse")
    return judge(spec, splits, predicted[:, :, cut:], Circumstances(**known))


def text(result):
    return " ".join(result.as_metrics()["findings"])


FLAWS = {
    "offset": lambda u, y, seed: np.ones(STEPS),
    "gain": lambda u, y, seed: y,
    "slow": lambda u, y, seed: noise([seed, 2], 0.01),
    "broad": lambda u, y, seed: noise([seed, 2], 0.5),
    "feedthrough": lambda u, y, seed: u,
    "echo": lambda u, y, seed: np.roll(u, 40),
    "square": lambda u, y, seed: u**2 - 1,
    "cube": lambda u, y, seed: u**3 - 3 * u,
    "product": lambda u, y, seed: u * np.roll(u, 1),
}


@pytest.mark.parametrize("flaw", FLAWS)
@given(SEEDS, st.floats(0.11, 2), st.sampled_from([0, 0.02, 0.1]), st.sampled_from([0.2, None]))
def test_no_model_over_a_tenth_off_is_good(flaw, seed, size, level, cutoff):
    forcing, clean = rig(seed, cutoff)
    error = FLAWS[flaw](forcing, clean, seed)
    error = error * size / np.sqrt(np.mean(error[-STEPS // 4 :] ** 2))
    assert verdict(forcing, clean + level * noise([seed, 1]), clean + error).grade != "good"


@given(SEEDS, st.sampled_from(list(FLAWS)), st.floats(0, 0.01), st.floats(0, 0.15))
def test_a_model_within_a_hundredth_under_white_noise_is_good(seed, flaw, size, level):
    forcing, clean = rig(seed)
    error = FLAWS[flaw](forcing, clean, seed)
    error = error * size / np.sqrt(np.mean(error[-STEPS // 4 :] ** 2))
    result = verdict(forcing, clean + level * noise([seed, 1]), clean + error)
    assert (result.grade, result.findings) == ("good", [])


@given(SEEDS, st.sampled_from([0, 293, 101325]), st.sampled_from([1e-9, 1, 1e9]))
def test_noise_alone_fails_at_any_offset_and_scale(seed, offset, scale):
    measured = scale * (offset + noise([seed, 1]))
    result = verdict(rig(seed)[0], measured, np.full(STEPS, scale * offset))
    assert result.grade == "failed" and "than its mean" in text(result)


@given(SEEDS, st.floats(0.2, 0.8))
def test_a_slow_unmeasured_input_is_rough_and_is_not_blamed_on_the_measured_one(seed, size):
    forcing, clean = rig(seed)
    result = verdict(forcing, clean + size * noise([seed, 1], 0.005), clean)
    assert result.grade == "rough" and "not white" in text(result)


def test_a_missed_response_names_its_input():
    (first, clean), second = rig(), noise(5)
    result = verdict([first, second], clean + 0.2 * second, clean)
    assert "follows the input `forcing[1]`" in text(result)


def test_heavy_noise_is_not_taken_for_proof():
    forcing, clean = rig()
    result = verdict(forcing, clean + 0.6 * noise(1), clean)
    assert result.grade == "rough" and "too few to rule out" in text(result)


def test_one_useless_output_is_named_and_gaps_are_left_out():
    forcing, clean = rig()
    gappy = np.where(np.arange(STEPS) % 500 < 100, np.nan, clean)
    assert verdict(forcing, gappy, np.where(np.isnan(gappy), 50, clean)).grade == "good"
    result = verdict(forcing, [1e5 * gappy, 1e-3 * noise(1)], [1e5 * clean, 0 * clean])
    assert result.grade == "rough" and "`response[1]`" in text(result)


@pytest.mark.parametrize("dead", [np.nan, 0])
def test_an_output_whose_sensor_died_before_the_test_is_untested(dead):
    forcing, clean = rig()
    result = verdict(forcing, [clean, np.where(np.arange(STEPS) < 2000, clean, dead)], [clean] * 2)
    assert result.grade == "rough" and "`response[1]` is missing or constant" in text(result)
    assert verdict(forcing, [clean, 0 * clean], [clean, 0 * clean]).grade == "good"


def test_a_field_has_to_beat_its_first_frame():
    start = torch.randn(6, 1, 16, dtype=torch.float64)
    decay = torch.exp(-0.02 * torch.linspace(0, 1, 20))[:, None]
    data = Trajectories(start[:, :, None] * decay, initial=start)
    spec, splits = DataSpec.of(data, (0.1, 0.1)), {"test": data, "training": data}
    held = judge(spec, splits, start[:, :, None].expand_as(data.response))
    assert held.grade == "failed" and "holding its first value" in text(held)
    assert judge(spec, splits, data.response).grade == "good"


def test_a_blow_up_fails_and_a_still_test_record_proves_nothing():
    forcing, clean = rig()
    lost = verdict(forcing, clean, np.r_[clean[:-5], np.full(5, np.nan)], linear_error=0.3)
    assert lost.grade == "failed" and "blows up" in text(lost) and "linear" in text(lost)
    runaway = verdict(forcing, clean, clean + np.exp(0.01 * (np.arange(STEPS) - 3400)))
    assert runaway.grade == "failed" and text(runaway).startswith("Unstable")
    still = clean * (np.arange(STEPS) < 2900)
    assert verdict(forcing, still, still).grade == "rough"


def test_poor_inputs_are_reported():
    _, clean = rig()
    sine = np.sin(0.3 * np.arange(STEPS))
    single = verdict(5 + sine + 0.02 * noise(1), sine, sine)
    assert single.grade == "rough" and "too poor" in text(single)
    assert verdict(0 * sine, clean, clean).grade == "failed"
    for rich in (np.sign(sine), np.sin(1e-4 * np.arange(STEPS) ** 2), noise(1, 0.003)):
        assert verdict(rich, clean, clean).findings == []


def test_sines_of_two_frequencies_are_no_single_tone():
    slow, fast = (torch.sin(rate * torch.arange(500.0))[None, None] for rate in (0.1, 0.37))
    assert Excitation.of([slow, 2 * slow], 1.0).single_tone == [True]
    assert Excitation.of([slow, fast], 1.0).single_tone == [False]


@pytest.mark.parametrize("step", [100, 3500])
@pytest.mark.parametrize("role", ["forcing", "response"])
def test_a_wild_reading_is_quoted_but_never_shared(step, role):
    forcing, clean = rig()
    measured = clean.copy()
    {"forcing": forcing, "response": measured}[role][step] = 9.9e37
    result = verdict(forcing, measured, clean)
    assert f"`{role}` reads 9.9e+37" in text(result)
    shared = " ".join(result.as_metrics(quote_readings=False)["findings"])
    assert "wild reading" in shared and "e+3" not in shared


def test_clipping_is_told_from_settling_and_from_coarse_steps():
    forcing, clean = rig()
    clipped = clean.clip(max=1.234)
    result = verdict(forcing, clipped, clipped)
    assert result.grade == "rough" and "highest value, 1.234" in text(result)
    assert "1.234" not in str(result.as_metrics(quote_readings=False))
    steps = np.arange(STEPS) // 250 % 2.0
    settled = scipy.signal.lfilter([0, 0.2], [1, -0.8], steps).round(6)
    for honest in (settled, (8 * clean).round()):
        assert verdict(steps, honest, honest).findings == []


def test_the_facts_of_a_poor_fit_are_reported():
    forcing, clean = rig()
    facts = {"linear_error": 0.1, "validation_error": 0.02, "growth_rate": 0.01}
    poor = text(verdict(forcing, clean, 0.7 * clean, **facts, stopped="no gain"))
    for words in ("Unstable", "worse than the best linear", "than the validation", "no larger"):
        assert words in poor
    exact = verdict(forcing, clean, clean, **facts, stopped="budget")
    assert exact.grade == "good" and len(exact.findings) == 2
    assert "Unstable" in text(exact) and "search_budget" in text(exact)


def test_it_needs_no_lightning():
    check = "import sys, lfno.verdict; sys.exit('lightning' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
