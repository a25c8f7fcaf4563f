"""The weight-tied Picard operator for systems with no space axis."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple, cast, get_args

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from lfno.core.dispatch import as_array
from lfno.core.grid import Spacing, check_at_least, check_signal, time_step
from lfno.dynamics import delays, fixed_point
from lfno.dynamics.element import Element, named
from lfno.dynamics.estimation import estimate_start, legs
from lfno.dynamics.interpolation import HISTORY, LOOK_AHEAD, Interpolation, stage_inputs
from lfno.dynamics.rest import rest_state
from lfno.dynamics.state_space import StateSpace
from lfno.errors import InputError
from lfno.traits import Traits

MAX_SUBSTEPS, MAX_STATES = 1024, 512
UNLIMITED = 1e3
"""A unit's reach until a fit has measured its arguments."""
_PIECE = 2**15  # Steps marched at a time, which bounds the working memory on long records.
_COUNTED_IN_ORDER = "tanh", "square", "cube"

Start = Literal["rest", "learned"]
Units = tuple[int, int, int] | dict[str, int]
_Solver = Callable[[StateSpace, Tensor, Tensor, float], tuple[Tensor, Tensor]]


class Carry(NamedTuple):
    """Where a record stopped: each member's state, and the last inputs."""

    state: Float[Tensor, "batch member*state"]
    inputs: Float[Tensor, "batch input time"]
    waiting: int
    """How many of those inputs lie ahead of the state."""


class _Beginning(NamedTuple):
    """What decides a record's first state."""

    initial: Tensor | None
    measured: Tensor | None
    start: Start | None


class Picard(nn.Module):
    """z = exp(At) z₀ + ∫ exp(A(t - τ)) N(z, f)(τ) dτ and y = Q(z, f), at its fixed point.

    One pole-residue layer and one pointwise network N, repeated with tied weights, converge to the
    solution of dz/dt = A z + N(z, f): a nonlinear state-space model. By default that limit is
    computed directly, by marching in time. The march runs on the CPU in float64, and accepts and
    returns tensors on any device. `lfno fit` chooses each option that is not given.

    Args:
        states: Size of z. A bare module has 4.
        units: How many units of each element N and Q share, as in {"friction": 1}. Three numbers
            count tanh, square and cube. A bare module has 4 of each of those.
        general: Whether the input reaches the units, and the output reads more than the state.
            Without, the input only adds to dz/dt and y is affine in z, which carries far better to
            unseen forcing. A bare module is general.
        delay: The dead time of every input, or a matrix with a row for each output and a column
            for each input, in the unit of the time step.
        integrators: How many poles a fit holds at zero.
        errors: For each output, the autocovariance of the training error at the first few lags.
            With it, an error that lingers is not mistaken for a state in `measured` outputs.
        interpolation: The input between samples. A bare module has `cubic`.
        max_step: Longer steps are split. `lfno fit` sets it to the longest step that it validated.
        members: Models of this size whose median is the output.
        median: Of an even number of members, the `middle` of the central two, or the `lower`.
        start: At `rest`, the equilibrium under the first input, or from the `learned` state.
            `lfno fit` takes `rest` for long records; a bare module has `learned`.
    """

    traits = Traits(
        causal=True, any_duration=True, has_state=True, has_observer=True, inspected_as="modes"
    )
    reach: Tensor
    hidden_mask: Tensor
    readout_mask: Tensor

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        states: int | None = None,
        units: Units | None = None,
        general: bool | None = None,
        delay: float | list[list[float]] | None = None,
        integrators: int | None = None,
        errors: list[list[float]] | None = None,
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
        size, self.units = (
            4 if states is None else states,
            units_of((4, 4, 4) if units is None else units),
        )
        self.interpolation, self.max_step = (
            interpolation or "cubic",
            math.inf if max_step is None else max_step,
        )
        self.general, self.integrators = general is not False, integrators or 0
        self.errors = errors
        check_at_least(1, states=size, members=1 if members is None else members)
        check_at_least(0, integrators=self.integrators)
        if not self.integrators <= (states or MAX_STATES) <= MAX_STATES:
            raise InputError(f"`states` must be from the number of `integrators` to {MAX_STATES}.")
        if self.interpolation not in get_args(Interpolation) or self.max_step <= 0:
            raise InputError(
                "`interpolation` must be cubic, linear, hold or sinc, and `max_step` positive."
            )
        if start not in (None, *get_args(Start)) or median not in (None, "middle", "lower"):
            raise InputError("`start` must be rest or learned, and `median` middle or lower.")
        if errors is not None and (len(errors) != out_channels or min(map(len, errors)) < 2):
            raise InputError("`errors` needs a row for each output, of at least two lags.")
        if extent and len(extent) > 1:
            raise InputError("lfno.Picard takes no space axis. For fields use lfno.FieldPicard.")
        self.starts_from, self.median = start or "learned", median or "middle"
        self.traits = replace(Picard.traits, causal=self.interpolation != "sinc")
        self.in_channels, self.duration = in_channels, extent[0] if extent else 1.0
        self.delays = delays.as_matrix(delay, out_channels, in_channels)
        self.taps = delays.taps_for(self.delays.tolist())
        self.rate = band / 4 if band else 1.0  # The weights' unit of inverse time.
        self._add_weights(size, out_channels, initial_channels)
        shape: dict[str, Any] = {"states": size, "units": units, "general": general, "delay": delay}
        shape |= {"initial_channels": initial_channels, "extent": extent, "band": band}
        self.peers = nn.ModuleList(
            Picard(in_channels, out_channels, **shape) for _ in range((members or 1) - 1)
        )

    def _add_weights(self, size: int, outputs: int, initial_channels: int) -> None:
        """Start as a bank of damped oscillators, with the nonlinearity switched off."""
        reads, count = size + len(self.taps) + 1, len(self.units)
        dynamics = torch.zeros(size, reads + count, dtype=torch.float64)
        dynamics[:, :size] = oscillators(size)
        dynamics[:, size : reads - 1].normal_(std=0.25)
        readout = torch.zeros(outputs, reads + count, dtype=torch.float64)
        readout[:, :size].normal_(std=size**-0.5)
        hidden_mask, readout_mask = torch.ones(reads), torch.ones(reads + count)
        if not self.general:
            hidden_mask[size:-1] = readout_mask[size : reads - 1] = readout_mask[reads:] = 0
        self.register_buffer("hidden_mask", hidden_mask, persistent=False)
        self.register_buffer("readout_mask", readout_mask, persistent=False)
        arguments = sum(unit.arguments for unit in self.units)
        self.dynamics = nn.Parameter(dynamics)
        self.hidden = nn.Parameter(0.4 * torch.randn(arguments, reads).double() * hidden_mask)
        self.start = nn.Parameter(torch.zeros(size, initial_channels + 1, dtype=torch.float64))
        self.readout = nn.Parameter(readout)
        self.register_buffer("reach", torch.full((count,), UNLIMITED, dtype=torch.float64))

    @property
    def members(self) -> list["Picard"]:
        """This model, then the others of its ensemble."""
        return [self, *cast(Iterable[Picard], self.peers)]

    def forward(
        self,
        signal: Float[Tensor, "batch input time"],
        spacing: Spacing | None = None,
        *,
        initial: Float[Tensor, "batch initial"] | None = None,
        measured: Float[Tensor, "batch output known"] | None = None,
        start: Start | None = None,
        iterations: int | None = None,
    ) -> Float[Tensor, "batch output time"]:
        """Predict the response: the fixed point, or that many Picard `iterations` on any device.

        The first few `measured` outputs, if given, decide the initial state. `start` overrides the
        option of that name.
        """
        beginning = _Beginning(initial, measured, start)
        if iterations is not None:
            return self._iterated(signal, spacing, iterations, beginning)
        spacing = (time_step(signal, spacing, self.duration),)
        pieces, responses, carry = signal.split(_PIECE, dim=-1), [], None
        for index, piece in enumerate(pieces, start=1):
            response, carry = self.advance(
                piece, spacing, **beginning._asdict(), carry=carry, last=index == len(pieces)
            )
            responses.append(response)
        return torch.cat(responses, dim=2) if len(responses) > 1 else responses[0]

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
        held_back = LOOK_AHEAD if self.interpolation == "sinc" and not last else 0
        end = max(first, length - 1 - held_back)
        drive = self.drive(inputs, step)[:, first * substeps : end * substeps + 1]
        finals, responses = [], []
        for index, member in enumerate(self.members):
            model = member.state_space(on_cpu=True)
            if carry is None:
                beginning = _Beginning(initial, measured, start)
                final, outputs = self._begin(
                    member, model, drive, step, beginning, fixed_point.march
                )
            else:
                state = carry.state.chunk(len(self.members), dim=1)[index]
                states, outputs = fixed_point.march(model, state, drive, step / substeps)
                final, outputs = states[:, -1], outputs[:, substeps::substeps]
            finals.append(final)
            responses.append(outputs.mT)
        kept = inputs[:, :, max(0, end + 1 - HISTORY - delays.memory(self.taps, step)) :]
        carry = Carry(torch.cat(finals, dim=1), kept, length - 1 - end)
        return self.median_of(responses).to(signal), carry

    def _iterated(
        self, signal: Tensor, spacing: Spacing | None, iterations: int, beginning: _Beginning
    ) -> Tensor:
        check_signal(signal, self.in_channels, 1)
        step = time_step(signal, spacing, self.duration)
        solve, responses = partial(fixed_point.iterate, iterations=iterations), []
        with torch.autocast(signal.device.type, enabled=False):
            drive = self.drive(signal.to(self.dynamics.dtype), step)
            for member in self.members:
                _, outputs = self._begin(
                    member, member.state_space(), drive, step, beginning, solve
                )
                responses.append(outputs.mT)
        return self.median_of(responses).to(signal.dtype)

    def _begin(
        self,
        member: "Picard",
        model: StateSpace,
        drive: Tensor,
        step: float,
        beginning: _Beginning,
        solve: _Solver,
    ) -> tuple[Tensor, Tensor]:
        """Run a member from a record's start. Return its last state, and its sampled outputs."""
        initial, measured, start = beginning
        if start not in (None, *get_args(Start)):
            raise InputError(f"`start` must be rest or learned, got {start!r}.")
        substeps, pieces = self.substeps(step), []
        usual = member.with_constant(initial, len(drive)) @ member.start.cpu().double().T
        # An estimate sets out from a state that was visited. A slow mode may rest far from any.
        unmeasured = torch.ones(len(drive), dtype=torch.bool)
        if measured is not None:
            unmeasured = measured.cpu().isnan().flatten(1).all(1)
        if (start or self.starts_from) == "rest" and unmeasured.any():
            on_cpu, inputs = member.state_space(on_cpu=True), drive[:, 0, 0].cpu().double()
            at_rest = rest_state(on_cpu, usual, inputs, step / substeps, self.duration)
            usual = torch.where(unmeasured[:, None], at_rest, usual)
        known = 0 if measured is None else measured.shape[2]
        for begin, end in legs(known, delays.dead_steps(self.taps, step)):
            state, own = usual, drive[:, begin * substeps :]
            if measured is not None:
                state = self._estimated(
                    member, usual, own, measured[:, :, begin:end], step, substeps
                )
            own = own if end is None else own[:, : (end - begin) * substeps]
            states, outputs = solve(model, state.to(drive), own, step / substeps)
            pieces.append(outputs[:, ::substeps])
        return states[:, -1], torch.cat(pieces, dim=1) if len(pieces) > 1 else pieces[0]

    def _estimated(
        self,
        member: "Picard",
        usual: Tensor,
        drive: Tensor,
        measured: Tensor,
        step: float,
        substeps: int,
    ) -> Float[Tensor, "batch state"]:
        stepper = fixed_point.stepper(member.state_space(on_cpu=True), step / substeps)
        arrays = (as_array(x.cpu().double()) for x in (usual, drive, measured.mT))
        states = [
            estimate_start(stepper, state, inputs, outputs, substeps, self.errors)
            for state, inputs, outputs in zip(*arrays, strict=True)
        ]
        return torch.from_numpy(np.stack(states))

    def median_of(self, responses: list[Tensor]) -> Tensor:
        """Join the members' responses. One that blows up has no say."""
        if len(responses) == 1:
            return responses[0]
        stacked = torch.stack(responses)
        lower = stacked.nanmedian(0).values
        return lower if self.median == "lower" else (lower - (-stacked).nanmedian(0).values) / 2

    def drive(self, signal: Tensor, step: float) -> Float[Tensor, "batch step 3 tap"]:
        """Return the delayed inputs at every stage of every substep."""
        taps = delays.delayed(signal, self.taps, step, self.interpolation)
        return stage_inputs(taps, self.interpolation, self.substeps(step))

    def state_space(self, *, on_cpu: bool = False) -> StateSpace:
        """Return the weights in physical time, optionally in float64 on the CPU."""
        hidden, readout = self.hidden * self.hidden_mask, self.readout * self.readout_mask
        weights = self.rate * self.dynamics, hidden, readout, self.reach
        dynamics, hidden, readout, reach = (x.cpu().double() if on_cpu else x for x in weights)
        return StateSpace(dynamics, hidden, readout, reach, self.units)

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


def units_of(counts: Sequence[int] | Mapping[str, int]) -> tuple[Element, ...]:
    """Return the element of each unit that the option `units` asks for."""
    if not isinstance(counts, Mapping):
        if len(counts) != len(_COUNTED_IN_ORDER):
            raise InputError("`units` is three numbers, or a number for each element by name.")
        counts = dict(zip(_COUNTED_IN_ORDER, counts, strict=True))
    check_at_least(0, units=min(counts.values(), default=0))
    return tuple(named(name) for name, count in counts.items() for _ in range(count))


def oscillators(size: int) -> Float[Tensor, "state state"]:
    """Return A for damped pairs of poles at 1/2, 3/2 and so on. An odd state out is a lag."""
    rotation = torch.tensor([[-0.5, 1.0], [-1.0, -0.5]], dtype=torch.float64)
    return torch.block_diag(*((k + 1) / 2 * rotation for k in range(0, size, 2)))[:size, :size]
