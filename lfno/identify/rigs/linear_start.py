"""The linear models that a search starts from: two methods, at ever higher orders."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from lfno.dynamics.interpolation import Interpolation
from lfno.identify.evidence import is_better
from lfno.identify.rigs.bandwidth import series_of
from lfno.identify.rigs.dead_time import dead_times, shifted
from lfno.identify.rigs.fitter import Fit, Fitter
from lfno.identify.rigs.jobs import each
from lfno.identify.rigs.model import Model, Sampling
from lfno.identify.rigs.modes import Modes, Series, model_of
from lfno.identify.rigs.subspace import Subspace
from lfno.identify.rigs.vector_fitting import VectorFit
from lfno.identify.search import best_of

log = logging.getLogger(__name__)

ORDERS = 1, 2, 3, 4, 6, 8, 10, 12, 16, 20, 24, 28, 34, 40, 50, 64, 80, 100, 128
_PATIENCE = 4  # Orders in a row that may gain nothing. One mode among many is worth little.
# Two are enough if they add this many states, or if only noise is left.
_SURER_PATIENCE, _IDLE_STATES = 2, 12
_STEPS = 12  # Of descent, for each start.
_SHORT = 6  # Steps in a delay that a few poles could imitate.
_BEHIND = 1.05  # A delay is given up once it has done this much worse than none, order for order.
_MOST_FEEDTHROUGH = 100  # Weights. More would cost the most of all, so a move adds them if need be.
_MOST_SERIES = 12  # Each has a transient of its own to fit.
_WIDEST_FIT = 600  # Columns in a vector fit, beyond which the subspace method works alone.
_VALUES_A_WEIGHT = 4  # No order is tried that would leave fewer.
_SHORTEST_HORIZON, _HORIZON_A_STATE = 12, 3  # Of the subspace method.


def linear_start(fitter: Fitter, stride: int, work: float) -> list[Fit]:
    """Return a linear model of each order, the best first, with any dead times that pay."""
    stretches = sorted(fitter.stretches, key=lambda x: x.begin - x.end)[:_MOST_SERIES]
    series = series_of(stretches, stride)
    outputs, inputs = series[0].outputs.shape[1], series[0].inputs.shape[1]
    choices = [np.zeros((outputs, inputs))]
    if "delay" in fitter.given:
        choices = [np.asarray(fitter.given["delay"])]
    elif (guessed := stride * dead_times(series, fitter.effort)).any():
        choices.append(guessed)
    rule = fitter.given.get("interpolation") or ("cubic" if stride > 1 else _rule_for(series))
    substeps = fitter.given.get("substeps", 1)
    ladders: list[list[Fit]] = []
    for delays in choices:
        sampling = Sampling(rule, (), substeps).with_delays(delays)
        limit = fitter.effort.spent + work / len(choices)
        ladders.append(
            _climb(fitter, series, sampling, stride, limit, ladders[0] if ladders else [])
        )
    best = best_of(ladder[0] for ladder in ladders)
    # A few samples of delay can stand in for states that only a nonlinear fit will show.
    is_short = best.model.sampling.dead_steps <= _SHORT * stride
    if is_short and ladders[0][0].evidence.training < _BEHIND * best.evidence.training:
        return ladders[0]
    return next(ladder for ladder in ladders if ladder[0] is best)


def _rule_for(series: Sequence[Series]) -> Interpolation:
    """An input that jumps, so that its differences grow with their order, was held."""
    inputs = series[0].inputs
    rough = np.abs(np.diff(inputs, 3, axis=0)).sum(0) > np.abs(np.diff(inputs, axis=0)).sum(0) * 2
    return "hold" if rough.any() else "cubic"


def _climb(
    fitter: Fitter,
    series: Sequence[Series],
    sampling: Sampling,
    stride: int,
    limit: float,
    rivals: list[Fit],
) -> list[Fit]:
    """Raise the order until that stops paying, or the work spent reaches a limit.

    The `rivals` are the models of each order that have no delay.
    """
    taps = sampling.taps
    lags = [round(tap.delay / stride) for tap in taps]
    series = [shifted(x, [tap.input for tap in taps], lags) for x in series]
    values = sum(x.outputs.size for x in series)
    channels = len(taps) + series[0].outputs.shape[1]
    orders = [n for n in ORDERS if n == 1 or _VALUES_A_WEIGHT * n * channels <= values]
    if "states" in fitter.given:
        orders = [fitter.given["states"]]
    elif rivals and fitter.leaves_noise(rivals[0]):  # A delay can then win only by saving states.
        orders = [order for order in orders if order <= rivals[0].model.size]
    fits: list[Fit] = []
    best, failures = None, 0
    for starts in _starts(series, orders, fitter):
        initial = len(fitter.stretches[0].record.initial)
        models = [model_of(modes, stride, sampling, initial) for modes in starts]
        fits += each(fitter, [partial(_fitted, model=model, stride=stride) for model in models])
        for fit in fits[-len(models) :]:
            log.debug("%6.1f %s: %s", fitter.effort.spent, fit, fit.evidence)
        before, best = best, best_of(fits)
        gained = before is None or (
            best is not before and is_better(best.evidence, before.evidence)
        )
        size = models[0].size
        alike = [x.evidence.training for x in rivals if x.model.size <= size]
        behind = best.evidence.training > _BEHIND * min(alike, default=np.inf)
        failures = 0 if gained and not behind else failures + 1
        spent = fitter.effort.spent > limit or fitter.effort.out_of_time
        is_surer = size - best.model.size >= _IDLE_STATES or fitter.leaves_noise(best)
        idle = failures >= (_SURER_PATIENCE if is_surer else _PATIENCE)
        if idle or spent or best.evidence.validation <= fitter.tolerance:
            break
    assert best is not None
    others = sorted({fit.model.size for fit in fits} - {best.model.size})
    return [best, *(best_of(fit for fit in fits if fit.model.size == size) for size in others)]


def _starts(series: Sequence[Series], orders: list[int], fitter: Fitter) -> Iterator[list[Modes]]:
    """Yield each order's models."""
    inputs, outputs = series[0].inputs.shape[1], series[0].outputs.shape[1]
    longest = Subspace.longest_horizon(series)
    subspaces: dict[int, Subspace] = {}
    vector_fit, poles = VectorFit.of(series, fitter.effort), np.zeros(0, complex)
    for order in orders:
        # A long horizon sees slow and close modes, but asks more of the data.
        horizon = _SHORTEST_HORIZON
        while horizon < _HORIZON_A_STATE * order / outputs:
            horizon *= 2
        horizon = min(horizon, longest)
        if horizon not in subspaces:
            subspaces[horizon] = Subspace(series, horizon, fitter.effort)
        starts = []
        if order <= subspaces[horizon].highest_order:
            starts.append(subspaces[horizon].modes(order))
        if not starts or (inputs and order * (1 + inputs + outputs) <= _WIDEST_FIT):
            poles = vector_fit.grown(poles, order)
            starts.append(vector_fit.modes(poles))
        yield starts


def _fitted(fitter: Fitter, model: Model, stride: int) -> Fit:
    """Solve for all that the outputs are linear in, and then descend on everything."""
    feedthrough = len(model.readout) * len(model.sampling.taps)
    if not fitter.given.get("general", feedthrough <= _MOST_FEEDTHROUGH):
        model = model.in_form(general=False)
    problem = fitter.problem(model, None, stride)
    if fitter.can_afford(problem):
        free = problem.free & (np.arange(len(problem.free.T)) >= model.size)
        problem = fitter.descend(replace(problem, blocks=(), free=free), steps=1)[0]
    return fitter.fit(problem.model, problem.starts, stride, steps=_STEPS)
