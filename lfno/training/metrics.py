"""Errors in physical units. Each metric takes (prediction, truth), and optionally a time mask."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric, MetricCollection
from torchmetrics.utilities import dim_zero_cat

from lfno.core.grid import Spacing, check_spacing
from lfno.data import Trajectories
from lfno.errors import InputError
from lfno.inference.losses import loss_scale
from lfno.inference.surrogate import Surrogate

_ROUNDING = 64  # A spread of this many roundings of an output's mean is no variation.


def relative_errors(prediction: Tensor, batch: Trajectories) -> Tensor:
    """Return ‖prediction - truth‖ / ‖truth‖ for each sample. An all-zero truth gives NaN."""
    error, size = (
        batch.masked(x).flatten(1).norm(dim=1)
        for x in (prediction - batch.response, batch.response)
    )
    return torch.where(size > 0, error / size, torch.nan)


def sample_losses(surrogate: Surrogate, prediction: Tensor, batch: Trajectories) -> Tensor:
    """Return each sample's error, as training and the searches count it."""
    misfit = surrogate.normalisers["response"].scale(batch.masked(prediction - batch.response))
    return misfit.flatten(1).norm(dim=1) / loss_scale(surrogate, batch)


class _Mean(Metric):
    higher_is_better = False
    full_state_update = False
    total: Tensor
    count: Tensor

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.add_state("total", torch.tensor(0.0), dist_reduce_fx="sum")
        self.add_state("count", torch.tensor(0), dist_reduce_fx="sum")

    def compute(self) -> Tensor:
        return self.total / self.count


class RelativeL2(_Mean):
    """‖prediction - truth‖ / ‖truth‖, averaged over the samples whose truth is not all zero."""

    def update(self, prediction: Tensor, truth: Tensor, mask: Tensor | None = None) -> None:
        batch = Trajectories(truth, mask=mask)
        defined = (batch.masked(truth) != 0).flatten(1).any(1)
        self.total += torch.where(defined, relative_errors(prediction, batch), 0).sum()
        self.count += defined.sum()


class RootMeanSquareError(_Mean):
    """The root mean square of the error over every value."""

    def update(self, prediction: Tensor, truth: Tensor, mask: Tensor | None = None) -> None:
        batch = Trajectories(truth, mask=mask)
        self.total += batch.masked(prediction - truth).square().sum()
        self.count += batch.counted.sum()

    def compute(self) -> Tensor:
        return super().compute().sqrt()


class NormalisedError(Metric):
    """Each output's RMS error over its standard deviation, so that predicting the mean scores 1.

    It gives `nrmse/NAME` for each of the `names` that varies, and `nrmse`, their mean.
    """

    higher_is_better = False
    full_state_update = False
    moments: Tensor
    """(4, output): the count, the mean, and the sums of squared deviations and squared errors."""

    def __init__(
        self, names: Sequence[str], dtype: torch.dtype = torch.float64, **options: Any
    ) -> None:
        super().__init__(**options)
        self.names = list(names)
        self.add_state("moments", torch.zeros(4, len(names), dtype=dtype), _pooled)

    def update(self, prediction: Tensor, truth: Tensor, mask: Tensor | None = None) -> None:
        batch = Trajectories(truth.to(self.moments.dtype), mask=mask)
        axes = [0, *range(2, truth.ndim)]
        count = batch.counted.sum(axes, keepdim=True).to(self.moments)
        mean = batch.masked(batch.response).sum(axes, keepdim=True) / count.clamp(min=1)
        squares = [batch.masked(x - batch.response).square().sum(axes) for x in (mean, prediction)]
        own = torch.stack([count.flatten(), mean.flatten(), *squares])
        self.moments = _pooled(torch.stack([self.moments, own]))

    def compute(self) -> dict[str, Tensor]:
        count, mean, deviations, errors = self.moments
        varies = deviations > count * (_ROUNDING * torch.finfo(mean.dtype).eps * mean) ** 2
        ratios = (errors / deviations).sqrt()
        by_name = {f"nrmse/{self.names[k]}": ratios[k] for k in varies.nonzero()[:, 0].tolist()}
        return {"nrmse": ratios[varies].mean()} | by_name


def _pooled(parts: Tensor) -> Tensor:
    """Join a stack of `NormalisedError.moments`. No large mean is squared, so no digit is lost."""
    counts, means, deviations, errors = parts.unbind(1)
    mean = (counts * means).sum(0) / counts.sum(0).clamp(min=1)
    between = counts * (means - mean).square()
    return torch.stack([counts.sum(0), mean, (deviations + between).sum(0), errors.sum(0)])


class MaxError(Metric):
    """The largest absolute error."""

    higher_is_better = False
    full_state_update = False
    largest: Tensor

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.add_state("largest", torch.tensor(0.0), dist_reduce_fx="max")

    def update(self, prediction: Tensor, truth: Tensor, mask: Tensor | None = None) -> None:
        error = Trajectories(truth, mask=mask).masked(prediction - truth)
        self.largest = torch.maximum(self.largest, error.abs().max().to(self.largest))

    def compute(self) -> Tensor:
        return self.largest


class MixedNorm(Metric):
    """The Picard paper's error in L^r(0, T; L^s), by the trapezoid rule in time and space.

    It is the worst sample's, as in Theorem 1, or with `worst=False` the mean. `spacing` is the
    step of each grid axis, time first. A `periodic` grid has no second end, so its cells are even.
    """

    higher_is_better = False
    full_state_update = False
    norms: list[Tensor]

    def __init__(
        self,
        r: float,
        s: float,
        spacing: Spacing,
        *,
        periodic: bool = False,
        worst: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if not (r >= 1 and s >= 1):
            raise InputError(f"`r` and `s` must be from 1 to infinity, got {r} and {s}.")
        self.r, self.s, self.spacing, self.periodic, self.worst = r, s, spacing, periodic, worst
        self.add_state("norms", [], dist_reduce_fx="cat")

    def update(self, prediction: Tensor, truth: Tensor, mask: Tensor | None = None) -> None:
        error = Trajectories(truth, mask=mask).masked(prediction - truth)
        step, *sides = check_spacing(self.spacing, truth.ndim - 2)
        for side in reversed(sides):
            error = _norm(error, self.s, side, ends=not self.periodic)
        in_space = torch.linalg.vector_norm(error, self.s, dim=1)
        self.norms.append(_norm(in_space, self.r, step, ends=True))

    def compute(self) -> Tensor:
        norms = dim_zero_cat(self.norms)
        return norms.max() if self.worst else norms.mean()


def standard_errors(
    names: Sequence[str], prefix: str, dtype: torch.dtype = torch.float64
) -> MetricCollection:
    """Return the metrics that every fit reports, for outputs of these names."""
    errors: dict[str, Any] = {
        "nrmse": NormalisedError(names, dtype),
        "rel_l2": RelativeL2(),
        "rmse": RootMeanSquareError(),
        "max_error": MaxError(),
    }
    return MetricCollection(errors, prefix=prefix, compute_groups=False)


def _norm(values: Tensor, power: float, step: float, *, ends: bool) -> Tensor:
    """Return the L^power norm along the last axis."""
    weights = values.new_full(values.shape[-1:], step)
    weights[[0, -1]] /= 1 + ends
    return torch.linalg.vector_norm(values * weights ** (1 / power), power, dim=-1)
