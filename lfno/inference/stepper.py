"""Any operator as a map from the latest frames of a response to the next one."""

import math
from dataclasses import astuple, replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lfno.core.drift import Drift
from lfno.core.envelope import Envelope
from lfno.core.grid import Spacing
from lfno.data import INPUTS, DataSpec
from lfno.errors import InputError
from lfno.traits import Traits

_SAME_STEP = 1e-4  # Time steps that differ by less than this share are one.
_NODES = 4  # Of the polynomial that interpolates between frames.
_CONSERVED = 1e-3  # A mean is kept if it moves by less than this share of what the field does.
_LEAST_CHANGE = 1e-9  # In deviations. It stands in for the change of an output that has none.


class Carry(NamedTuple):
    """What one piece of a record leaves for the next."""

    state: Tensor
    """The latest frames, as (batch, channel, frame, *space)."""
    forcing: Tensor
    """The forcing at the last of them."""


class Stepper(nn.Module):
    """Predicts any horizon: each frame is a linear drift of the last, plus the operator's output.

    The operator sees a time axis of length 1. Its channels are the latest frame, the changes
    between the frames before it, the rest of the initial state, the forcing at both ends of the
    step, and the parameters. One whose `forward` `takes_initial` also gets the latest frame so.
    """

    traits = Traits(causal=True, any_duration=True, streams=True, points_at_a_time=2**22)
    gain: Tensor
    offset: Tensor
    low: Tensor
    high: Tensor
    change: Tensor
    """The RMS change over a step."""
    remainder: Tensor
    """The RMS of what the drift leaves of a step, which is the unit of the operator's output."""
    conserved: Tensor
    """1 for an output that keeps its mean over space, and else 0."""

    def __init__(self, operator: nn.Module, spec: DataSpec, *, takes_initial: bool) -> None:
        super().__init__()
        assert spec.stepping
        self.operator, self.takes_initial = operator, takes_initial
        self.frames, self.repeats, self.used = astuple(spec.stepping)
        self.spacing, self.forcing_channels = spec.spacing, spec.channels("forcing")
        outputs, space = spec.channels("response"), range(1, len(spec.shape))
        periodic = [spec.is_periodic(axis) for axis in space]
        self.drift = Drift(outputs, self.used, spec.shape[1:], periodic)
        self.envelope = Envelope(outputs, spec.shape[1:], periodic) if periodic else None
        gain, offset = _from_initial_scale(spec, self.frames)
        low, high = _bounds(spec)
        tables = {"gain": gain, "offset": offset, "low": low, "high": high}
        tables |= {name: torch.ones(outputs) for name in ("change", "remainder", "conserved")}
        for name, table in tables.items():
            by_frame = table.view(outputs, -1, *[1] * len(space))
            self.register_buffer(name, by_frame.to(torch.get_default_dtype()))

    def measure(self, before: Tensor, after: Tensor) -> None:
        """Fit the drift, and see what it leaves, on frames and those that follow them."""
        steps = after - before[:, :, -1:]
        self.change.copy_(_size(steps).view_as(self.change))
        means = steps.flatten(3).mean(3) if steps.ndim > 3 else steps
        conserved = _size(means) < _CONSERVED * _size(steps)
        self.conserved.copy_(conserved.view_as(self.conserved))
        self.drift.fit(before, after, conserved)
        self.remainder.copy_(_size(after - self.drift(before)).view_as(self.remainder))

    def forward(self, signal: Tensor, spacing: Spacing | None = None, *, initial: Tensor) -> Tensor:
        """Predict the response. At another time step, its own frames are interpolated."""
        spacing = spacing or self.spacing
        if self._is_own_step(spacing):
            return self.advance(signal, spacing, initial=initial)[0]
        if self.used > 1 or not self.repeats:
            raise InputError(
                f"This model goes on from frames {self.spacing[0]:g} apart, so it cannot take a "
                f"step of {spacing[0]:g}."
            )
        length, ratio = signal.shape[2], spacing[0] / self.spacing[0]
        own_length = math.ceil((length - 1) * ratio) + 1
        signal = _interpolated(signal, own_length, 1 / ratio)
        response = self.advance(signal, (self.spacing[0], *spacing[1:]), initial=initial)[0]
        return _interpolated(response, length, ratio)

    def advance(
        self, signal: Tensor, spacing: Spacing, *, initial: Tensor, carry: Carry | None = None
    ) -> tuple[Tensor, Carry]:
        """Predict the next piece of a record, from the `carry` that the piece before it left."""
        if not self._is_own_step(spacing):
            raise InputError(f"This model streams only at its own step, {self.spacing[0]:g}.")
        count = len(self.change) * self.frames
        held, inputs, responses = initial[:, count:, None], signal.split(1, dim=2), []
        start = initial[:, :count].unflatten(1, (-1, self.frames)) * self.gain + self.offset
        is_at_the_start, limits = carry is None, None
        if carry is None:
            carry = Carry(start[:, :, -self.used :], inputs[0][:, : self.forcing_channels])
            if self.repeats:
                inputs, responses = inputs[1:], [start[:, :, -1:]]
        for now in inputs:
            frames = carry.state
            if self.envelope and not is_at_the_start:  # A start lies within its own limits.
                limits = self.envelope.limits(start) if limits is None else limits
                frames = self.envelope(frames, limits)
            frame = self._next(frames, [held, carry.forcing, now], spacing)
            frames, is_at_the_start = torch.cat([frames[:, :, 1:], frame], dim=2), False
            carry = Carry(frames, now[:, : self.forcing_channels])
            responses.append(frame)
        return torch.cat(responses, dim=2), carry

    def _next(self, frames: Tensor, others: list[Tensor], spacing: Spacing) -> Tensor:
        latest = frames[:, :, -1:]
        changes = ((frames[:, :, 1:] - frames[:, :, :-1]) / self.change).flatten(1, 2)[:, :, None]
        apart = {"initial": latest[:, :, 0]} if self.takes_initial else {}
        change = self.operator(torch.cat([latest, changes, *others], 1), spacing=spacing, **apart)
        frame = self.drift(frames) + self.remainder * change
        if space := tuple(range(3, frame.ndim)):
            frame = frame - self.conserved * (frame - latest).mean(space, keepdim=True)
        return frame.clamp(self.low, self.high)

    def _is_own_step(self, spacing: Spacing) -> bool:
        return abs(spacing[0] / self.spacing[0] - 1) < _SAME_STEP


def one_step(spec: DataSpec) -> tuple[DataSpec, int]:
    """Return the data that a stepped operator is built for, and its number of input channels."""
    assert spec.stepping
    unread = (spec.stepping.frames - spec.stepping.used) * spec.channels("response")
    channels = sum(map(spec.operator_channels, INPUTS)) + spec.channels("forcing") - unread
    return replace(spec, shape=(1, *spec.shape[1:]), stepping=None), channels


def _from_initial_scale(spec: DataSpec, frames: int) -> tuple[Tensor, Tensor]:
    """Return the (channel, frame) gain and offset from `initial`'s scale to the outputs'."""
    initial, response = (
        torch.tensor([each.centre, each.deviation], dtype=torch.float64)
        for each in (spec.statistics["initial"], spec.statistics["response"])
    )
    by_frame = initial.repeat_interleave(spec.history or 1, dim=1)
    centre, deviation = by_frame[:, : response.shape[1] * frames].view(2, -1, frames)
    new_centre, new_deviation = response[..., None]
    return deviation / new_deviation, (centre - new_centre) / new_deviation


def _bounds(spec: DataSpec) -> tuple[Tensor, Tensor]:
    """Return each output's training range on the unit scale, widened by its span either way."""
    seen = spec.statistics["response"]
    columns = [seen.low, seen.high, seen.centre, seen.deviation]
    low, high, centre, deviation = torch.tensor(columns, dtype=torch.float64)
    return (2 * low - high - centre) / deviation, (2 * high - low - centre) / deviation


def _size(values: Tensor) -> Tensor:
    """Return each channel's RMS."""
    return values.square().mean([0, *range(2, values.ndim)]).sqrt().clamp(min=_LEAST_CHANGE)


def _interpolated(values: Tensor, count: int, step: float) -> Tensor:
    """Return `count` times, `step` samples apart, by Lagrange's polynomial on the nearest ones."""
    length = values.shape[2]
    nodes = min(_NODES, length)
    times = step * torch.arange(count, dtype=torch.float64)
    first = (times.floor().long() - (nodes - 1) // 2).clamp(0, length - nodes)
    result = values.new_zeros(())
    for node in range(nodes):
        factors = [(times - first - k) / (node - k) for k in range(nodes) if k != node]
        weight = math.prod(factors, start=torch.ones_like(times)).to(values)
        result = result + values[:, :, first + node] * weight.view(-1, *[1] * (values.ndim - 3))
    return result
