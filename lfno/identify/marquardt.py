"""Levenberg-Marquardt, the one least-squares solver.

It lowers log(loss) + Σ prior · weight² / 2, where the loss is an RMS error. That is the negative
log posterior for each independent observation when the noise level is unknown, so the pull to
small weights fades as a fit becomes exact.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple, Protocol

import numpy as np

from lfno.identify.arrow import Arrow

FIRST_DAMPING = 1e-4
_LEAST_DAMPING = 1e-6  # Keeps the equations definite along changes that move no output.
_DAMPING_FACTOR = 4.0
_WARY_FACTOR = 2.0  # After a failed trial, the full factor would only lead back to its damping.
_TRIALS = 10  # Dampings to try in one step, which together span six decades.
_BENDS = 4  # Corrections to one trial step.
_WORTH_BENDING = 0.01  # A correction must lower the merit by this much to earn another.
_LOST = 1e3  # Residuals that have grown by this factor say nothing about the valley.
_PATIENCE = 3  # Steps over which progress is judged.
_TINY = 1e-150  # Stands for a loss of zero, whose logarithm and inverse square are needed.


class NormalEquations(NamedTuple):
    """The Gauss-Newton model of log(loss) at one point."""

    curvature: Arrow
    """JᵀJ"""
    gradient: np.ndarray
    """Jᵀr"""
    pull_back: Callable[[Any], np.ndarray] | None = None
    """Gives Jᵀr for the residuals of another point, if J was small enough to keep."""


class Residuals(Protocol):
    """A model's errors at some weights."""

    loss: float
    """Infinite if the simulation blew up."""

    def linearise(self) -> NormalEquations:
        """Return the normal equations here."""


class Status(StrEnum):
    """Why `minimise` stopped."""

    CLOSE_ENOUGH = "reached the loss asked for"
    CONVERGED = "converged"
    STALLED = "found no step downhill"
    OUT_OF_STEPS = "ran out of steps"
    BLEW_UP = "started from a model that blows up"


@dataclass
class Solution:
    """Where a descent ended."""

    weights: np.ndarray
    loss: float
    status: Status
    damping: float
    steps: int
    information: np.ndarray | None
    """The curvature in the shared weights, prior included, before the last step."""
    freedom: float
    """How many shared weights the data determined. One held by the prior counts for less."""

    def covariance(self, observations: float) -> np.ndarray:
        """Return the covariance of the shared weights, given so many independent residuals."""
        if self.information is None:
            raise ValueError(f"There is no covariance: the descent {self.status}.")
        return np.linalg.inv(self.information) / max(observations - self.freedom, 1)


def minimise(
    evaluate: Callable[[np.ndarray], Residuals],
    weights: np.ndarray,
    *,
    prior: np.ndarray | float = 0.0,
    steps: int = 100,
    gain: float = 1e-3,
    enough: float = 0.0,
    damping: float = FIRST_DAMPING,
    may_continue: Callable[[], bool] = lambda: True,
) -> Solution:
    """Descend from some weights.

    Args:
        evaluate: Gives the residuals at any weights.
        prior: Each weight's pull towards zero.
        steps: The most steps to take.
        gain: It has converged once three steps lower the loss by less than this share.
        enough: A loss that needs no lowering.
        damping: Where to start it, as an earlier solution's left off.
        may_continue: Asked after each step.
    """
    objective = _Objective(evaluate, np.broadcast_to(prior, weights.shape))
    here = objective.at(weights)
    if not math.isfinite(here.merit):
        return Solution(weights, math.inf, Status.BLEW_UP, damping, 0, None, 0.0)
    merits, status, equations = [here.merit], None, None
    while status is None:
        equations = here.residuals.linearise()
        there, damping = _step(objective, here, equations, damping, gain)
        stalled, here = there is here, there
        merits.append(here.merit)
        # An undamped step that gains next to nothing shows the minimum sooner than three would.
        settled = damping <= FIRST_DAMPING and merits[-2] - merits[-1] < gain / _PATIENCE**2
        slow = len(merits) > _PATIENCE and merits[-1 - _PATIENCE] - merits[-1] < gain
        if here.residuals.loss <= enough:
            status = Status.CLOSE_ENOUGH
        elif stalled:
            status = (
                Status.CONVERGED if _is_flat(objective, here, equations, gain) else Status.STALLED
            )
        elif settled or slow:
            status = Status.CONVERGED
        elif len(merits) > steps or not may_continue():
            status = Status.OUT_OF_STEPS
    assert equations is not None
    information, freedom = _information(equations.curvature, objective.prior)
    loss = here.residuals.loss
    return Solution(here.weights, loss, status, damping, len(merits) - 1, information, freedom)


class _Point(NamedTuple):
    weights: np.ndarray
    residuals: Residuals
    merit: float


class _Objective(NamedTuple):
    evaluate: Callable[[np.ndarray], Residuals]
    prior: np.ndarray

    def at(self, weights: np.ndarray) -> _Point:
        residuals = self.evaluate(weights)
        merit = math.log(residuals.loss + _TINY) + self.prior @ weights**2 / 2
        return _Point(weights, residuals, merit if math.isfinite(merit) else math.inf)


def _step(
    objective: _Objective, here: _Point, equations: NormalEquations, damping: float, gain: float
) -> tuple[_Point, float]:
    """Raise the damping until a step goes downhill. Return that point and the next damping."""
    for trial in range(_TRIALS):
        try:
            solve = equations.curvature.plus_diagonal(objective.prior + damping).solver()
        except np.linalg.LinAlgError:
            damping *= _DAMPING_FACTOR**2
            continue
        there = _bent_step(objective, here, equations, solve)
        if there.merit < here.merit:
            # The curvature of log(loss) grows as the loss falls, and the damping keeps pace.
            growth = (here.residuals.loss / (there.residuals.loss + _TINY)) ** 2
            fall = _WARY_FACTOR if trial else _DAMPING_FACTOR
            return there, max(min(growth, _LOST) * damping / fall, _LEAST_DAMPING)
        if trial == 0 and _is_flat(objective, here, equations, gain / _PATIENCE**2):
            break
        damping *= _DAMPING_FACTOR
    return here, damping


def _bent_step(
    objective: _Objective,
    here: _Point,
    equations: NormalEquations,
    solve: Callable[[np.ndarray], np.ndarray],
) -> _Point:
    """Follow a curved valley with no new Jacobian, as geodesic acceleration does.

    A trial's residuals show how far the model is from linear, and the next trial allows for it.
    """
    pull = objective.prior * here.weights
    step = -solve(equations.gradient + pull)
    best = objective.at(here.weights + step)
    for _ in range(_BENDS):
        if equations.pull_back is None or not best.residuals.loss < _LOST * here.residuals.loss:
            break
        slope = equations.pull_back(best.residuals) - equations.curvature @ step
        step = -solve(slope + pull)
        before, there = best.merit, objective.at(here.weights + step)
        if there.merit < before:
            best = there
        if not there.merit < before - _WORTH_BENDING:
            break
    return best


def _is_flat(objective: _Objective, here: _Point, equations: NormalEquations, gain: float) -> bool:
    """Whether even the Gauss-Newton model promises less than a gain."""
    slope = equations.gradient + objective.prior * here.weights
    try:
        solve = equations.curvature.plus_diagonal(objective.prior + FIRST_DAMPING).solver()
    except np.linalg.LinAlgError:
        return False
    return bool(slope @ solve(slope) / 2 < gain)


def _information(curvature: Arrow, prior: np.ndarray) -> tuple[np.ndarray | None, float]:
    """Return the posterior's curvature in the shared weights, and MacKay's count of them."""
    if not np.isfinite(curvature.weights).all():
        return None, float(len(curvature.weights))
    diagonal = np.concatenate(
        [np.diag(curvature.weights), np.diagonal(curvature.starts, axis1=1, axis2=2).ravel()]
    )
    # Rounding leaves errors of about this size in the normal equations.
    pull = prior + _LEAST_DAMPING + 1e3 * np.finfo(float).eps * diagonal
    information = curvature.plus_diagonal(pull).reduced()
    held = np.diag(np.linalg.inv(information)) * pull[: len(information)]
    return information, float(np.sum(1 - held.clip(0, 1)))
