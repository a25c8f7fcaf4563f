"""Telling a field from its noise."""

import math

import scipy.special
import torch
from jaxtyping import Float
from torch import Tensor

SURE = 4.0
"""Standard errors by which something must stand above the noise."""

_DIFFERENCE = 4  # Of this order along every axis, which leaves next to nothing of a smooth field.
_MEDIAN_OF_NOISE = scipy.special.ndtri(0.75)  # Of its absolute value, in deviations.
_FEWEST_VALUES = 10.0  # Even the smoothest misfit of several samples says this much.


def noise_level(fields: Float[Tensor, "shot output time *grid"]) -> Float[Tensor, " output"]:
    """Return the deviation of white noise, from the median of high differences."""
    for axis in range(2, fields.ndim):
        order = min(_DIFFERENCE, fields.shape[axis] - 1)
        fields = fields.diff(order, axis) / math.sqrt(math.comb(2 * order, order))
    return fields.transpose(0, 1).flatten(1).abs().median(1).values / _MEDIAN_OF_NOISE


def independent_values(misfit: Float[Tensor, "shot output time *grid"], counted: int) -> float:
    """Return how many independent values a misfit holds: all that count, if it is white noise.

    One that fills only a share of the frequencies, or of the points, holds that share of them.
    The first is Bartlett's 1 / Σ ρ².
    """
    if not misfit.any():
        return float(counted)
    power = torch.fft.rfftn(misfit, dim=tuple(range(2, misfit.ndim))).abs().square()
    of_frequencies = 2 * power.mean() ** 2 / power.square().mean()
    share = min(float(of_frequencies), 1.0) * share_of_points(misfit, counted)
    return max(counted * share, _FEWEST_VALUES)


def share_of_points(values: Tensor, counted: int) -> float:
    """Return the share of so many points that values fill: a normal's kurtosis over theirs."""
    if not values.any():
        return 1.0
    squares = (values / values.abs().max()).square()
    return min(3 * float(squares.sum() ** 2 / squares.square().sum()) / counted, 1.0)


def shared_power(misfit: Float[Tensor, "shot output time *grid"]) -> float:
    """Return the share of a misfit's power that neighbours have in common, beyond chance."""
    total, shares = misfit.square().sum(), []
    for axis in range(2, misfit.ndim):
        series = misfit.movedim(axis, -1)
        shares.append(float((series[..., 1:] * series[..., :-1]).sum() / total))
    chance = SURE / math.sqrt(max(int(misfit.count_nonzero()), 1))
    return max(max(shares) - chance, 0.0) if total else 0.0
