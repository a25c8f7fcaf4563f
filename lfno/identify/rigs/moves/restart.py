"""Starting afresh from a small random model, for systems that no linear one resembles."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from lfno.dynamics.element import Element, named
from lfno.dynamics.picard import oscillators
from lfno.identify.rigs.blocks import Free
from lfno.identify.rigs.fitter import Fit, Fitter
from lfno.identify.rigs.jobs import each
from lfno.identify.rigs.model import Model
from lfno.identify.rigs.move import move
from lfno.identify.rigs.moves.poles import LARGEST_FREE
from lfno.identify.rigs.residuals import BLOWN_UP, Problem
from lfno.identify.rigs.strides import resolved
from lfno.identify.rigs.weighing import training_error

log = logging.getLogger(__name__)

_FIRST_TIMES = 12
_GROWTH, _CAUTIOUS_GROWTH = 1.3, 1.1  # Of the horizon: where the model keeps up, and anyway.
_STEPS_A_ROUND, _GAIN_A_ROUND, _PATIENCE = 20, 0.07, 4
# Fitting a short horizon any closer than this buys hidden dynamics that are wildly unstable.
_CLOSE_ENOUGH = 1e-3
_MOSTLY = 0.5  # A start whose horizon has grown to this share of the data is worth a fit.
_DRAWN_BACK = 0.8
_ASTRAY = 0.5  # A misfit, in deviations of the output.
_BEHIND, _BEHIND_IN_NOISE = 2.0, 1.2  # A start is given up at this multiple of the best error.
_PROMISING = 0.03  # An error with which a start is followed up, even if the best has a lower one.
_UNLIKE = 0.2  # A record that is fitted more closely than this has no need of a cold start.
_NEAR = 10.0  # A start within this factor of the tolerance is left for other moves to finish.
_DRAWS, _DRAWING_SHARE = 12, 0.6  # Rounds of cold starts, and their share of the budget.
# The valley is long and flat, so a start with a lower error than this is followed patiently.
_WORTH_FOLLOWING, _FOLLOWING_STEPS, _FOLLOWING_GAIN = 0.02, 80, 1e-3
_FOUND = 1e-3  # An error that only a start in the right valley reaches.
_MOST_WORK = 10.0
_DRIVE, _ARGUMENTS = 0.25, 0.4  # The deviations of the random weights.


@move(rank=15, nonlinear=True)
def restart_from_a_known_state(fitter: Fitter, fit: Fit) -> Iterator[Fit]:
    """Samples that start alike are usually simulated, and a small model may be exact.

    Whether a cold start finds it is a matter of luck, so they are drawn until one is promising.
    """
    if fitter.own_starts or fit.model.units:
        return
    effort, fits = fitter.effort, list[Fit]()
    limit = effort.spent + _DRAWING_SHARE * effort.budget
    for draw in range(1 if fitter.leaves_noise(fit) else _DRAWS):
        best = min([fit, *fits], key=lambda trial: trial.evidence.validation)
        if draw and (best.evidence.validation < _FOUND or fitter.leaves_noise(best)):
            break
        for trial in _restarts(fitter, best, general=False, limit=limit, again=draw > 0):
            if _NEAR * fitter.tolerance < trial.evidence.validation < _WORTH_FOLLOWING:
                limits = {
                    "steps": _FOLLOWING_STEPS,
                    "gain": _FOLLOWING_GAIN,
                    "damping": trial.damping,
                }
                trial = resolved(fitter, fitter.refit(trial, trial.model, **limits))
            fits.append(trial)
            if trial.evidence.validation <= (_FOUND if draw else _NEAR * fitter.tolerance):
                break
    yield from sorted(fits, key=lambda trial: trial.evidence.validation)[:1]


@move(rank=90, nonlinear=True, last_resort=True)
def restart(fitter: Fitter, fit: Fit) -> Iterator[Fit]:
    """When all else has failed, unless what is left is noise."""
    if fitter.noise.order or fitter.leaves_noise(fit):
        return
    # Its A may be unstable, and extrapolate badly. A long record has no need of that risk.
    if fitter.own_starts and not fitter.is_scarce:
        return
    if fitter.own_starts and fit.evidence.training < _UNLIKE:
        return
    # On measured records it seldom wins, so it gets no more work than all that came before it.
    limit = (
        fitter.effort.spent + min(fitter.effort.spent, _MOST_WORK) if fitter.own_starts else np.inf
    )
    for general in (False, True):
        yield from _restarts(fitter, fit, general=general, limit=limit)


def _restarts(
    fitter: Fitter, fit: Fit, *, general: bool, limit: float, again: bool = False
) -> Iterator[Fit]:
    """Yield a fitted cold start of each shape, but for those given up.

    When drawing `again`, it skips the fewest states, and keeps to the elements that `fit` has.
    """
    given, model = fitter.given, fit.model
    if fitter.own_starts and model.size > LARGEST_FREE:
        return
    if given.get("general", general) != general or given.get("integrators"):
        return
    behind = _BEHIND_IN_NOISE if fitter.own_starts else _BEHIND
    give_up, jobs = max(behind * fit.evidence.training, _PROMISING), []
    fewest = max(2, len(model.readout), model.start.shape[1] - 1)
    for size in [given["states"]] if "states" in given else range(fewest + int(again), fewest + 3):
        for units in [given["units"]] if "units" in given else _shapes(size, general=general):
            is_unlike = again and bool(model.units) and set(units) != set(model.units)
            if size <= LARGEST_FREE and not is_unlike:
                fresh = _random_model(fitter, fit, size, units).in_form(general=general)
                jobs.append(partial(_cold_start, model=fresh, stride=fit.stride, give_up=give_up))
    if fitter.effort.spent >= limit:
        return
    for trial in each(fitter, jobs):
        if trial is not None:
            log.debug("%6.1f restart: %s: %s", fitter.effort.spent, trial, trial.evidence)
            yield trial
        if fitter.effort.spent >= limit:
            return


def _cold_start(fitter: Fitter, model: Model, stride: int, give_up: float) -> Fit | None:
    grown = _grown(fitter, fitter.problem(model, None, stride), give_up)
    if grown is None:
        return None
    return resolved(fitter, fitter.fit(grown.model, grown.starts, stride))


def _shapes(size: int, *, general: bool) -> list[list[Element]]:
    """Return sets of units: cubic springs, all products of states, and some of everything."""
    tanh, square, cube, rectifier = map(named, ("tanh", "square", "cube", "rectifier"))
    if general:
        return [[tanh, square, cube] * size, [rectifier, tanh]]
    return [[cube] * size, [square] * 2 * size, [tanh, square, cube] * size]


def _random_model(fitter: Fitter, fit: Fit, size: int, units: list[Element]) -> Model:
    """Return a bank of damped oscillators, and a nonlinearity that starts switched off."""
    random, rate, taps = fitter.random, fitter.band / 4, len(fit.model.sampling.taps)
    block = Free(oscillators(size).numpy().ravel(), rate)
    weights = np.zeros((size + len(fit.model.readout), size + taps + 1))
    weights[:size, size:-1] = random.normal(0, _DRIVE, (size, taps))
    weights[size:, :size] = random.normal(0, size**-0.5, weights[size:, :size].shape)
    start, rates = np.zeros((size, fit.model.start.shape[1])), np.full(size, rate)
    model = Model((block,), (), weights, rates, start, fit.model.sampling, general=True)
    for unit in units:
        model = model.with_unit(unit, random.normal(0, _ARGUMENTS, (unit.arguments, model.reads)))
    return model


def _grown(fitter: Fitter, problem: Problem, give_up: float) -> Problem | None:
    """Fit ever longer starts of the windows, each for as long as its simulation stays close.

    Return None once the error is above `give_up`, or the horizon stops growing.
    """
    whole, damping, reached = problem.windows, 1e-2, [0] * _PATIENCE
    first = _FIRST_TIMES * (problem.model.size if fitter.own_starts else 1) + fitter.noise.order
    lengths = np.minimum(problem.seen.any(2).argmax(1) + first, whole.lengths)
    while lengths.sum() > _CAUTIOUS_GROWTH * reached[-_PATIENCE] and fitter.can_afford(problem):
        reached.append(max(lengths.sum(), reached[-1]))
        slack = np.sqrt(whole.lengths.sum() / lengths.sum())  # A short start matters less.
        limits = {"steps": _STEPS_A_ROUND, "gain": _GAIN_A_ROUND, "enough": slack * _CLOSE_ENOUGH}
        part = replace(problem, windows=whole.until(lengths))
        part, solution = fitter.descend(part, damping=damping, **limits)
        if training_error(part.simulate()) > (1 if fitter.own_starts else slack) * give_up:
            return None
        problem, damping = replace(part, windows=whole), min(solution.damping, 1.0)
        if (lengths >= whole.lengths).all():
            return problem
        ahead = replace(part, windows=whole.until((_GROWTH * lengths).astype(int) + 1)).simulate()
        cautious = (_CAUTIOUS_GROWTH * lengths).astype(int) + 1
        cautious = np.minimum(cautious, ahead.times_within(BLOWN_UP))
        grown = np.maximum(ahead.times_within(_ASTRAY), cautious)
        # A window that blows up just past its horizon is drawn back, to approach it afresh.
        stuck = (grown <= lengths) & (lengths < whole.lengths)
        lengths = np.where(stuck, (_DRAWN_BACK * grown).astype(int), grown).clip(min=2)
    return problem if lengths.sum() > _MOSTLY * whole.lengths.sum() else None
