"""Telling a field from its noise."""

import math
from dataclasses import replace
from functools import cache

import numpy as np
import scipy.ndimage
import scipy.special
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from lfno.core.basis import along
from lfno.identify.fields.shots import Shots

_DIFFERENCE = 4  # Of this order along every axis, which leaves next to nothing of a smooth field.
_MEDIAN_OF_NOISE = scipy.special.ndtri(0.75)  # Of its absolute value, in deviations.
_NEIGHBOURS = 3  # Waves whose power is averaged, so that one which symmetry empties is no gap.
_SURE = 4.0  # Standard errors by which a wave must stand above the noise.
_LEAST_EXCESS = 0.15  # And by this share of it, since the noise's level is itself an estimate.
_BEYOND = 1.4  # Waves are kept up to this multiple of a wavenumber that stands out.
_FEWEST_VALUES = 10.0  # Even the smoothest misfit of several samples says this much.


def noise_level(fields: Float[Tensor, "shot output time *grid"]) -> Float[Tensor, " output"]:
    """Return the deviation of white noise, from the median of high differences."""
    for axis in range(2, fields.ndim):
        order = min(_DIFFERENCE, fields.shape[axis] - 1)
        fields = fields.diff(order, axis) / math.sqrt(math.comb(2 * order, order))
    return fields.transpose(0, 1).flatten(1).abs().median(1).values / _MEDIAN_OF_NOISE


class Smoother:
    """Keeps those waves in space that stand above the noise, whatever the boundary."""

    kept: Bool[Tensor, "output ..."]

    def __init__(self, fields: Float[Tensor, "shot output time *grid"], noise: Tensor) -> None:
        self.axes = fields.ndim - 3
        self.floor = noise.square().view(-1, *[1] * self.axes)
        power = self._transform(fields).square().mean((0, 2)).numpy()
        power = scipy.ndimage.uniform_filter(power, _NEIGHBOURS, axes=range(1, power.ndim))
        self.power = torch.from_numpy(power)
        averaged = len(fields) * fields.shape[2] * _NEIGHBOURS**self.axes
        excess = max(_SURE * math.sqrt(2 / averaged), _LEAST_EXCESS)
        self.kept = self.power > (1 + excess) * self.floor
        # A spectrum goes on below the noise, and to cut it there would bias every derivative.
        for axis, points in enumerate(self.kept.shape[1:], start=1):
            lower = (torch.arange(points) / _BEYOND).long()
            self.kept = self.kept | self.kept.index_select(axis, lower)
        self.kept.view(len(self.kept), -1)[:, 0] = True

    def __call__(self, fields: Float[Tensor, "shot output time *grid"]) -> Tensor:
        return self._transform(self._transform(fields) * self.kept.unsqueeze(1), back=True)

    def with_estimated_starts(self, shots: Shots) -> Shots:
        """Describe each start by the kept waves, beginning with Wiener's estimate."""
        spread = (self.power - self.floor).maximum(_LEAST_EXCESS * self.floor)[self.kept].sqrt()
        patterns = spread.new_zeros(len(spread), *self.kept.shape)
        patterns[:, self.kept] = spread.diag()
        measured = self._transform(shots.target[:, :, 0])[:, self.kept]
        amplitudes = (
            measured * spread / (spread.square() + self.floor.expand_as(self.kept)[self.kept])
        )
        return replace(shots, patterns=self._transform(patterns, back=True), amplitudes=amplitudes)

    def _transform(self, fields: Tensor, *, back: bool = False) -> Tensor:
        for axis in range(-self.axes, 0):
            waves = _waves(fields.shape[axis])
            fields = along(fields, waves.T if back else waves, axis)
        return fields


@cache
def _waves(points: int) -> Float[Tensor, "point wave"]:
    """Return orthonormal cosines, after a line and a parabola that take up the ends' slopes."""
    x = (np.arange(points) + 0.5) / points
    cosines = np.cos(np.pi * np.outer(x, np.arange(1, points - 2)))
    return torch.from_numpy(np.linalg.qr(np.column_stack([x**0, x, x**2, cosines]))[0])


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
    chance = _SURE / math.sqrt(max(int(misfit.count_nonzero()), 1))
    return max(max(shares) - chance, 0.0) if total else 0.0
