"""Which space axes of a field wrap around, judged from its values alone."""

import torch
from torch import Tensor

_FEWEST_POINTS = 8
_MOST_BEND = 2.0  # Across the ends, as a multiple of that beside them.
_LEAST_MOTION = 0.25  # At the ends, as a share of that everywhere.


def periodic_axes(field: Tensor) -> tuple[bool, ...]:
    """Return, for each space axis of (sample, channel, time, *space), whether it is periodic."""
    return tuple(_wraps(field.double().movedim(axis, -1)) for axis in range(3, field.ndim))


def _wraps(field: Tensor) -> bool:
    """Whether every channel is as smooth across the last axis's ends as it is beside them.

    Ends that are held still say nothing, since a field can fade smoothly towards two walls.
    """
    if field.shape[-1] < _FEWEST_POINTS:
        return False
    bends = _by_channel(field.roll(1, -1) - 2 * field + field.roll(-1, -1))
    across, beside = bends[:, [0, -1]].mean(1), bends[:, [1, -2]].mean(1)
    motion = _by_channel(field - field.mean((0, 2), keepdim=True))
    moves = motion[:, [0, -1]].amin(1) >= _LEAST_MOTION * motion.mean(1)
    return bool(torch.all((across <= _MOST_BEND * beside) & moves))


def _by_channel(values: Tensor) -> Tensor:
    """Return the RMS over all axes but the channel and the last."""
    return values.square().mean([0, *range(2, values.ndim - 1)]).sqrt()
