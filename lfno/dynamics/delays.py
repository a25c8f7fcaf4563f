"""Dead times: each input as it was some time ago."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from lfno.dynamics.interpolation import Interpolation
from lfno.errors import InputError

_WHOLE = 1e-6  # A delay this close to a whole number of samples is that number.


class Tap(NamedTuple):
    """One input at one delay. The taps are what a model reads."""

    input: int
    delay: float


def as_matrix(
    delay: float | Sequence[Sequence[float]] | None, outputs: int, inputs: int
) -> Float[np.ndarray, "output input"]:
    """Return the option `delay` for every pair. Constant parameters need no columns."""
    rows = [[delay or 0.0] * inputs] * outputs if not isinstance(delay, Sequence) else delay
    if len(rows) != outputs or len({len(row) for row in rows}) > 1 or len(rows[0]) > inputs:
        raise InputError(
            f"`delay` must be one number, or {outputs} row(s), one for each output, of {inputs} "
            "number(s), one for each input."
        )
    matrix = np.array(rows, float)
    if not (np.isfinite(matrix).all() and (matrix >= 0).all()):
        raise InputError("`delay` must be finite, and cannot be negative.")
    return np.pad(matrix, ((0, 0), (0, inputs - matrix.shape[1])))


def taps_for(delays: Sequence[Sequence[float]]) -> tuple[Tap, ...]:
    """Return a tap for each distinct delay of each input, from an (output, input) matrix."""
    by_input = enumerate(zip(*delays, strict=True))
    return tuple(Tap(index, delay) for index, column in by_input for delay in sorted(set(column)))


def dead_steps(taps: Sequence[Tap], step: float) -> int:
    """Return the longest delay in samples, rounded up."""
    return math.ceil(max((tap.delay for tap in taps), default=0) / step - _WHOLE)


def memory(taps: Sequence[Tap], step: float) -> int:
    """Return how many earlier samples `delayed` may read."""
    return dead_steps(taps, step) + 2 if any(tap.delay for tap in taps) else 0


def delayed(
    signal: Float[Tensor, "batch input time"], taps: Sequence[Tap], step: float, rule: Interpolation
) -> Float[Tensor, "batch tap time"]:
    """Return the taps' signals. Before its first sample, an input is taken to have been constant.

    A fraction of a step is interpolated from the nearest samples, none of which lies in the future.
    """
    if all(tap.delay == 0 for tap in taps):
        return signal
    times, channels = torch.arange(signal.shape[2], device=signal.device), []
    for tap in taps:
        lag = tap.delay / step
        if abs(lag - round(lag)) < _WHOLE:
            lags = range(round(lag), round(lag) + 1)
        elif rule in ("hold", "linear"):
            lags = range(math.floor(lag), math.floor(lag) + 2)
        else:
            nearest = max(math.floor(lag) - 1, 0)
            lags = range(nearest, nearest + 4)
        total = torch.zeros_like(signal[:, 0])
        for node in lags:
            lagrange = math.prod((lag - other) / (node - other) for other in lags if other != node)
            total = total + lagrange * signal[:, tap.input, (times - node).clamp(min=0)]
        channels.append(total)
    return torch.stack(channels, dim=1)
