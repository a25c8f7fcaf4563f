"""The accuracy suite: its scores, its splits, its peers, and what it does with a failed fit."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
sys.path.append(str(BENCHMARKS))

from accuracy import catalogue, plants, scores  # noqa: E402
from accuracy.case import Case, rig_record, split_in_time  # noqa: E402

# Stands in for a checkout of lfno: each seed fails in its own way.
FAILING_LFNO = """
import os, signal

def fit(options, **_):
    seed = options["seed_everything"]
    while seed == 0:
        pass
    if seed == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    raise ValueError("no model")
"""


def case_of(record):
    return Case(*split_in_time([record]), {"test": [record]}, (1.0,))


def suite(*arguments):
    command = [sys.executable, BENCHMARKS / "suite.py", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@given(gain=st.floats(1e-6, 1e6), offset=st.floats(-100, 100))
def test_an_error_ignores_units_and_known_outputs(gain, offset):
    signs = np.resize([1.0, -1.0], (2, 250))
    record = rig_record(signs, (signs + offset) * [[1], [gain]])
    prediction = record.response + np.array([[0.1], [0.3 * gain]])
    prediction[:, : record.known] = 0
    errors = scores.score(case_of(record), [record], [prediction])
    assert errors["error"] == pytest.approx(0.2)
    assert errors["rmse"] == pytest.approx((0.1 + 0.3 * gain) / 2)


def test_an_error_is_taken_from_the_clean_truth_and_may_ignore_a_constant():
    clean = np.resize([1.0, -1.0], 250)
    record = rig_record(clean, 2 * clean, clean)
    case = replace(case_of(record), free_offset=True)
    errors = scores.score(case, [record], [record.clean + 7])
    assert (errors["error"], errors["measured_error"]) == pytest.approx((0, 0.5))


@given(steps=st.integers(100, 3000))
def test_each_step_is_either_fitted_or_scored(steps):
    times = np.arange(steps)
    (train,), (validation,) = split_in_time([rig_record(times, times)])
    assert np.array_equal(
        np.append(train.response, validation.response[:, validation.scored]), times
    )


def test_the_plants_repeat_and_have_every_trait():
    cases = [plants.plant(index) for index in range(plants.COUNT)]
    assert np.array_equal(cases[9].train[0].response, plants.plant(9).train[0].response)
    assert all(np.isfinite(case.tests["test"][0].response).all() for case in cases)
    assert (cases[0].facts["order"], cases[-1].facts["order"]) == (1, 40)
    assert len({case.facts["nonlinearity"] for case in cases}) == 4
    for trait in ("integrator", "noise_pole", "delays"):
        assert 4 <= sum(np.any(case.facts[trait]) for case in cases) <= 20


def test_the_public_records_have_their_official_lengths(public_data):
    silverbox = catalogue.load("silverbox", public_data)
    assert [records[0].steps for records in silverbox.tests.values()] == [21688, 40475, 32000]
    mirror = catalogue.load("steering_mirror", public_data).tests["200mV"][1]
    periods = np.load(public_data / "steering_mirror" / "y_200mV_test.npy")[:, :, 1]
    assert np.array_equal(mirror.response[:, mirror.scored], np.hstack(periods.T))


@pytest.mark.parametrize("peer", ["Arx", "Subspace"])
def test_a_peer_finds_a_linear_plant_from_the_known_outputs_alone(peer):
    pytest.importorskip("sippy_unipi")
    from accuracy import peers

    case = plants.plant(26)  # Linear, of order 12, with 1% of coloured noise.
    (record,) = case.tests["test"]
    hidden = np.where(np.arange(record.steps) < record.known, record.response, np.nan)
    predictions = getattr(peers, peer)(case).predict([replace(record, response=hidden, clean=None)])
    assert scores.score(case, [record], predictions)["error"] < case.facts["noise"]


@pytest.mark.skipif(sys.platform != "linux", reason="the suite reads memory from /proc")
def test_failed_fits_score_as_the_mean_and_tests_stay_hidden(tmp_path):
    (tmp_path / "lfno").mkdir()
    (tmp_path / "lfno" / "__init__.py").write_text(FAILING_LFNO)
    results, baseline = tmp_path / "results.json", tmp_path / "baseline.json"
    common = ["plant_02", "--code", tmp_path, "--results", results, "--baseline", baseline]
    first = suite(*common, "--limit", 0.3, "--seeds", 0, 1, 2, "--store")

    entries = list(json.loads(baseline.read_text()).values())
    causes = [entry["failures"]["fit"] for entry in entries]
    assert causes == ["out of time", "Killed", "ValueError: no model"]
    case = plants.plant(2)
    truth = case.tests["test"][0].clean[:, 50:]
    expected = np.sqrt(np.mean((truth - case.train[0].response.mean()) ** 2)) / truth.std()
    for entry in entries:
        assert entry["scores"]["test"]["error"] == pytest.approx(expected, rel=1e-3)

    resumed = suite(*common, "--test")
    test_rmse = f"{entries[0]['scores']['test']['rmse']:.3g}"
    assert "seed 0" in first and "seed 0" not in resumed
    assert test_rmse in resumed and test_rmse not in first
    assert "geometric mean of the ratios 1," in resumed
