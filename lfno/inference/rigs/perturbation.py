"""How far anything that follows from a model's weights is left open by their covariance."""

import copy
from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np
import torch

from lfno.dynamics.delays import taps_for
from lfno.dynamics.picard import Picard

if TYPE_CHECKING:
    from lfno.inference.surrogate import Surrogate

_NUDGE = 1e-3  # Of a deviation, for central differences. It is far above any solver's tolerance.
_OFF_THE_GRID = 2e-3  # Of a sample. A delay that is nearer to a whole number is rounded to it.


def fewer(directions: np.ndarray, most: int) -> np.ndarray:
    """Return at most so many random blends of some rows, with about the same covariance."""
    if len(directions) <= most:
        return directions
    blends, _ = np.linalg.qr(np.random.default_rng(0).normal(size=(len(directions), most)))
    return np.tensordot(blends.T, directions, 1) * np.sqrt(len(directions) / most)


def variance(
    surrogate: "Surrogate", measure: Callable[["Surrogate"], np.ndarray], most: int | None = None
) -> np.ndarray:
    """Return the variance of a measure to first order, along at `most` so many directions.

    It is NaN if the weights have no covariance. Of an ensemble it is that of the first member.
    """
    if not (directions := surrogate.uncertainty and surrogate.uncertainty.directions):
        return np.full_like(measure(surrogate), np.nan)
    directions = {name: fewer(x, most or len(x)) for name, x in directions.items()}
    later = directions.pop("delays")
    nudged = _first_member(surrogate, shift_delays=bool(later.any()))
    operator, delays = nudged.operator, nudged.operator.delays
    weights = {name: x.detach().clone() for name, x in operator.named_parameters()}

    def measured_at(index: int, nudge: float) -> np.ndarray:
        _set_delays(operator, (delays + nudge * later[index]).clip(min=0))
        for name, changes in directions.items():
            getattr(operator, name).data = weights[name] + nudge * torch.tensor(changes[index])
        return measure(nudged)

    slopes = (
        (measured_at(index, _NUDGE) - measured_at(index, -_NUDGE)) / (2 * _NUDGE)
        for index in range(len(later))
    )
    return reduce(np.add, map(np.square, slopes))


def _first_member(surrogate: "Surrogate", *, shift_delays: bool) -> "Surrogate":
    """Return a copy that may be changed: in float64 on the CPU, and with no other members."""
    left_out = {
        id(surrogate.operator.peers): torch.nn.ModuleList(),
        id(surrogate.uncertainty): None,
    }
    alone = copy.deepcopy(surrogate, left_out).cpu().double()
    if shift_delays:
        delays = alone.operator.delays
        _set_delays(alone.operator, delays + (delays > 0) * _OFF_THE_GRID * alone.spec.spacing[0])
    return alone


def _set_delays(operator: Picard, delays: np.ndarray) -> None:
    operator.delays, operator.taps = delays, taps_for(delays.tolist())
