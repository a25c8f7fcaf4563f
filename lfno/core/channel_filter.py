"""Equation 1 of the LFNO paper for each channel alone: x + transient(x) + R steady(x)."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from lfno.core.cpu.recurrence import Recurrence, in_lanes, with_one_tap
from lfno.core.dispatch import constant, full_precision, remembered, tuned_float32
from lfno.core.exponentials import as_pairs
from lfno.core.green import GreenFunction
from lfno.core.poles import Part, PoleBank, discretised, green_function

Filter = Callable[[Tensor], Tensor]
# A causal R forgets at this rate for each training window, so training sees all of its memory.
_FORGETTING = 2 * math.pi


class ChannelFilters(nn.Module):
    """The time filters of a stack of layers, held together so that one pass discretises them all.

    A channel's transient and steady parts share its poles, whose transfer function is H. R
    multiplies the steady part on the training window's lowest `harmonics`. It is stored as R - 1,
    so it starts at the identity, and weight decay draws it back there.

    A `causal` R is a frequency-sampling filter: a resonator at each harmonic measures it over the
    past, and passes it on with the gain (R - 1) H. Otherwise it is measured over the whole window.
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
        causal: bool,
    ) -> None:
        super().__init__()
        self.layers, self.duration, self.causal = layers, duration, causal
        self.bank = PoleBank((layers * width, 1, 1, poles), duration=duration, band=band, gain=0.5)
        self.departure = nn.Parameter(torch.zeros(layers * width, harmonics, 2))

    def forward(self, signal: Tensor, step: float, part: Part = "full") -> list[Filter]:
        """Return each layer's filter for tensors with the grid, dtype and device of `signal`."""
        with full_precision(signal) as signal:
            tuned = part == "full" and tuned_float32(signal)
            return remembered(self, self._filters, signal.shape[2:], step, part, tuned)

    def recurrences(self, step: float) -> Tensor:
        """Return exp(μΔt) - 1 and the three taps of each pole, as (layer × channel, pole, 4)."""
        z, taps = discretised(*self._poles_and_residues(), step)
        return torch.cat([torch.expm1(z)[:, 0], taps[:, 0, 0, 0]], dim=1).mT

    def _filters(self, grid: torch.Size, step: float, part: Part, tuned: bool) -> list[Filter]:
        like, length, points = self.departure, grid[0], math.prod(grid[1:])
        harmonics = 0 if self.causal else like.shape[1]  # Those that the whole window measures.
        gain = torch.view_as_complex(like[:, :0]) if self.causal else self._gain()
        basis = _harmonics(length, harmonics, step / self.duration, like.dtype, like.device)
        if tuned:
            poles, direct = with_one_tap(self.recurrences(step))
            layers = (
                in_lanes(weights.unflatten(0, (self.layers, -1)), points).unbind()
                for weights in (as_pairs(poles), direct, as_pairs(gain))
            )
            return [partial(_by_recurrence, (*x, *basis)) for x in zip(*layers, strict=True)]
        z, taps = discretised(*self._poles_and_residues(), step)
        greens = green_function(z, taps, length, part, real=True).chunk(self.layers)
        if self.causal:
            return [partial(_by_convolution, green, None, *basis) for green in greens]
        gains = (gain * (part != "transient")).chunk(self.layers)
        return [partial(_by_convolution, *pair, *basis) for pair in zip(greens, gains, strict=True)]

    def _frequencies(self) -> Tensor:
        like = self.departure
        harmonics = torch.arange(like.shape[1], dtype=like.dtype, device=like.device)
        return 2 * math.pi / self.duration * harmonics

    def _gain(self) -> Tensor:
        """Return (R - 1) H on each harmonic."""
        transfer = self.bank.transfer(self._frequencies())[:, 0, 0]
        return torch.view_as_complex(self.departure) * transfer

    def _poles_and_residues(self) -> tuple[Tensor, Tensor]:
        """Return those of H, and of a causal R's resonators."""
        poles, residues = self.bank.poles_and_residues()
        if not self.causal:
            return poles, residues
        decay, frequencies = _FORGETTING / self.duration, self._frequencies()
        resonators = (1j * frequencies - decay).expand(len(poles), 1, 1, -1)
        # The real part of a complex pole's response is half of it.
        gains = decay * (1 + frequencies.sign()) * self._gain()[:, None, None, None]
        return torch.cat([poles, resonators], dim=-1), torch.cat([residues, gains], dim=-1)


def _by_convolution(
    green: GreenFunction, gain: Tensor | None, analysis: Tensor, synthesis: Tensor, signal: Tensor
) -> Tensor:
    """The plain definition. Any `gain` is what a two-sided R adds to the causal response."""
    with full_precision(signal) as signal:
        series = signal.movedim((1, 2), (-2, -1))
        columns = series.flatten(0, -3)
        filtered = columns + green(columns[:, :, None])[:, :, 0]
        if gain is not None:
            alpha = torch.view_as_complex((columns @ analysis.T).unflatten(-1, (-1, 2)))
            filtered = filtered + torch.view_as_real(gain * alpha).flatten(-2) @ synthesis.T
        return filtered.reshape(series.shape).movedim((-2, -1), (1, 2))


def _by_recurrence(weights: tuple[Tensor, ...], signal: Tensor) -> Tensor:
    columns = signal.float().reshape(*signal.shape[:3], math.prod(signal.shape[3:]))
    return Recurrence.apply(columns, *weights).view(signal.shape)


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
