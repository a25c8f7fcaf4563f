"""LFNO tuned for time to accuracy: Equation 1 inside every block of a gated residual stack."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, cast, get_args

import torch
from torch import Tensor, nn

from lfno.core.channel_filter import ChannelFilters, Filter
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
from lfno.core.pieces import InPieces
from lfno.core.pointwise import Pointwise, PointwiseNetwork
from lfno.core.poles import Part
from lfno.core.waves import WaveFilter, axes_of, with_longest_waves
from lfno.data import DataSpec
from lfno.errors import InputError
from lfno.traits import Traits

Space = Literal["cosines", "waves"]
_POINTS_AT_A_TIME = 2**12  # Of a stream's piece, for each of which every pole's state is kept.


class Carry(NamedTuple):
    """What one piece of a record leaves for the next."""

    state: Tensor
    """Each filter's memory, as (batch, layer, channel, ...)."""
    undriven: Tensor
    """The same for the stack's response to no input."""
    steps: int


class GatedLFNO(nn.Module):
    """Blocks of x += transient(x) + R steady(x), a filter in space, and x += W(g · tanh h).

    Each channel has its own poles, shared by its transient and steady parts. R starts at the
    identity. A map with no time has the same blocks without their first step.

    The output is a forced response, which is the stack's output less its output on no input, plus
    a free response. A weak input thus keeps its relative accuracy.

    Args:
        width: Channels in the stack.
        modes: Harmonics that R acts on, then modes along each space axis.
        poles: Poles of each channel in each block.
        layers: Number of blocks.
        causal: R is a causal filter, so that the operator serves any duration, and streams.
            Otherwise R sees the whole training window, and the operator is tied to it.
        space: `cosines` mixes the channels on each cosine mode. `waves` filters each channel on
            cosines and sines, which can also carry a field along, and knows a periodic axis.
        anchored: Split the output into those two responses, which costs one more sample a batch.
        compand: Also lift each input on a scale that is logarithmic above this size, unless
            the data's response is `proportional` to its forcing.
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
        causal: bool = True,
        space: Space = "cosines",
        anchored: bool = True,
        compand: float | None = None,
        extent: Spacing | None = None,
        band: float | None = None,
        spec: DataSpec | None = None,
    ) -> None:
        super().__init__()
        check_at_least(1, width=width, poles=poles, layers=layers)
        harmonics, *space_modes = per_axis(modes, extent)
        self.in_channels, self.axes = in_channels, 1 + len(space_modes)
        self.duration = extent[0] if extent else 1.0
        if compand is not None and not compand > 0:
            raise InputError(f"`compand` must be positive, got {compand}.")
        if space not in get_args(Space):
            raise InputError(f"`space` must be cosines or waves, got {space!r}.")
        if spec and spec.proportional:  # The stack would have to learn to undo the logarithm.
            compand = None
        self.anchored, self.compand = anchored, compand
        self.waves = axes_of(space_modes, spec) if space == "waves" else ()
        positions = 2 * len(self.waves) or len(space_modes)
        self.lift = Pointwise(in_channels * (2 if compand else 1) + positions, width)
        if compand:  # Switched off at first.
            nn.init.zeros_(self.lift.weight[:, in_channels : 2 * in_channels])
        self.in_time = None
        if spec is None or spec.has_time:
            self.traits = Traits(
                causal=causal, any_duration=causal, streams=causal, takes_poles=True
            )
            self.in_time = ChannelFilters(
                layers, width, poles, harmonics, duration=self.duration, band=band, causal=causal
            )
        self.in_space = nn.ModuleList(
            WaveFilter(width, self.waves) if self.waves else CosineMix(width, space_modes)
            for _ in range(layers if space_modes else 0)
        )
        self.gates = nn.ModuleList(
            PointwiseNetwork(width, width, width, "gated", residual=True) for _ in range(layers)
        )
        self.forced = Pointwise(width, out_channels, bias=not anchored)
        if anchored:
            self.free = Pointwise(width, out_channels)
            # Cubed, so that a system at rest keeps no free response despite the optimiser's noise.
            self.free_gain = nn.Parameter(torch.full((out_channels,), 0.3))

    def forward(
        self, signal: Tensor, spacing: Spacing | None = None, part: Part = "full"
    ) -> Tensor:
        """Predict the response. With `part="steady"`, every transient is switched off."""
        check_signal(signal, self.in_channels, self.axes)
        step = time_step(signal, spacing, self.duration)
        filters = self.in_time(signal, step, part) if self.in_time else []
        return self._respond(signal, spacing, filters)

    def advance(
        self, signal: Tensor, spacing: Spacing, *, carry: Carry | None = None
    ) -> tuple[Tensor, Carry]:
        """Predict the next piece of a record, from the `carry` that the piece before it left."""
        check_signal(signal, self.in_channels, self.axes)
        if not (self.in_time and self.in_time.causal):
            raise InputError("Only an LFNO that is `causal` in time can go on piece by piece.")
        recurrences = self.in_time.recurrences(spacing[0]).chunk(len(self.gates))
        done, responses = carry.steps if carry else 0, []
        memories: Sequence[Tensor | None] = [None] * len(recurrences)
        if carry:
            memories = torch.cat([carry.state, carry.undriven]).unbind(1)
        for piece in signal.split(max(1, _POINTS_AT_A_TIME // signal[:, 0, 0].numel()), dim=2):
            filters = [InPieces(*pair, done) for pair in zip(recurrences, memories, strict=True)]
            responses.append(self._respond(piece, spacing, filters))
            memories, done = [each.memory for each in filters], done + piece.shape[2]
        memory = torch.stack(cast(list[Tensor], memories), dim=1)
        return torch.cat(responses, dim=2), Carry(
            memory[: len(signal)], memory[len(signal) :], done
        )

    def start_from(self, poles: Tensor) -> None:
        """Move up to half of each channel's poles to some that the system is known to have."""
        assert self.in_time
        self.in_time.bank.place(poles)

    def _respond(
        self, signal: Tensor, spacing: Spacing | None, filters: Sequence[Filter]
    ) -> Tensor:
        steps = spacing[1:] if spacing else [None] * (self.axes - 1)
        if self.anchored:
            signal = torch.cat([signal, signal.new_zeros(1, *signal.shape[1:])])
        state = self._lifted(signal, steps)
        for layer, gate in enumerate(self.gates):
            if filters:
                state = filters[layer](state)
            if self.waves:
                state = state + self.in_space[layer](state, steps)
            elif self.in_space:
                state = state + self.in_space[layer](state)
            state = gate(state)
        if not self.anchored:
            return self.forced(state)
        driven, undriven = state.split([len(state) - 1, 1])
        free_gain = self.free_gain.pow(3).view(-1, *[1] * self.axes)
        return self.forced(driven - undriven) + free_gain * self.free(undriven)

    def _lifted(self, signal: Tensor, steps: Sequence[float | None]) -> Tensor:
        if self.compand:
            companded = torch.asinh(signal / self.compand) / math.asinh(1 / self.compand)
            signal = torch.cat([signal, companded], dim=1)
        if self.waves:
            return self.lift(with_longest_waves(signal, self.waves, steps))
        return self.lift(with_position(signal))
