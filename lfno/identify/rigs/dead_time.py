"""First guesses at the dead time from each input to each output."""

from collections.abc import Sequence

import numpy as np
import scipy.linalg
import scipy.special

from lfno.identify.effort import Effort
from lfno.identify.evidence import FALSE_ALARMS
from lfno.identify.rigs.modes import Series
from lfno.identify.rigs.vector_fitting import VectorFit

_LONGEST, _MOST_COLUMNS, _ROWS_A_COLUMN = 400, 800, 5  # Bounds on the regression's input lags.
_OWN_LAGS = 20
_SLIGHT = 0.02  # Early lags that explain less than this share of the residual are no response.
_SHORTEST = 2  # A shorter delay is left to the descent.
_ALIKE = 1.1  # Delays of one input that are within this factor, and that many samples, are one.
_MOST_PAIRS = 25  # With more, each input gets one delay: a little before its earliest response.
_SHARE = 0.1  # Of the budget, for choosing among delays.
_SOONER = 8  # A response may begin so many samples before it shows.
_ORDERS = 2, 4, 8  # Of the models that choose among those delays.


def dead_times(series: Sequence[Series], effort: Effort) -> np.ndarray:
    """Return whole (output, input) delays.

    A long autoregression shows when each response has surely begun. Models of low order then
    choose among the delays just before.
    """
    outputs, inputs = series[0].outputs.shape[1], series[0].inputs.shape[1]
    lengths = [len(x.outputs) for x in series]
    columns = min(_MOST_COLUMNS, sum(lengths) // _ROWS_A_COLUMN)
    lags = min(_LONGEST, columns // max(inputs, 1), max(lengths) // 4)
    delays = np.zeros((outputs, inputs), int)
    if lags < 2 * _SHORTEST or not inputs:
        return delays
    onsets = _onsets(series, lags, effort)
    if onsets.size > _MOST_PAIRS:
        earliest = onsets.min(0)
        return delays + np.where((earliest > _SOONER) & (earliest < lags), earliest - _SHORTEST, 0)
    allowed = effort.left * (1 - _SHARE)
    for output, own in enumerate(onsets):
        delays[output] = np.where((own >= _SHORTEST) & (own < lags), own, 0)
        for index in np.flatnonzero(delays[output]).tolist():
            if effort.left > allowed:
                delays[output, index] = _likeliest(series, output, delays[output], index, effort)
    for index, column in enumerate(delays.T):
        heard = onsets[:, index] < lags
        column[~heard] = column[heard].min() if heard.any() else 0
        for delay in np.unique(column):  # A later response can be had from an earlier tap.
            if delay in column:
                column[(column > delay) & (column <= _ALIKE * delay + _SHORTEST)] = delay
    return delays


def shifted(series: Series, inputs: Sequence[int], delays: Sequence[int], skip: int = 0) -> Series:
    """Return some inputs at whole delays, from where all are known, and no sooner than `skip`."""
    length = len(series.outputs)
    first = min(max([skip, *delays]), length // 2)
    times = np.arange(first, length)[:, None] - np.array(delays, int)
    return Series(series.inputs[times.clip(min=0), np.array(inputs, int)], series.outputs[first:])


def _onsets(series: Sequence[Series], lags: int, effort: Effort) -> np.ndarray:
    """Return, for each pair, how many of the input's first lags the output can do without."""
    outputs, inputs = series[0].outputs.shape[1], series[0].inputs.shape[1]
    own = min(_OWN_LAGS, lags - 1, _MOST_COLUMNS // outputs)
    gram, count = np.zeros(()), 0
    for u, y in series:
        if len(y) > lags:
            u_lags = np.lib.stride_tricks.sliding_window_view(u, lags, axis=0)[..., ::-1]
            y_lags = np.lib.stride_tricks.sliding_window_view(y[lags - 1 - own :], own + 1, axis=0)
            parts = u_lags.reshape(len(u_lags), -1), y_lags.reshape(len(u_lags), -1)
            rows = np.column_stack([*parts, np.ones(len(u_lags))])
            gram, count = gram + rows.T @ rows, count + len(rows)
    effort.charge(count * len(gram) * (2e-9 + 3e-11 * len(gram)))
    gram += 1e-10 * np.trace(gram) / len(gram) * np.eye(len(gram))
    onsets, freedoms = np.zeros((outputs, inputs), int), np.arange(1, lags + 1)
    for output in range(outputs):
        present = inputs * lags + (output + 1) * (own + 1) - 1
        used = np.r_[: inputs * lags, present - own : present, -1]
        factor = np.linalg.cholesky(gram[np.ix_(used, used)])
        root = scipy.linalg.solve_triangular(factor, np.eye(len(used)), lower=True)
        coefficients = root.T @ (root @ gram[used, present])
        left = max(gram[present, present] - coefficients @ gram[used, present], 0)
        chance = scipy.special.chdtri(freedoms, FALSE_ALARMS / 10) / (count - len(used))
        for index in range(inputs):
            part = slice(index * lags, (index + 1) * lags)
            # Wald's test that the first lags are all zero, for every number of them at once.
            upper = np.asarray(np.linalg.qr(root[:, part], "r"))
            scores = np.linalg.solve(upper.T, coefficients[part])
            needed = np.cumsum(scores**2) > left * (chance + _SLIGHT)
            onsets[output, index] = needed.argmax() if needed.any() else lags
        effort.charge(2e-10 * len(used) ** 3)
    return onsets


def _likeliest(
    series: Sequence[Series], output: int, delays: np.ndarray, index: int, effort: Effort
) -> int:
    """Choose one input's delay, up to its present one, by Schwarz's rule over a few orders."""
    costs, poles = {}, dict.fromkeys(_ORDERS, np.zeros(0, complex))
    for delay in range(delays[index], max(delays[index] - _SOONER, 0) - 1, -1):
        trial = [*delays[:index], delay, *delays[index + 1 :]]
        moved = [shifted(x, range(len(delays)), trial, skip=delays.max()) for x in series]
        fit = VectorFit.of([Series(u, y[:, [output]]) for u, y in moved], effort)
        count, each = sum(len(x.points) for x in fit.spectra), []
        for order in _ORDERS:
            poles[order] = fit.grown(poles[order], order)
            penalty = order * (len(delays) + 1) * max(np.log(count) / count, _SLIGHT / 2)
            each.append(np.log(fit.error(poles[order])) + penalty)
        costs[delay] = min(each)
        if len(costs) > 3 and min(list(costs.values())[-3:]) > min(costs.values()) - _SLIGHT / 2:
            break
    return max(delay for delay, cost in costs.items() if cost <= min(costs.values()) + _SLIGHT / 2)
