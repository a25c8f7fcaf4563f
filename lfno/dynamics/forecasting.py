"""Predictions some steps ahead of an observer's estimates."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from lfno.dynamics.marching import march
from lfno.dynamics.step import Stepper

_STEPS_AT_A_TIME = 2**18  # Over all origins, which bounds the working memory.


def ahead(
    model: Stepper,
    colour: Float[np.ndarray, "output lag"],
    states: Float[np.ndarray, "time filter"],
    drive: Float[np.ndarray, "step 3 tap"],
    substeps: int,
    origins: Int[np.ndarray, " origin"],
    horizons: Sequence[int],
) -> Float[np.ndarray, "origin horizon output"]:
    """Run freely from the states at some times. The record must reach every horizon."""
    size, steps = len(model.dynamics), np.arange(max(horizons) * substeps + 1)
    noise = states[origins, size:].reshape(len(origins), *colour.shape)
    forecasts = np.einsum("tol,hol->tho", noise, _noise_weights(colour, horizons))
    count = max(_STEPS_AT_A_TIME // len(steps), 1)
    for first in range(0, len(origins), count):
        some = origins[first : first + count]
        _, outputs = march(model, states[some, :size], drive[some[:, None] * substeps + steps])
        forecasts[first : first + count] += outputs[:, np.multiply(horizons, substeps)]
    return forecasts


def _noise_weights(
    colour: np.ndarray, horizons: Sequence[int]
) -> Float[np.ndarray, "horizon output lag"]:
    """Return what an autoregression's latest values count for, so many steps on."""
    weights = [np.broadcast_to(np.eye(1, colour.shape[1]), colour.shape)]
    for _ in range(max(horizons)):
        following = weights[-1][:, :1] * colour
        following[:, :-1] += weights[-1][:, 1:]
        weights.append(following)
    return np.stack([weights[horizon] for horizon in horizons])
