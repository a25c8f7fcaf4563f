"""Checks and coordinates for tensors laid out as (batch, channel, time, *space)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from lfno.errors import InputError

Spacing = Sequence[float]
Counts = int | tuple[int, ...]


def per_axis(counts: Counts, extent: Spacing | None = None) -> tuple[int, ...]:
    """Return one count per axis. The last count given also serves any further axes."""
    given = (counts,) if isinstance(counts, int) else tuple(counts)
    if not given or min(given) < 1:
        raise InputError(f"Mode and pole counts must be at least 1, got {counts}.")
    axes = len(given) if extent is None else len(extent)
    if len(given) > axes:
        raise InputError(f"Got {len(given)} mode counts, {given}, for data with {axes} axes.")
    return given + given[-1:] * (axes - len(given))


def check_at_least(minimum: int, **sizes: int) -> None:
    """Refuse a layer size below `minimum`."""
    for name, size in sizes.items():
        if size < minimum:
            raise InputError(f"`{name}` must be at least {minimum}, got {size}.")


def check_signal(signal: Tensor, channels: int, axes: int) -> None:
    """Refuse a tensor that is not (batch, `channels`, time, *space) with `axes` grid axes."""
    if signal.ndim != 2 + axes or signal.shape[1] != channels or 0 in signal.shape[2:]:
        expected = ", ".join(["batch", str(channels), "time", *["space"] * (axes - 1)])
        raise InputError(
            f"Expected a tensor shaped ({expected}), got {tuple(signal.shape)}. "
            "Channels come second, and every grid axis needs its own mode count."
        )


def check_spacing(spacing: Spacing | float, axes: int) -> tuple[float, ...]:
    """Return one positive step per axis, or refuse."""
    steps = tuple(map(float, [spacing] if isinstance(spacing, int | float) else spacing))
    if len(steps) != axes or not all(0 < step < math.inf for step in steps):
        raise InputError(
            f"`spacing` needs one positive step for each of {axes} axes, time first; got {steps}."
        )
    return steps


def time_step(signal: Tensor, spacing: Spacing | None, duration: float) -> float:
    """Return the time step. With no spacing given, the record spans `duration`."""
    if spacing is None:
        return duration / signal.shape[2]
    return check_spacing(spacing, signal.ndim - 2)[0]


def with_position(signal: Tensor, *, in_time: bool = False) -> Tensor:
    """Append a channel for each space axis, and optionally time, with the position in [0, 1].

    Space includes both of its ends. Time stops one step short of the window's end.
    """
    channels = [signal]
    for axis in range(2 if in_time else 3, signal.ndim):
        size = signal.shape[axis]
        position = torch.arange(size, dtype=signal.dtype, device=signal.device)
        position = position.view(-1, *[1] * (signal.ndim - 1 - axis)) / max(size - (axis > 2), 1)
        channels.append(position.expand(len(signal), 1, *signal.shape[2:]))
    return torch.cat(channels, dim=1) if len(channels) > 1 else signal
