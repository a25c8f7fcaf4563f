"""Changing how the sampled inputs drive the model: their interpolation, delays and substeps."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from lfno.dynamics.delays import Tap
from lfno.dynamics.interpolation import Interpolation
from lfno.identify.rigs.fitter import Fit, Fitter
from lfno.identify.rigs.jobs import each, refits
from lfno.identify.rigs.move import move

_STEPS = 6  # Such a change moves the weights little.
_GLANCE, _WITHIN_REACH = 2, 1.2  # After so few, a rule that is this far behind is given up.
_MOST_SUBSTEPS = 8
_MOST_TAPS = 9  # With more, only delays that the linear stage found are adjusted.
_PROBING = 0.04  # The same goes if looking for new ones would take this share of the budget.
_NOTICEABLE = 0.1  # Shorter steps are tried if they change the outputs by this share of the error.
_SHORT = 6  # Steps in a delay that other weights may be able to stand in for.
_SLIGHT = 0.02  # Of their spread. For slow outputs, such a step lasts until they move so far.
_FINEST_DELAY = 0.02  # Of a sample.


@move(rank=35)
def change_the_interpolation(fitter: Fitter, fit: Fit) -> Iterator[Fit]:
    """Try the other rules. Only a continuous record can afford the look-ahead of `sinc`."""
    if "interpolation" in fitter.given or not fit.model.sampling.taps:
        return
    if fit.stride > 1 and not fitter.own_starts:  # Such data is smooth, as a simulation's is.
        return
    rules: list[Interpolation] = ["hold", "cubic"]
    if fit.stride == 1:
        rules += ["linear", "sinc"] if fitter.own_starts else ["linear"]
    others = [rule for rule in rules if rule != fit.model.sampling.interpolation]
    samplings = [replace(fit.model.sampling, interpolation=rule) for rule in others]
    models = [replace(fit.model, sampling=sampling) for sampling in samplings]
    first = min(refits(fitter, fit, models, steps=_GLANCE), key=lambda x: x.evidence.training)
    if first.evidence.training < _WITHIN_REACH * fit.evidence.training:
        yield fitter.refit(first, first.model, steps=_STEPS - _GLANCE, damping=first.damping)


@move(rank=47)
def shift_a_delay(fitter: Fitter, fit: Fit) -> Iterator[Fit]:
    """Try a step to either side of each delay, and the bottom of the parabola through them."""
    taps = fit.model.sampling.taps
    if "delay" in fitter.given:
        return
    seconds = fitter.problem(fit.model, fit.starts, fit.stride).seconds_to_linearise()
    is_dear = 2 * _STEPS * len(taps) * seconds > _PROBING * fitter.effort.budget
    short = _SHORT * max(fit.stride, _samples_to_move(fitter))
    for tap in taps:
        if not tap.delay and (is_dear or len(taps) > _MOST_TAPS or not fitter.own_starts):
            continue
        # A tap may not cross another of the same input, since the weights follow their order.
        others = [x.delay for x in taps if x.input == tap.input]
        low = max([x + 1 for x in others if x < tap.delay], default=0.0)
        high = min([x - 1 for x in others if x > tap.delay], default=np.inf)
        if low == 0 and 0 < tap.delay <= short:
            yield _delayed(fitter, fit, tap, 0.0)
        delays = np.clip([tap.delay - fit.stride, tap.delay + fit.stride], low, high)
        tried = [float(x) for x in delays if x != tap.delay]
        if len(tried) == 1:
            tried.append((tap.delay + tried[0]) / 2)
        jobs = [partial(_delayed, fit=fit, tap=tap, delay=x) for x in tried]
        fits = dict(zip(tried, each(fitter, jobs), strict=True))
        lowest = _vertex({tap.delay: fit} | fits)
        if min(abs(lowest - x) for x in (tap.delay, *fits)) > _FINEST_DELAY:
            fits[lowest] = _delayed(fitter, fit, tap, lowest)
        if fits:
            yield min(fits.values(), key=lambda trial: trial.evidence.training)


@move(rank=50)
def shorten_the_step(fitter: Fitter, fit: Fit) -> Iterator[Fit]:
    """Split each step in two, where the nonlinearity is too quick for the sampling."""
    substeps = fit.model.sampling.substeps
    if fit.stride > 1 or substeps >= _MOST_SUBSTEPS or "max_step" in fitter.given:
        return
    finer = replace(fit.model, sampling=replace(fit.model.sampling, substeps=2 * substeps))
    problem = fitter.problem(fit.model, fit.starts, 1)
    windows = fitter.windows(finer.sampling, 1).until(problem.windows.lengths)
    change = (
        replace(problem, model=finer, windows=windows).simulate().misfit - problem.simulate().misfit
    )
    if np.sqrt(np.nanmean(change**2)) > _NOTICEABLE * fit.evidence.training:
        yield fitter.refit(fit, finer, steps=2 * _STEPS)


def _samples_to_move(fitter: Fitter) -> float:
    """Return the samples in which the outputs change by a small share of their spread."""
    outputs = [
        record.between(begin, end).trimmed().bridged() for record, begin, end in fitter.stretches
    ]
    changes = np.vstack([np.diff(x, axis=0) for x in outputs]).std(0).max(initial=0)
    return _SLIGHT / max(changes, np.finfo(float).eps)


def _delayed(fitter: Fitter, fit: Fit, tap: Tap, delay: float) -> Fit:
    delays = np.array(fit.model.sampling.delays)
    column = delays[:, tap.input]
    column[column == tap.delay] = delay
    model = replace(fit.model, sampling=fit.model.sampling.with_delays(delays))
    return fitter.refit(fit, model, steps=_STEPS)


def _vertex(fits: dict[float, Fit]) -> float:
    """Return the delay, within those tried, at which a parabola has the least squared error."""
    delays, squares = np.array(list(fits)), [fit.evidence.training**2 for fit in fits.values()]
    if len(delays) < 3 or not np.isfinite(squares).all():
        return float(delays[0])
    curvature, slope, _ = np.polyfit(delays - delays[0], squares, 2)
    shift = -slope / (2 * curvature) if curvature > 0 else 0.0
    return float(np.clip(delays[0] + shift, delays.min(), delays.max()))
