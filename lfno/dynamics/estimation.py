"""A state-space model's initial state, from its first few measured outputs."""

import numpy as np
from jaxtyping import Float

from lfno.dynamics.marching import march
from lfno.dynamics.step import Stepper

_PRIOR_STEPS = 2**12  # Of a record's input, which show the states that are likely.
_WIDENED = 2.0  # A record may start in a state rarer than those.
_LEAST_VARIANCE = 1e-4  # Of the prior in any direction, beside its largest.
_GUESSES = 32  # Visited states to choose the first guess from.
_ITERATIONS = 30
_NUDGE = 1e-6  # For finite differences, in deviations of the prior.
_SETTLED = 1e-7  # A move that ends the descent, in the same unit.
_STEP_SHARES = np.array([1.0, 0.5, 0.2, 0.05, 0.0])  # Of Gauss-Newton's step, tried together.
_RUNAWAY = 1e6
_EXACT = 1e-24  # Stands for a noise variance of zero.


def estimate_start(
    model: Stepper,
    usual: Float[np.ndarray, " state"],
    drive: Float[np.ndarray, "step 3 input"],
    measured: Float[np.ndarray, "time output"],
    substeps: int,
    drift: float = 0.0,
) -> Float[np.ndarray, " state"]:
    """Return the likeliest state at the start of one record. NaN is not measured.

    The states that the record's `drive` leads to from the `usual` start give a Gaussian prior,
    which holds whatever the outputs do not show. The noise level is estimated along with the state.
    So is each sensor's present offset, if sensors `drift` by that much.
    """
    drive = drive[:_PRIOR_STEPS]
    measured = measured[: (len(drive) - 1) // substeps + 1]
    seen = ~np.isnan(measured)
    if not seen.any():
        return usual
    visited = march(model, usual[None], drive[None])[0][0]
    visited = visited[np.abs(visited).max(1) < _RUNAWAY]
    if not len(visited):
        return usual
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(visited.T, bias=True)))
    deviations = np.sqrt(variances + _LEAST_VARIANCE * variances.max() + np.sqrt(_EXACT))
    mean, spread = visited.mean(0), _WIDENED * axes * deviations
    offsets = drift * np.eye(measured.shape[1])[:, : measured.shape[1] if drift else 0]
    head = drive[: (len(measured) - 1) * substeps + 1]

    def misfits(points: np.ndarray) -> np.ndarray:
        drives = np.repeat(head[None], len(points), axis=0)
        outputs = march(model, mean + points[:, : len(mean)] @ spread.T, drives)[1][:, ::substeps]
        outputs += (points[:, len(mean) :] @ offsets.T)[:, None]
        return np.nan_to_num((outputs - measured)[:, seen], nan=_RUNAWAY).clip(-_RUNAWAY, _RUNAWAY)

    def likeliest(points: np.ndarray) -> np.ndarray:
        squares = misfits(points) ** 2
        costs = squares.shape[1] * np.log(squares.mean(1) + _EXACT) + (points**2).sum(1)
        return points[costs.argmin()]

    guesses = visited[:: max(1, len(visited) // _GUESSES)]
    points = np.linalg.solve(spread, (guesses - mean).T).T
    point = likeliest(np.pad(points, ((0, 0), (0, offsets.shape[1]))))
    identity = np.eye(len(point))
    for _ in range(_ITERATIONS):
        results = misfits(np.vstack([point, point + _NUDGE * identity]))
        here, slopes = results[0], (results[1:] - results[0]) / _NUDGE
        noise = np.mean(here**2) + _EXACT
        curvature, gradient = slopes @ slopes.T + noise * identity, slopes @ here + noise * point
        move = np.linalg.lstsq(curvature, gradient)[0]
        point, before = likeliest(point - _STEP_SHARES[:, None] * move), point
        if np.linalg.norm(point - before) < _SETTLED:
            break
    return mean + spread @ point[: len(mean)]


def free_run(
    model: Stepper,
    usual: Float[np.ndarray, " state"],
    drive: Float[np.ndarray, "step 3 input"],
    measured: Float[np.ndarray, "time output"],
    substeps: int,
    dead_steps: int,
    drift: float,
) -> Float[np.ndarray, "time output"]:
    """Return one record's outputs, from the states that its first measured outputs show."""
    pieces = []
    for begin, end in legs(len(measured), dead_steps):
        own = drive[begin * substeps :]
        start = estimate_start(model, usual, own, measured[begin:end], substeps, drift)
        own = own if end is None else own[: (end - begin) * substeps]
        pieces.append(march(model, start[None], own[None])[1][0, ::substeps])
    return np.concatenate(pieces)


def legs(known: int, dead_steps: int) -> list[tuple[int, int | None]]:
    """Return the spans of time that each get an estimate of their own.

    Within a dead time the outputs answer inputs from before the record, which nobody knows. The
    outputs that follow it give a better state, if any are known.
    """
    return [(0, dead_steps), (dead_steps, None)] if 0 < dead_steps < known - 1 else [(0, None)]
