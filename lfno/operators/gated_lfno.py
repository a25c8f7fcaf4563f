"""LFNO tuned for time to accuracy: Equation 1 inside every block of a gated residual stack."""

import math

import torch
from torch import Tensor, nn

from lfno.core.channel_filter import ChannelFilters
from lfno.core.cosine import CosineMix
from lfno.core.grid import (
    Counts,
    Spacing,
    check_at_least,
    check_signal,
    per_axis,
    time_step,
    with_position,
)
from lfno.core.pointwise import Pointwise, PointwiseNetwork
from lfno.core.poles import Part
from lfno.errors import InputError


class GatedLFNO(nn.Module):
    """Blocks of x += transient(x) + R steady(x), a mix in space, and x += W(g · tanh h).

    Each channel has its own poles, shared by its transient and steady parts. R starts at the
    identity, where the two parts add up to the causal response.

    The output is a forced response, which is the stack's output less its output on no input, plus
    a free response. A weak input thus keeps its relative accuracy.

    Args:
        width: Channels in the stack.
        modes: Harmonics that R acts on, then cosine modes along each space axis.
        poles: Poles of each channel in each block.
        layers: Number of blocks.
        compand: Also lift each input on a scale that is logarithmic above this size.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        width: int = 16,
        modes: Counts = (8,),
        poles: int = 4,
        layers: int = 6,
        compand: float | None = None,
        extent: Spacing | None = None,
        band: float | None = None,
    ) -> None:
        super().__init__()
        check_at_least(1, width=width, poles=poles, layers=layers)
        harmonics, *space_modes = per_axis(modes, extent)
        self.in_channels, self.axes = in_channels, 1 + len(space_modes)
        self.duration = extent[0] if extent else 1.0
        if compand is not None and not compand > 0:
            raise InputError(f"`compand` must be positive, got {compand}.")
        self.compand = compand
        self.lift = Pointwise(in_channels * (2 if compand else 1) + len(space_modes), width)
        if compand:  # Switched off at first, since a linear system has no use for it.
            nn.init.zeros_(self.lift.weight[:, in_channels : 2 * in_channels])
        self.in_time = ChannelFilters(
            layers, width, poles, harmonics, duration=self.duration, band=band
        )
        self.in_space = nn.ModuleList(
            CosineMix(width, space_modes) for _ in range(layers) if space_modes
        )
        self.gates = nn.ModuleList(
            PointwiseNetwork(width, width, width, "gated", residual=True) for _ in range(layers)
        )
        self.forced = Pointwise(width, out_channels, bias=False)
        self.free = Pointwise(width, out_channels)
        # Cubed, so that a system at rest keeps no free response despite the optimiser's noise.
        self.free_gain = nn.Parameter(torch.full((out_channels,), 0.3))

    def forward(
        self, signal: Tensor, spacing: Spacing | None = None, part: Part = "full"
    ) -> Tensor:
        """Predict the response. With `part="steady"`, every transient is switched off."""
        check_signal(signal, self.in_channels, self.axes)
        filters = self.in_time(signal, time_step(signal, spacing, self.duration), part)
        signal = torch.cat([signal, signal.new_zeros(1, *signal.shape[1:])])
        if self.compand:
            companded = torch.asinh(signal / self.compand) / math.asinh(1 / self.compand)
            signal = torch.cat([signal, companded], dim=1)
        state = self.lift(with_position(signal))
        for layer, (in_time, gate) in enumerate(zip(filters, self.gates, strict=True)):
            state = in_time(state)
            if self.in_space:
                state = state + self.in_space[layer](state)
            state = gate(state)
        driven, undriven = state.split([len(state) - 1, 1])
        free_gain = self.free_gain.pow(3).view(-1, *[1] * self.axes)
        return self.forced(driven - undriven) + free_gain * self.free(undriven)
