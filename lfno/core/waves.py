"""Filters in space for each channel alone, on a box whose axes may or may not be periodic."""

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lfno.core.basis import Basis, along
from lfno.core.dispatch import constant, full_precision
from lfno.data import DataSpec

# Gains must grow large to take a derivative. On a torus each has few weights to move it, so they
# are stored at a smaller size.
_PACE = 2.0


class Axis(NamedTuple):
    """The waves that are kept along one space axis."""

    modes: int
    periodic: bool
    """A periodic axis holds whole waves, and any other one half waves."""
    length: float | None = None
    """From end to end, if it is not periodic. By default from the first point to the last."""

    def basis(self, points: int, step: float | None, like: Tensor) -> Basis:
        """Return the cosines, and then the sines, on a grid."""
        cells = self.length / step if self.length and step else max(points - 1, 1)
        period = points if self.periodic else 2 * cells
        return _waves(points, self.modes, period, self.periodic, like.dtype, like.device)


def axes_of(modes: Sequence[int], spec: DataSpec | None) -> tuple[Axis, ...]:
    """Return the space axes of some data, with no more modes than its grid can show."""
    if spec is None:
        return tuple(Axis(count, periodic=False) for count in modes)
    grid = zip(modes, spec.shape[1:], spec.spacing[1:], strict=True)
    return tuple(
        Axis(min(count, points // 2 + 1), periodic=True)
        if spec.is_periodic(axis)
        else Axis(min(count, (points + 1) // 2), periodic=False, length=(points - 1) * step)
        for axis, (count, points, step) in enumerate(grid, start=1)
    )


class WaveFilter(nn.Module):
    """A learned 2 × 2 matrix on the cosine and sine of each wavenumber, for each channel.

    Along a periodic axis it is a complex number, so that the filter is a convolution. Along any
    other it is free, and so also holds the mirror images by which a wall enters a Green function.
    """

    def __init__(self, width: int, axes: Sequence[Axis]) -> None:
        super().__init__()
        self.axes = tuple(axes)
        sizes = [size for axis in axes for size in (1 if axis.periodic else 2, axis.modes)]
        self.gain = nn.Parameter(torch.zeros(2 ** len(axes), width, 1, *sizes))
        self.swaps = list(itertools.product((False, True), repeat=len(axes)))
        """For each part of the gain, the axes along which it swaps cosine and sine."""
        self.signs: Tensor
        signs = torch.stack([_signs(axes, swaps) for swaps in self.swaps])
        pace = _PACE if all(axis.periodic for axis in axes) else 1.0
        self.register_buffer("signs", pace * signs[:, None, None], persistent=False)

    def forward(self, signal: Tensor, steps: Sequence[float | None]) -> Tensor:
        """Filter (batch, channel, time, *space), whose space axes have these `steps`."""
        with full_precision(signal) as signal:
            *outer, last = _bases(self.axes, signal, steps)
            return last.through(signal, partial(self._on_other_axes, outer))

    def _on_other_axes(self, bases: list[Basis], coefficients: Tensor) -> Tensor:
        for axis, basis in enumerate(bases, start=3):
            coefficients = along(coefficients, basis.analysis.T, axis)
        pairs = [size for axis in self.axes for size in (2, axis.modes)]
        paired = coefficients.view(*coefficients.shape[:3], *pairs)
        # Laid out in full, since products that broadcast along inner axes are slow.
        direct, *crossed = (self.gain * self.signs).expand(-1, -1, -1, *pairs).contiguous()
        mixed = direct * paired
        for gain, swaps in zip(crossed, self.swaps[1:], strict=True):
            swapped = paired.flip([3 + 2 * axis for axis, swap in enumerate(swaps) if swap])
            mixed = torch.addcmul(mixed, gain, swapped)
        coefficients = mixed.view(coefficients.shape)
        for axis, basis in enumerate(bases, start=3):
            coefficients = along(coefficients, basis.synthesis, axis)
        return coefficients


def with_longest_waves(
    signal: Tensor, axes: Sequence[Axis], steps: Sequence[float | None]
) -> Tensor:
    """Append each axis's longest cosine and sine as channels, which tell the position."""
    channels = [signal]
    for index, basis in enumerate(_bases([x._replace(modes=2) for x in axes], signal, steps)):
        waves = basis.synthesis[1::2].view(
            2, *[1] * (1 + index), -1, *[1] * (len(axes) - 1 - index)
        )
        channels.append(waves.expand(len(signal), 2, *signal.shape[2:]))
    return torch.cat(channels, dim=1)


def _bases(axes: Sequence[Axis], signal: Tensor, steps: Sequence[float | None]) -> list[Basis]:
    grid = zip(axes, signal.shape[3:], steps, strict=True)
    return [axis.basis(points, step, signal) for axis, points, step in grid]


def _signs(axes: Sequence[Axis], swaps: Sequence[bool]) -> Tensor:
    """Swapping cosine and sine along a periodic axis is a quarter turn, so one changes its sign."""
    signs = torch.ones(())
    for axis, swap in zip(axes, swaps, strict=True):
        pair = torch.tensor([[1.0], [-1.0 if swap and axis.periodic else 1.0]])
        signs = signs[..., None, None] * pair
    return signs


@constant
def _waves(
    points: int, count: int, period: float, periodic: bool, dtype: torch.dtype, device: torch.device
) -> Basis:
    """Return waves whose longest has a `period` in grid steps. Those that would alias are zero."""
    wavenumbers, places = torch.arange(count).double()[:, None], torch.arange(points).double()
    angles = 2 * math.pi * wavenumbers * places / period
    held = 2 * wavenumbers < period + 0.5
    synthesis = torch.cat([angles.cos() * held, angles.sin() * held])
    weights = torch.ones_like(places)
    if not periodic:  # The share of each point's cell that lies between the ends.
        weights = (period / 2 + 0.5 - places).clamp(0, 1)
        weights[0] = 0.5
    weighted = synthesis * weights
    analysis = weighted / (weighted * synthesis).sum(1, keepdim=True).clamp(min=0.5)
    return Basis(analysis.to(dtype).to(device), synthesis.to(dtype).to(device))
