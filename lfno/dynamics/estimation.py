"""A state-space model's initial state, from its first few measured outputs."""

from collections.abc import Sequence

import numpy as np
import scipy.linalg
from jaxtyping import Float

from lfno.dynamics.marching import march, seconds_a_step
from lfno.dynamics.step import Stepper

_PRIOR_STEPS = 2**12  # Of a record's input, which show the states that are likely.
_WIDENED = 1.4  # A record may start in a state rarer than those.
_LEAST_VARIANCE = 1e-4  # Of the prior in any direction, beside its largest.
_GUESSES = 32  # Visited states to choose the first guess from.
_DESCENTS = 4  # From the best of those. Several states of a nonlinear model can give like outputs.
_ITERATIONS = 30
_NUDGE = 1e-6  # For finite differences, in deviations of the prior.
_SETTLED = 1e-7  # A move that ends the descent, in the same unit.
_STEP_SHARES = np.array([1.0, 0.5, 0.2, 0.05, 0.0])  # Of Gauss-Newton's step, tried together.
_RUNAWAY = 1e6
_RETREAT = 1.0, 0.5, 0.0  # Shares of the way from a visited state to the estimate, tried in turn.
_SAFE_STEPS = 1024  # A start that has not run away by then is kept.
_EXACT = 1e-24  # Stands for a noise variance of zero.
_MOST_WHITENED = 512  # Measured times. Whitening takes the cube of their number.
_ROUNDING = 1e-6  # No error is smoother than white noise of this share of its variance allows.

Errors = Sequence[Sequence[float]] | None
"""For each output, the autocovariance of a model's errors at the first few lags."""


def estimate_start(
    model: Stepper,
    usual: Float[np.ndarray, " state"],
    drive: Float[np.ndarray, "step 3 input"],
    measured: Float[np.ndarray, "time output"],
    substeps: int,
    errors: Errors = None,
) -> Float[np.ndarray, " state"]:
    """Return the likeliest state at the start of one record. NaN is not measured.

    The states that the record's `drive` leads to from the `usual` start give a Gaussian prior,
    which holds whatever the outputs do not show. The noise level is estimated along with the state.
    The `errors` are taken as white if they are not given.
    """
    drive = drive[:_PRIOR_STEPS]
    measured = measured[: (len(drive) - 1) // substeps + 1]
    if errors is not None:
        measured = measured[(~np.isnan(measured)).any(1).cumsum() <= _MOST_WHITENED]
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
    whiteners = [] if errors is None else list(map(_whitener, errors, seen.T))
    # Many states can follow the noise in a few outputs, but no model errs less than in training,
    # which whitening has made the unit.
    least_noise = _EXACT if errors is None else 1.0
    head = drive[: (len(measured) - 1) * substeps + 1]

    def misfits(points: np.ndarray) -> np.ndarray:
        drives = np.repeat(head[None], len(points), axis=0)
        outputs = march(model, mean + points @ spread.T, drives)[1][:, ::substeps]
        misfit = np.nan_to_num(outputs - measured, nan=_RUNAWAY).clip(-_RUNAWAY, _RUNAWAY)
        if not whiteners:
            return misfit[:, seen]
        return np.hstack([misfit[:, seen[:, k], k] @ x.T for k, x in enumerate(whiteners)])

    def ranked(points: np.ndarray) -> np.ndarray:
        squares = misfits(points) ** 2
        noise = np.maximum(squares.mean(1), least_noise)
        costs = squares.shape[1] * np.log(noise) + squares.sum(1) / noise + (points**2).sum(1)
        return points[costs.argsort(kind="stable")]

    def descended(point: np.ndarray) -> np.ndarray:
        identity = np.eye(len(point))
        for _ in range(_ITERATIONS):
            results = misfits(np.vstack([point, point + _NUDGE * identity]))
            here, slopes = results[0], (results[1:] - results[0]) / _NUDGE
            noise = max(np.mean(here**2), least_noise)
            curvature = slopes @ slopes.T + noise * identity
            move = np.linalg.lstsq(curvature, slopes @ here + noise * point)[0]
            point, before = ranked(point - _STEP_SHARES[:, None] * move)[0], point
            if np.linalg.norm(point - before) < _SETTLED:
                break
        return point

    guesses = visited[:: max(1, len(visited) // _GUESSES)]
    guesses = ranked(np.linalg.solve(spread, (guesses - mean).T).T)
    guess, point = guesses[0], ranked(np.array([*map(descended, guesses[: _descents(model)])]))[0]
    # A nonlinear model may run away from a state that it has never been near.
    for share in _RETREAT if len(model.functions) else ():
        start = mean + spread @ (guess + share * (point - guess))
        if np.abs(march(model, start[None], drive[None, :_SAFE_STEPS])[0]).max() < _RUNAWAY:
            return start
    return mean + spread @ point


def _whitener(covariances: Sequence[float], seen: np.ndarray) -> np.ndarray:
    """Return the matrix that makes one output's errors independent, at the times that were seen."""
    known = np.array(covariances)
    known[0] = known[0] * (1 + _ROUNDING) + _EXACT
    # Of all ways to go on past the known lags, Yule and Walker's assumes the least.
    recursion = scipy.linalg.solve_toeplitz(known[:-1], known[1:])[::-1]
    lags = np.concatenate([known, np.zeros(len(seen))])
    for lag in range(len(known), len(seen)):
        lags[lag] = recursion @ lags[lag - len(recursion) : lag]
    times = np.flatnonzero(seen)
    matrix = lags[np.abs(np.subtract.outer(times, times))]
    variances, axes = np.linalg.eigh(matrix)
    return (axes / np.sqrt(variances.clip(min=_ROUNDING * known[0]))).T


def free_run(
    model: Stepper,
    usual: Float[np.ndarray, " state"],
    drive: Float[np.ndarray, "step 3 input"],
    measured: Float[np.ndarray, "time output"],
    substeps: int,
    dead_steps: int,
    errors: Errors,
) -> Float[np.ndarray, "time output"]:
    """Return one record's outputs, from the states that its first measured outputs show."""
    pieces = []
    for begin, end in legs(len(measured), dead_steps):
        own = drive[begin * substeps :]
        start = estimate_start(model, usual, own, measured[begin:end], substeps, errors)
        own = own if end is None else own[: (end - begin) * substeps]
        pieces.append(march(model, start[None], own[None])[1][0, ::substeps])
    return np.concatenate(pieces)


def seconds_a_free_run(model: Stepper, steps: int, known: int) -> float:
    """Return about how long `free_run` takes on one core, from measured rates."""
    estimating = 10 * known * (len(model.dynamics) + 1 + len(_STEP_SHARES))  # Ten iterations.
    descent = seconds_a_step(model) * estimating + (4e-3 if known else 1e-4)
    return 2 * steps * seconds_a_step(model) + _descents(model) * descent


def _descents(model: Stepper) -> int:
    return _DESCENTS if len(model.functions) else 1


def legs(known: int, dead_steps: int) -> list[tuple[int, int | None]]:
    """Return the spans of time that each get an estimate of their own.

    Within a dead time the outputs answer inputs from before the record, which nobody knows. The
    outputs that follow it give a better state, if any are known.
    """
    return [(0, dead_steps), (dead_steps, None)] if 0 < dead_steps < known - 1 else [(0, None)]
