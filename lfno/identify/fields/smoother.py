"""Which waves of a noisy field are real, and what its first frame says about its start."""

import math
from dataclasses import replace
from functools import cache

import numpy as np
import scipy.ndimage
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from lfno.core.basis import along
from lfno.core.space.box import Box
from lfno.core.space.families import functions
from lfno.identify.fields.noise import SURE
from lfno.identify.fields.shots import Band, Shots

Frames = Float[Tensor, "shot output time *grid"]

_NEIGHBOURS = 3  # Waves whose power is averaged, so that one which symmetry empties is no gap.
_LEAST_EXCESS = 0.15  # A wave must pass the noise by this share, since its level is an estimate.
_BEYOND = 1.4  # Waves are kept up to this multiple of a wavenumber that stands out.
_MOST_PATTERNS = 200  # Each costs a simulation in every step of a fit.
_DRAWS = 8  # Of a start's error. Over a few shots they give its effect to about a tenth.


class Smoother:
    """Keeps those waves in space that stand above the noise. With no `box`, for any boundary."""

    def __init__(self, fields: Frames, noise: Tensor, box: Box | None = None) -> None:
        grid = fields.shape[3:]
        periodic = [ends[0] == "periodic" for ends in box.ends] if box else [False] * len(grid)
        self._waves = [
            _periodic_waves(points, box.closed) if box and wraps else _any_waves(points)
            for points, wraps in zip(grid, periodic, strict=True)
        ]
        self._floor = noise.square().view(-1, *[1] * len(grid))
        self._signal, self._clear = self._spectrum(fields)

    def __call__(self, fields: Frames) -> Frames:
        return self._filtered(fields, _widened(self._clear))

    def with_starts(self, shots: Shots, faintest: float | None = None) -> Shots:
        """Start each shot from Wiener's estimate, and say how far off that may be.

        If the waves are few, a fit then corrects each one. The first frame has had its say, so it
        no longer counts. With `faintest`, a fit compares only clear waves that have so many times
        the noise's power.
        """
        measured = shots.target[:, :, :1]
        # A field that diffuses starts with more detail than it has on average.
        at_first, clear = self._spectrum(measured)
        signal, clear = torch.maximum(self._signal, at_first), clear | self._clear
        kept = _widened(clear)
        gains = kept * signal / (signal + self._floor)
        errors = (gains * self._floor).sqrt()
        weights = shots.weights.index_fill(2, torch.tensor(0), 0)
        shots = replace(shots, first=self._filtered(measured, gains)[:, :, 0], weights=weights)
        if kept.sum() > _MOST_PATTERNS:
            generator = torch.Generator().manual_seed(0)
            draws = torch.randn(_DRAWS, *errors.shape, generator=generator, dtype=errors.dtype)
            patterns = self._transform(draws * errors / math.sqrt(_DRAWS), back=True)
            return replace(shots, patterns=patterns)
        if (missing := shots.missing[:, :, 0]).any():
            # That estimate rests on bridged gaps, so the fit weighs the measured points afresh.
            errors, weights[:, :, 0] = signal.sqrt(), weights.amax(2) * ~missing
        size = math.sqrt(kept[0].numel())  # At an RMS of 1, a descent damps them like its weights.
        shots = replace(
            shots,
            patterns=size * self._each(kept),
            amplitudes=errors.new_zeros(len(shots), int(kept.sum())),
            spreads=errors[kept] / size,
        )
        if faintest is None:
            return shots
        inside = clear & (signal > faintest * self._floor)
        inside.view(len(inside), -1)[:, 0] = True
        outside = self._filtered(shots.target, ~inside).square().mean().sqrt()
        return replace(shots, band=Band(self._each(inside), float(outside)))

    def _spectrum(self, fields: Frames) -> tuple[Tensor, Bool[Tensor, "output ..."]]:
        """Return each wave's power beyond the noise, and whether that is clearly there."""
        axes = len(self._waves)
        power = self._transform(fields).square().mean((0, 2)).numpy()
        power = scipy.ndimage.uniform_filter(power, _NEIGHBOURS, axes=range(1, 1 + axes))
        signal = torch.from_numpy(power) - self._floor
        # The mean of few squares has a long tail, which is nearly normal in its cube root.
        variance = 2 / (9 * len(fields) * fields.shape[2] * _NEIGHBOURS**axes)
        by_chance = (1 - variance + SURE * math.sqrt(variance)) ** 3 - 1
        clear = signal > max(by_chance, _LEAST_EXCESS) * self._floor
        signal = torch.where(clear, signal, _LEAST_EXCESS * self._floor)
        clear.view(len(clear), -1)[:, 0] = True
        return signal, clear

    def _each(self, chosen: Bool[Tensor, "output ..."]) -> Float[Tensor, "wave output *grid"]:
        """Return some of the waves on the grid."""
        waves = self._floor.new_zeros(int(chosen.sum()), *chosen.shape)
        waves[:, chosen] = torch.eye(len(waves), dtype=waves.dtype)
        return self._transform(waves, back=True)

    def _filtered(self, fields: Frames, gains: Tensor) -> Frames:
        return self._transform(self._transform(fields) * gains.unsqueeze(1), back=True)

    def _transform(self, fields: Tensor, *, back: bool = False) -> Tensor:
        for axis, waves in enumerate(self._waves, start=-len(self._waves)):
            fields = along(fields, waves.T if back else waves, axis)
        return fields


def _widened(waves: Bool[Tensor, "output ..."]) -> Tensor:
    """A spectrum goes on below the noise, and to cut it there would bias every derivative."""
    for axis, points in enumerate(waves.shape[1:], start=1):
        waves = waves | waves.index_select(axis, (torch.arange(points) / _BEYOND).long())
    return waves


@cache
def _any_waves(points: int) -> Float[Tensor, "point wave"]:
    """Return orthonormal cosines, after a line and a parabola that take up the ends' slopes."""
    x = (np.arange(points) + 0.5) / points
    cosines = np.cos(np.pi * np.outer(x, np.arange(1, points - 2)))
    return torch.from_numpy(np.linalg.qr(np.column_stack([x**0, x, x**2, cosines]))[0])


@cache
def _periodic_waves(points: int, closed: bool) -> Float[Tensor, "point wave"]:
    """Return waves with no step where the ends join, which would set off short ripples."""
    x = np.linspace(0, 1, points, endpoint=closed)
    return torch.from_numpy(np.linalg.qr(functions("fourier", points, x).T)[0])
