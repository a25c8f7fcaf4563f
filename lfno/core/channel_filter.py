"""Equation 1 of the LFNO paper for each channel alone: x + transient(x) + R steady(x)."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from lfno.core.cpu.lanes import LANES
from lfno.core.cpu.recurrence import Recurrence, side_by_side
from lfno.core.dispatch import constant, full_precision, remembered, tuned_float32
from lfno.core.green import GreenFunction
from lfno.core.poles import Part, PoleBank

Filter = Callable[[Tensor], Tensor]


class ChannelFilters(nn.Module):
    """The time filters of a stack of layers, held together so that one pass discretises them all.

    A channel's transient and steady parts share its poles. R multiplies the steady part on the
    window's lowest `harmonics`. It is stored as R - 1, so it starts at the identity, where the two
    parts add up to the causal response, and weight decay draws it back there.
    """

    complex_pairs = ("departure",)

    def __init__(
        self,
        layers: int,
        width: int,
        poles: int,
        harmonics: int,
        *,
        duration: float,
        band: float | None,
    ) -> None:
        super().__init__()
        self.layers, self.duration = layers, duration
        self.bank = PoleBank((layers * width, 1, 1, poles), duration=duration, band=band, gain=0.5)
        self.departure = nn.Parameter(torch.zeros(layers * width, harmonics, 2))

    def forward(self, signal: Tensor, step: float, part: Part = "full") -> list[Filter]:
        """Return each layer's filter for tensors with the grid, dtype and device of `signal`."""
        with full_precision(signal) as signal:
            tuned = part == "full" and tuned_float32(signal)
            return remembered(self, self._filters, signal.shape[2], step, part, tuned)

    def _filters(self, length: int, step: float, part: Part, tuned: bool) -> list[Filter]:
        like, harmonics = self.departure, self.departure.shape[1]
        frequencies = 2 * math.pi / self.duration * torch.arange(harmonics).to(like)
        gain = torch.view_as_complex(self.departure) * self.bank.transfer(frequencies)[:, 0, 0]
        basis = _harmonics(length, harmonics, step / self.duration, like.dtype, like.device)
        if tuned:
            z, taps = self.bank.discretise(step)
            poles = torch.cat([torch.expm1(z)[:, 0], taps[:, 0, 0, 0]], dim=1).mT
            pairs = zip(self._in_lanes(poles), self._in_lanes(gain), strict=True)
            return [partial(_by_recurrence, *pair, *basis) for pair in pairs]
        greens = self.bank.green(length, step, part).chunk(self.layers)
        gains = (gain * (part != "transient")).chunk(self.layers)
        return [partial(_by_convolution, *pair, *basis) for pair in zip(greens, gains, strict=True)]

    def _in_lanes(self, values: Tensor) -> tuple[Tensor, ...]:
        """Split complex (layer × channel, ..., n) into real (..., 2 n, channel) for each layer."""
        pairs = torch.view_as_real(values).flatten(-2).unflatten(0, (self.layers, -1))
        together = side_by_side(width := pairs.shape[1])
        return pad(pairs.movedim(1, -1), (0, -width % together)).tile(LANES // together).unbind()


def _by_convolution(
    green: GreenFunction, gain: Tensor, analysis: Tensor, synthesis: Tensor, signal: Tensor
) -> Tensor:
    """The plain definition. `gain` is (R - 1) H(iω), which R adds to the causal response."""
    with full_precision(signal) as signal:
        series = signal.movedim((1, 2), (-2, -1))
        columns = series.flatten(0, -3)
        alpha = torch.view_as_complex((columns @ analysis.T).unflatten(-1, (-1, 2)))
        steady_change = torch.view_as_real(gain * alpha).flatten(-2) @ synthesis.T
        filtered = columns + green(columns[:, :, None])[:, :, 0] + steady_change
        return filtered.reshape(series.shape).movedim((-2, -1), (1, 2))


def _by_recurrence(
    poles: Tensor, gain: Tensor, analysis: Tensor, synthesis: Tensor, signal: Tensor
) -> Tensor:
    columns = signal.float().reshape(*signal.shape[:3], math.prod(signal.shape[3:]))
    return Recurrence.apply(columns, poles, gain, analysis, synthesis).view(signal.shape)


@constant
def _harmonics(
    length: int, count: int, step: float, dtype: torch.dtype, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Return (2 count, length) analysis and (length, 2 count) synthesis on a unit window.

    They agree between resolutions to second order, where a DFT agrees to first.
    """
    harmonics, times = torch.arange(count)[:, None], step * torch.arange(length).double()
    angles = 2 * math.pi * harmonics * times
    rows = torch.stack([angles.cos(), -angles.sin()], dim=1) * (2 * harmonics < length)[:, None]
    weights = torch.full_like(times, step)  # The trapezoid rule, run on to the window's end.
    weights[0] -= step / 2
    weights[-1] += 1 - times[-1] - step / 2
    analysis = (rows * weights).flatten(0, 1)
    synthesis = (rows * torch.where(harmonics > 0, 2, 1)[:, None]).flatten(0, 1).T.contiguous()
    return analysis.to(dtype).to(device), synthesis.to(dtype).to(device)
