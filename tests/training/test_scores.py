"""Errors that ignore offsets and units, and values that were not measured."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import lfno
from lfno.data import DataSpec, Trajectories, bridge_gaps
from lfno.training import Blueprint, NormalisedError
from lfno.training.metrics import sample_losses, standard_errors


def gappy(*shape):
    values = torch.randn(*shape, dtype=torch.float64)
    return torch.where(torch.rand(shape) < 0.2, torch.nan, values)


@given(st.floats(-1e6, 1e6), st.floats(1e-3, 1e6), st.integers(1, 6))
def test_nrmse_is_the_error_over_the_spread_in_any_units_and_batches(offset, scale, size):
    truth, prediction = gappy(6, 3, 9, 4), torch.randn(6, 3, 9, 4, dtype=torch.float64)
    truth[:, 2] = 0.1
    kept = truth[:, :2, 2:].transpose(0, 1).flatten(1).numpy()
    error = (prediction - truth)[:, :2, 2:].transpose(0, 1).flatten(1).numpy()
    expected = np.sqrt(np.nanmean(error**2, 1)) / np.nanstd(kept, 1)
    metric, mask = NormalisedError(["a", "b", "still"]), (torch.arange(9) >= 2).expand(6, -1)
    moved = (scale * prediction + offset, scale * truth + offset, mask)
    for batch in zip(*(x.split(size) for x in moved), strict=True):
        metric.update(*batch)
    scores = {name: float(value) for name, value in metric.compute().items()}
    named = {"nrmse/a": expected[0], "nrmse/b": expected[1]}
    assert scores == pytest.approx({"nrmse": expected.mean()} | named, rel=1e-5)


def test_no_statistic_metric_or_gradient_sees_a_gap():
    data = Trajectories(gappy(4, 2, 32) + 5, torch.randn(4, 1, 32, dtype=torch.float64))
    spec = DataSpec.of(data, (0.1,), score="nrmse")
    by_channel = data.response.transpose(0, 1).flatten(1).numpy()
    assert spec.statistics["response"].centre == pytest.approx(np.nanmean(by_channel, 1))
    assert spec.statistics["response"].deviation == pytest.approx(np.nanstd(by_channel, 1))
    errors = standard_errors(["a", "b"], "")
    errors.update(data.response.nan_to_num(1e3) + 0.5, data.response)
    scores = errors.compute()
    assert (scores["rmse"], scores["max_error"]) == pytest.approx((0.5, 0.5))
    surrogate = lfno.Surrogate(Blueprint(lfno.FNO, modes=(4,)), spec)
    sample_losses(surrogate, surrogate.respond(data), data).sum().backward()
    assert all(weight.grad.isfinite().all() for weight in surrogate.parameters())
    data.response[:, 1] = torch.nan
    with pytest.raises(lfno.InputError, match=r"`response\[1\]` has no measured value"):
        DataSpec.of(data, (0.1,))


def test_gaps_are_bridged_by_lines():
    series = torch.tensor([[[np.nan, 1, np.nan, np.nan, 4, np.nan]], [[np.nan] * 6]])
    assert_close(bridge_gaps(series), torch.tensor([[[1.0, 1, 2, 3, 4, 4]], [[2.5] * 6]]))
