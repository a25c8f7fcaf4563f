"""The weight-tied Picard operator for systems with no space axis."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Literal, NamedTuple, cast, get_args

import torch
from torch import Tensor, nn

from lfno.core import fixed_point
from lfno.core.estimation import estimate_start
from lfno.core.grid import Spacing, check_at_least, check_signal, time_step
from lfno.core.interpolation import HISTORY, LOOK_AHEAD, Interpolation, stage_inputs
from lfno.core.rest import rest_state
from lfno.core.state_space import StateSpace
from lfno.errors import InputError
from lfno.traits import Traits

MAX_SUBSTEPS = 1024
_PIECE = 2**15  # Steps marched at a time, which bounds the working memory on long records.
_PRIOR = 2**12  # Steps of a record that show which states are likely.
Start = Literal["rest", "learned"]


class Carry(NamedTuple):
    """Where a record stopped: each member's state, and the last inputs."""

    state: Tensor
    """(batch, member × state)"""
    inputs: Tensor
    waiting: int
    """How many of those inputs lie ahead of the state."""


class Picard(nn.Module):
    """z = exp(At) z₀ + ∫ exp(A(t - τ)) N(z, f)(τ) dτ and y = Q(z, f), at its fixed point.

    One pole-residue layer and one pointwise network N, repeated with tied weights, converge to the
    solution of dz/dt = A z + N(z, f): a nonlinear state-space model. By default that limit is
    computed directly, by marching in time. The march runs on the CPU in float64, and accepts and
    returns tensors on any device.

    Args:
        states: Size of z. `lfno fit` chooses it unless given; a bare module has 4.
        units: Numbers of tanh, square and cube units, which N and Q share. `lfno fit` chooses them
            unless given; a bare module has 4 of each.
        general: Whether the input reaches the units, and the output reads more than the state.
            Without, the input only adds to dz/dt and y is affine in z, which carries far better to
            unseen forcing. `lfno fit` chooses unless given; a bare module is general.
        interpolation: The input between samples. `lfno fit` chooses unless given; else `cubic`.
        max_step: Longer steps are split. `lfno fit` sets it to the longest step that it validated.
        members: Models of this size whose median is the output. `lfno fit` takes several for scarce
            measured data, unless given.
        median: Of an even number of members, the `middle` of the central two, or the `lower`.
        start: At `rest`, the equilibrium under the first input, or from the `learned` state.
            `lfno fit` takes `rest` for long records, unless given; else `learned`.
    """

    traits = Traits(causal=True, any_duration=True, has_state=True, inspected_as="modes")
    kinds: Tensor
    reach: Tensor
    hidden_mask: Tensor
    readout_mask: Tensor

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        states: int | None = None,
        units: tuple[int, int, int] | None = None,
        general: bool | None = None,
        interpolation: Interpolation | None = None,
        max_step: float | None = None,
        members: int | None = None,
        median: Literal["middle", "lower"] | None = None,
        start: Start | None = None,
        initial_channels: int = 0,
        extent: Spacing | None = None,
        band: float | None = None,
    ) -> None:
        super().__init__()
        size, self.units = 4 if states is None else states, tuple(units or (4, 4, 4))
        self.interpolation, self.max_step = interpolation or "cubic", max_step or math.inf
        check_at_least(1, states=size, members=1 if members is None else members)
        check_at_least(0, units=min(self.units))
        if self.interpolation not in get_args(Interpolation) or self.max_step < 0:
            raise InputError(
                "`interpolation` must be cubic, linear, hold or sinc, and `max_step` positive."
            )
        if start not in (None, *get_args(Start)) or median not in (None, "middle", "lower"):
            raise InputError("`start` must be rest or learned, and `median` middle or lower.")
        self.starts_from, self.median = start or "learned", median or "middle"
        self.traits = replace(Picard.traits, causal=self.interpolation != "sinc")
        if extent and len(extent) > 1:
            raise InputError("lfno.Picard takes no space axis. For fields use lfno.FieldPicard.")
        self.in_channels, self.duration = in_channels, extent[0] if extent else 1.0
        self.rate = band / 4 if band else 1.0  # The weights' unit of inverse time.
        reads, count = size + in_channels + 1, sum(self.units)

        # A bank of damped oscillators, and a nonlinearity that starts switched off.
        dynamics = torch.zeros(size, reads + count, dtype=torch.float64)
        dynamics[:, :size] = _oscillators(0.5 + torch.arange(0, size, 2) / 2, size)
        dynamics[:, size : reads - 1].normal_(std=0.25)
        readout = torch.zeros(out_channels, reads + count, dtype=torch.float64)
        readout[:, :size].normal_(std=size**-0.5)
        hidden_mask, readout_mask = torch.ones(reads), torch.ones(reads + count)
        if general is False:
            hidden_mask[size:-1] = readout_mask[size : reads - 1] = readout_mask[reads:] = 0
        self.register_buffer("hidden_mask", hidden_mask, persistent=False)
        self.register_buffer("readout_mask", readout_mask, persistent=False)
        self.dynamics = nn.Parameter(dynamics)
        self.hidden = nn.Parameter(0.4 * torch.randn(count, reads).double() * hidden_mask)
        self.start = nn.Parameter(torch.zeros(size, initial_channels + 1, dtype=torch.float64))
        self.readout = nn.Parameter(readout)
        self.register_buffer(
            "kinds", torch.arange(3).repeat_interleave(torch.tensor(self.units)), persistent=False
        )
        self.register_buffer("reach", torch.full((count,), 1e3, dtype=torch.float64))
        shape: dict[str, Any] = {"states": size, "units": self.units, "general": general}
        facts: dict[str, Any] = {
            "initial_channels": initial_channels,
            "extent": extent,
            "band": band,
        }
        self.peers = nn.ModuleList(
            Picard(in_channels, out_channels, **shape, **facts) for _ in range((members or 1) - 1)
        )

    @property
    def members(self) -> list["Picard"]:
        """This model, then the others of its ensemble."""
        return [self, *cast(Iterable[Picard], self.peers)]

    def forward(
        self,
        signal: Tensor,
        spacing: Spacing | None = None,
        *,
        initial: Tensor | None = None,
        measured: Tensor | None = None,
        start: Start | None = None,
        iterations: int | None = None,
    ) -> Tensor:
        """Predict the response: the fixed point, or that many Picard `iterations` on any device.

        The first few `measured` outputs, if given, decide the initial state. `start` overrides the
        option of that name.
        """
        given: dict[str, Any] = {"initial": initial, "measured": measured, "start": start}
        if iterations is not None:
            return self._iterated(signal, spacing, iterations, given)
        pieces, responses, carry = signal.split(_PIECE, dim=-1), [], None
        for index, piece in enumerate(pieces, start=1):
            response, carry = self.advance(
                piece, spacing, **given, carry=carry, last=index == len(pieces)
            )
            responses.append(response)
        return torch.cat(responses, dim=2) if len(responses) > 1 else responses[0]

    def _iterated(
        self, signal: Tensor, spacing: Spacing | None, iterations: int, given: dict[str, Any]
    ) -> Tensor:
        check_signal(signal, self.in_channels, 1)
        step = time_step(signal, spacing, self.duration)
        substeps, responses = self.substeps(step), []
        with torch.autocast(signal.device.type, enabled=False):
            drive = stage_inputs(signal.to(self.dynamics.dtype), self.interpolation, substeps)
            for member in self.members:
                model = member.state_space()
                first = self._first_state(member, drive[:, :_PRIOR].cpu().double(), step, **given)
                states = fixed_point.iterate(
                    model, first.to(drive), drive, step / substeps, iterations
                )
                responses.append(model.observe(states, drive[:, :, 0])[:, ::substeps].mT)
        return self._median(responses).to(signal.dtype)

    def _first_state(
        self,
        member: "Picard",
        drive: Tensor,
        step: float,
        initial: Tensor | None,
        measured: Tensor | None,
        start: Start | None,
    ) -> Tensor:
        """Return a member's z₀, in float64 on the CPU."""
        state = member.with_constant(initial, len(drive)) @ member.start.cpu().double().T
        at_rest, substeps = (start or self.starts_from) == "rest", self.substeps(step)
        if not at_rest and measured is None:
            return state
        model, part = member.state_space(on_cpu=True), step / substeps
        if at_rest:
            state = rest_state(model, state, drive[:, 0, 0], part, self.duration)
        if measured is None:
            return state
        drive = drive[:, :_PRIOR]
        outputs = measured.cpu().double().mT[:, : (drive.shape[1] - 1) // substeps + 1]
        records = zip(state, drive, outputs, strict=True)
        return torch.stack([estimate_start(model, z, f, part, y, substeps) for z, f, y in records])

    def _median(self, responses: list[Tensor]) -> Tensor:
        """A member that blows up has no say."""
        if len(responses) == 1:
            return responses[0]
        stacked = torch.stack(responses)
        lower = stacked.nanmedian(0).values
        return lower if self.median == "lower" else (lower - (-stacked).nanmedian(0).values) / 2

    def advance(
        self,
        signal: Tensor,
        spacing: Spacing | None = None,
        *,
        initial: Tensor | None = None,
        measured: Tensor | None = None,
        start: Start | None = None,
        carry: Carry | None = None,
        last: bool = True,
    ) -> tuple[Tensor, Carry]:
        """March through one piece of a record, and return the `carry` for the next.

        Unless it is the `last`, the response stops short by the interpolation's look-ahead.
        """
        inputs = signal.cpu().double()
        if carry is not None:
            inputs = torch.cat([carry.inputs, inputs], dim=2)
        check_signal(inputs, self.in_channels, 1)
        step = time_step(signal, spacing, self.duration)
        substeps, length = self.substeps(step), inputs.shape[2]
        first = 0 if carry is None else carry.inputs.shape[2] - 1 - carry.waiting
        end = max(first, length - 1 - LOOK_AHEAD * (self.interpolation == "sinc" and not last))
        drive = stage_inputs(inputs, self.interpolation, substeps)
        drive, finals, responses = drive[:, first * substeps : end * substeps + 1], [], []
        for index, member in enumerate(self.members):
            model = member.state_space(on_cpu=True)
            if carry is not None:
                state = carry.state.chunk(len(self.peers) + 1, dim=1)[index]
            else:
                state = self._first_state(member, drive, step, initial, measured, start)
            states, outputs = fixed_point.march(model, state, drive, step / substeps)
            finals.append(states[:, -1])
            responses.append(outputs[:, 0 if carry is None else substeps :: substeps].mT)
        response = self._median(responses)
        kept = inputs[:, :, max(0, end + 1 - HISTORY) :]
        return response.to(signal), Carry(torch.cat(finals, dim=1), kept, length - 1 - end)

    def state_space(self, *, on_cpu: bool = False) -> StateSpace:
        """Return the weights in physical time, optionally in float64 on the CPU."""
        hidden, readout = self.hidden * self.hidden_mask, self.readout * self.readout_mask
        weights = self.rate * self.dynamics, hidden, readout, self.reach
        dynamics, hidden, readout, reach = (x.cpu().double() if on_cpu else x for x in weights)
        return StateSpace(dynamics, hidden, readout, self.kinds.to(dynamics.device), reach)

    def weight_scales(self) -> Tensor:
        """Return what `state_space` multiplies each weight by, flattened. An unused one has 0."""
        ones = [torch.ones(weight.shape, dtype=torch.float64) for weight in self.parameters(False)]
        dynamics, hidden, _, readout = ones
        dynamics *= self.rate
        hidden *= self.hidden_mask.cpu()
        readout *= self.readout_mask.cpu()
        return torch.cat([scales.flatten() for scales in ones])

    def substeps(self, step: float) -> int:
        """Return the number of parts that a step is split into."""
        if step > MAX_SUBSTEPS * self.max_step:
            raise InputError(
                f"A time step of {step:g} is over {MAX_SUBSTEPS} times the model's, "
                f"{self.max_step:g}."
            )
        return max(1, math.ceil(step / self.max_step - 1e-6))

    def with_constant(self, initial: Tensor | None, batch: int) -> Tensor:
        """Return (initial, 1), which `start` maps to z₀."""
        given = torch.empty(batch, 0) if initial is None else initial.cpu()
        if given.shape != (expected := (batch, self.start.shape[1] - 1)):
            raise InputError(f"`initial` must be shaped {expected}, got {tuple(given.shape)}.")
        return torch.cat([given.double(), torch.ones(batch, 1, dtype=torch.float64)], dim=1)


def _oscillators(frequencies: Tensor, size: int) -> Tensor:
    """Return A for pairs of poles at these frequencies. An odd state out has a real pole."""
    rotation = torch.tensor([[-0.5, 1.0], [-1.0, -0.5]])
    return torch.block_diag(*(frequency * rotation for frequency in frequencies))[:size, :size]
