"""A state-space model's stream, its observer, and forecasts."""

import copy
import pickle
import warnings

import numpy as np
import pytest
import scipy.linalg
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import lfno
from lfno.data import DataSpec, Trajectories
from lfno.inference.blueprint import Blueprint
from lfno.inference.rigs.shortcut import shortcut
from lfno.inference.uncertainty import Uncertainty

pytestmark = pytest.mark.filterwarnings("ignore::lfno.ExtrapolationWarning")
FORCING, READINGS = np.random.default_rng(0).normal(size=(2, 3, 2, 60))


def rig(kind=lfno.Picard, **options):
    torch.manual_seed(0)
    data = Trajectories(*(3 * torch.tensor(x) for x in (READINGS, FORCING)))
    if kind is lfno.Picard:
        options = {"states": 3, "units": (2, 1, 0)} | options
    surrogate = lfno.Surrogate(Blueprint(kind, **options), DataSpec.of(data, (0.1,), warm_up=8))
    for weight in surrogate.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    return surrogate


def in_pieces(stream, cuts, forcing=FORCING, measured=None):
    pieces = np.split(forcing, sorted(cuts), axis=2)
    seen = [None] * len(pieces) if measured is None else np.split(measured, sorted(cuts), axis=2)
    responses = [stream.predict(x, measured=y) for x, y in zip(pieces, seen, strict=True)]
    return np.concatenate([*responses, stream.finish()], axis=2)


@given(
    st.sets(st.integers(1, 59), max_size=8),
    st.sampled_from(["cubic", "linear", "hold", "sinc"]),
    st.sampled_from([None, 0.3, [[0.0, 0.25], [0.04, 0.25]]]),
    st.sampled_from([{}, {"members": 4}, {"members": 2, "median": "lower"}, {"max_step": 0.04}]),
)
def test_pieces_give_the_prediction_and_with_readings_the_forecast(cuts, rule, delay, options):
    surrogate = rig(interpolation=rule, delay=delay, **options)
    assert_allclose(in_pieces(surrogate.stream(), cuts), surrogate.predict(FORCING), atol=1e-11)
    measured = np.where(READINGS > 1, np.nan, 0.1 * READINGS)
    expected = surrogate.forecast(FORCING, measured=measured)
    assert_allclose(in_pieces(surrogate.stream(), cuts, measured=measured), expected, atol=1e-8)


def test_the_observer_is_kalmans_filter_on_a_linear_model_with_gaps():
    surrogate = rig(units=(0, 0, 0), interpolation="hold", start="rest")
    colour, innovations = np.array([[1.2, -0.5], [0.6, 0.0]]), np.array([[1, 0.4], [0.4, 2.0]])
    noise = {"prior": 2 * np.eye(3)[None], "process": 0.1 * np.eye(3)[None], "colour": colour}
    noise["centre"] = np.zeros((1, 3))
    noise |= {"innovations": innovations, "lingering": np.array([[3.7, 2.9], [3.1, 1.9]])}
    surrogate.uncertainty = Uncertainty(None, disturbances=noise)
    model, sizes = surrogate.operator.state_space(), surrogate.normalisers["response"].table[1]
    companions = [[row, [1, 0]] for row in colour]
    a = scipy.linalg.block_diag(scipy.linalg.expm(0.1 * model.linear.detach().numpy()), *companions)
    c = np.hstack([model.readout[:, :3].detach(), np.eye(4)[::2]])
    q = scipy.linalg.block_diag(noise["process"][0], np.kron(innovations, np.diag([1, 0])))
    p = scipy.linalg.block_diag(noise["prior"][0], *map(scipy.linalg.toeplitz, noise["lingering"]))
    # The filter of a linear model acts on the free run's errors alone.
    errors, x, expected = np.where(READINGS[1] > 1, np.nan, READINGS[0]), np.zeros(7), []
    for error in errors.T:
        expected.append(c @ np.linalg.matrix_power(a, 4) @ x)
        h = c[seen := ~np.isnan(error)]
        gain = p @ h.T @ np.linalg.inv(h @ p @ h.T)
        x, p = a @ (x + gain @ (error[seen] - h @ x)), a @ (p - gain @ h @ p) @ a.T + q
    free, sizes = surrogate.predict(FORCING[:1]), sizes.numpy()[:, None]
    later = surrogate.forecast(FORCING[:1], measured=free + sizes * errors, horizon=5)
    assert_allclose((later - free)[0, :, 4:] / sizes, np.transpose(expected[:-4]), atol=1e-7)
    assert_allclose(later[..., :5], free[..., :5], atol=1e-12)


@pytest.mark.parametrize("horizon", [1, 7, 100])
def test_a_forecast_reads_nothing_newer_than_its_horizon(horizon):
    surrogate = rig()
    whole, early = (
        surrogate.forecast(FORCING, measured=0.1 * READINGS[..., :count], horizon=horizon)
        for count in (60, 30)
    )
    assert_array_equal((whole != early).any((0, 1)), np.arange(60) >= 30 + horizon)


def test_readings_that_are_masked_or_wild_count_as_not_measured():
    surrogate, gaps = rig(), READINGS > 1
    expected = in_pieces(surrogate.stream(), [9], measured=np.where(gaps, np.nan, READINGS))
    for measured in np.ma.array(READINGS, mask=gaps), np.where(gaps, 9.9e37, READINGS):
        assert_array_equal(in_pieces(surrogate.stream(), [9], measured=measured), expected)


@pytest.mark.parametrize("options", [{"delay": 0.35, "members": 2}, {"interpolation": "sinc"}])
def test_a_state_can_be_kept_and_moved_to_another_stream(options):
    surrogate = rig(**options)
    stream = surrogate.stream()
    assert stream.state is None
    stream.predict(FORCING[..., :30], measured=READINGS[..., :30])
    kept, twins = stream.state, [stream.copy(), copy.deepcopy(stream), surrogate.stream(), stream]
    twins.append(pickle.loads(pickle.dumps(stream)))
    expected = stream.predict(FORCING[..., 30:], measured=READINGS[..., 30:])
    stream.state, twins[2].state = kept.copy(), pickle.loads(pickle.dumps(kept))
    for twin in twins:
        assert_array_equal(twin.predict(FORCING[..., 30:], measured=READINGS[..., 30:]), expected)
    stream.state = None
    assert_allclose(in_pieces(stream, [], FORCING[:1]), surrogate.predict(FORCING[:1]), atol=1e-11)


def test_a_state_is_set_from_its_values():
    surrogate = rig(interpolation="hold")
    stream, other = surrogate.stream(), surrogate.stream()
    stream.predict(FORCING[..., :30])
    other.state = values = np.asarray(stream.state)
    assert values.shape == (3, 3)
    expected = surrogate.predict(FORCING)[..., 29:]
    assert_allclose(other.predict(FORCING[..., 29:]), expected, atol=1e-11)
    stream.state = values + 1
    assert_array_equal(stream.state.values, values + 1)
    assert np.abs(stream.predict(FORCING[..., 30:31]) - expected[..., 1:2]).min() > 0.01


def test_what_is_refused_leaves_the_stream_as_it_was():
    surrogate = rig()
    stream, other, one = surrogate.stream(), rig(delay=2.0).stream(), FORCING[..., :1]
    stream.predict(one)
    other.predict(one)
    for cause, attempt in {
        "must be finite": lambda: stream.predict(one * np.nan),
        "has 3 samples": lambda: stream.predict(one[:2]),
        r"shaped \(3, 2, 1\)": lambda: stream.predict(one, measured=READINGS),
        r"shaped \(3, 3\)": lambda: setattr(stream, "state", np.zeros((2, 3))),
        "stream of this model": lambda: setattr(stream, "state", other.state),
        "at least 1": lambda: surrogate.forecast(FORCING, measured=READINGS, horizon=0),
        "shorter `horizon`": lambda: surrogate.forecast(
            np.resize(FORCING, (*FORCING.shape[:2], 10**5)), measured=READINGS, horizon=50_000
        ),
        "no observer": lambda: rig(lfno.FNO).forecast(FORCING, measured=READINGS),
    }.items():
        with pytest.raises(lfno.InputError, match=cause):
            attempt()
    with pytest.raises(lfno.DivergenceError):
        stream.predict(np.full((3, 2, 5), 1.7e308))
    assert_allclose(stream.predict(FORCING[..., 1:]), surrogate.predict(FORCING)[..., 1:])


def test_a_sample_warns_once_as_it_leaves_the_range():
    stream, piece = rig(units=(0, 0, 0)).stream(), np.zeros((3, 2, 1))
    with warnings.catch_warnings(record=True, action="always") as caught:
        for level in 0, 0, 50, 50, 0:
            piece[1] = level
            stream.predict(piece)
    assert len(caught) == 1 and stream.in_range.tolist() == [True, False, True]


@pytest.mark.parametrize("start", ["rest", "learned"])
@pytest.mark.parametrize("rule", ["cubic", "sinc"])
def test_a_short_prediction_is_the_modules_own_whatever_changed_since_the_last(start, rule):
    surrogate = rig(interpolation=rule, start=start, delay=0.25, max_step=0.06)
    for forcing, step in (FORCING[:1], 0.1), (FORCING[1:2, :, :1], 0.1), (FORCING[2:], 0.2):
        for _ in range(2):
            expected = surrogate(torch.tensor(forcing), spacing=(step,)).detach()
            assert_allclose(shortcut(surrogate, forcing, (step,)), expected, atol=1e-11)
            surrogate.operator.dynamics.data *= 1.01
    assert shortcut(surrogate, 100 * FORCING[:1], None) is None


def test_a_neural_streams_state_can_be_kept_too():
    stream = rig(lfno.GatedLFNO, causal=True).stream()
    stream.predict(FORCING[..., :30])
    kept, expected = stream.state, stream.predict(FORCING[..., 30:])
    assert len(kept.values) == 3 and (stream.predict(FORCING[..., 30:]) != expected).any()
    stream.state = kept
    assert_array_equal(stream.predict(FORCING[..., 30:]), expected)
    with pytest.raises(lfno.InputError, match="no observer"):
        stream.predict(FORCING, measured=READINGS)
