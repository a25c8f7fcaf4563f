"""`StateSpace.advance` repeated over time in float64, with its adjoint and its sensitivities.

A `model` is the tuple (dynamics, hidden, readout, kinds, reach, tableau), and `drive` holds the
stage inputs as (sample, step, 3, input). Threads take whole samples.
"""

import math

import numba
import numpy as np

from lfno.core.dispatch import kernel
from lfno.core.state_space import SQUARE, TANH

# These loops allocate nothing, and counting references to their views would double their cost.
_loop = kernel(_nrt=False)
_inlined = kernel(_nrt=False, forceinline=True)
_Array = np.ndarray
_Arrays = tuple[np.ndarray, ...]


@kernel(parallel=True)
def march(model: _Arrays, drive: _Array, lengths: _Array, states: _Array, outputs: _Array) -> None:
    """From `states[:, 0]`, fill in each sample's first `lengths` states and outputs."""
    for sample in numba.prange(len(drive)):
        _march_one(
            model, drive[sample], lengths[sample], states[sample], outputs[sample], _stages(model)
        )


@kernel(parallel=True)
def march_adjoint(model: _Arrays, drive: _Array, states: _Array, gradient: _Array) -> None:
    """Add to each state's `gradient` what reaches it from the later states."""
    for sample in numba.prange(len(drive)):
        _adjoint_one(
            model,
            drive[sample],
            states[sample],
            gradient[sample],
            _stages(model),
            _derivatives(model),
        )


@kernel(parallel=True)
def march_sensitivities(
    model: _Arrays,
    drive: _Array,
    states: _Array,
    initial: _Array,
    weights: _Array,
    rows: _Array,
    jacobian: _Array,
) -> None:
    """Write the weighted ∂y/∂(dynamics, hidden, start, readout) of each sample's steps.

    Sample s takes `jacobian[rows[s] : rows[s + 1]]`, which is (step, output, parameter). A change
    in A is integrated like one in N, which is exact to the order of the scheme.
    """
    for s in numba.prange(len(drive)):
        sample = drive[s], states[s], initial[s], weights[s]
        carried = np.zeros((2, len(model[0]), jacobian.shape[2] - model[2].size))
        block = jacobian[rows[s] : rows[s + 1]]
        _sensitivities_one(model, sample, block, carried, _stages(model), _derivatives(model))


@_loop
def _march_one(
    model: _Arrays, drive: _Array, length: int, states: _Array, outputs: _Array, stages: _Arrays
) -> None:
    readout, features = model[2], stages[0]
    for k in range(length):
        _advance(model, drive, states, k, stages)
        for o in range(len(readout)):
            total = 0.0
            for j in range(readout.shape[1]):
                total += readout[o, j] * features[0, j]
            outputs[k, o] = total
        if k + 1 < length:
            for a in range(states.shape[1]):
                states[k + 1, a] = features[4, a]


@_loop
def _adjoint_one(
    model: _Arrays,
    drive: _Array,
    states: _Array,
    gradient: _Array,
    stages: _Arrays,
    derivatives: _Arrays,
) -> None:
    size = states.shape[1]
    for k in range(len(states) - 2, -1, -1):
        _advance(model, drive, states, k, stages)
        _linearise(model, stages[1], derivatives)
        for a in range(size):
            for b in range(size):
                gradient[k, b] += gradient[k + 1, a] * derivatives[0][a, b]


@_loop
def _sensitivities_one(
    model: _Arrays,
    sample: _Arrays,
    jacobian: _Array,
    carried: _Array,
    stages: _Arrays,
    derivatives: _Arrays,
) -> None:
    drive, states, initial, weights = sample
    dynamics, hidden, readout = model[:3]
    (size, width), (units, reads) = dynamics.shape, hidden.shape
    features, slopes, _ = stages
    by_known, by_unit, _ = derivatives
    at_hidden, at_start = dynamics.size, dynamics.size + hidden.size
    at_readout = at_start + size * len(initial)
    now, after = carried[0], carried[1]
    for a in range(size):
        for j in range(len(initial)):
            now[a, at_start + a * len(initial) + j] = initial[j]
    for k in range(len(jacobian)):
        _advance(model, drive, states, k, stages)
        for o in range(len(readout)):
            row = jacobian[k, o]
            for j in range(len(row)):
                row[j] = 0.0
            for a in range(size):
                total = readout[o, a]
                for u in range(units):
                    total += readout[o, reads + u] * slopes[0, u] * hidden[u, a]
                _add_scaled(row, weights[k] * total, now[a])
            for u in range(units):
                gain = weights[k] * readout[o, reads + u] * slopes[0, u]
                for j in range(reads):
                    row[_at(at_hidden + u * reads + j)] += gain * features[0, j]
            for j in range(width):
                row[_at(at_readout + o * width + j)] = weights[k] * features[0, j]
        _linearise(model, slopes, derivatives)
        for a in range(size):
            row = after[a]
            for j in range(at_readout):
                row[j] = 0.0
            for b in range(size):
                _add_scaled(row, by_known[a, b], now[b])
                gains = (
                    by_known[a, size + b],
                    by_known[a, 2 * size + b],
                    by_known[a, 3 * size + b],
                    by_known[a, 4 * size + b],
                )
                _add_stages(row, b * width, width, gains, features)
            for u in range(units):
                gains = by_unit[0, a, u], by_unit[1, a, u], by_unit[2, a, u], by_unit[3, a, u]
                _add_stages(row, at_hidden + u * reads, reads, gains, features)
        now, after = after, now


@kernel()
def _stages(model: _Arrays) -> tuple[_Array, _Array, _Array]:
    """Room for each stage's features and slopes, and for (z, N₁, ..., N₄)."""
    size, width = model[0].shape
    return np.ones((5, width)), np.zeros((4, len(model[1]))), np.zeros(5 * size)


@_inlined
def _advance(model: _Arrays, drive: _Array, states: _Array, k: int, stages: _Arrays) -> None:
    """Take step k. The next state starts the fifth row of the features."""
    dynamics, hidden, _, kinds, reach, tableau = model
    features, slopes, known = stages
    (size, width), (units, reads) = dynamics.shape, hidden.shape
    for a in range(size):
        known[a] = features[0, a] = states[_at(k), a]
    for i in range(4):
        for c in range(drive.shape[2]):
            features[i, _at(size + c)] = drive[_at(k), (i + 1) // 2, c]
        for u in range(units):
            x = 0.0
            for j in range(reads):
                x += hidden[u, j] * features[i, j]
            features[i, _at(reads + u)], slopes[i, u] = _unit(kinds[u], x, reach[u])
        for a in range(size):
            total = 0.0
            for j in range(_at(size), _at(width)):
                total += dynamics[a, j] * features[i, j]
            known[_at((i + 1) * size + a)] = total
        for a in range(size):
            total = 0.0
            for j in range((i + 2) * size):
                total += tableau[i, a, j] * known[j]
            features[i + 1, a] = total


@_inlined
def _unit(kind: int, x: float, reach: float) -> tuple[float, float]:
    """Return a unit's value and slope."""
    if kind == TANH:
        value = 1 - 2 / (math.exp(2 * x) + 1)
        return value, 1 - value * value
    near = min(max(x, -reach), reach)
    if kind == SQUARE:
        return near * (2 * x - near), 2 * near
    return near * near * (3 * x - 2 * near), 3 * near * near


@kernel()
def _derivatives(model: _Arrays) -> tuple[_Array, _Array, _Array]:
    """Room for the next state's derivatives by (z, N₁, ..., N₄), by the units, and by a stage."""
    size = len(model[0])
    return np.zeros((size, 5 * size)), np.zeros((4, size, len(model[1]))), np.zeros(size)


@_inlined
def _linearise(model: _Arrays, slopes: _Array, derivatives: _Arrays) -> None:
    """Differentiate the step just taken, backwards through its stages."""
    dynamics, hidden, tableau = model[0], model[1], model[5]
    by_known, by_unit, by_stage = derivatives
    size, (units, reads) = len(dynamics), hidden.shape
    for a in range(size):
        for j in range(5 * size):
            by_known[a, j] = tableau[3, a, j]
        for i in range(3, -1, -1):
            for b in range(size):
                by_stage[b] = 0.0
            for u in range(units):
                total = 0.0
                for b in range(size):
                    total += by_known[a, _at((i + 1) * size + b)] * dynamics[b, _at(reads + u)]
                total = by_unit[_at(i), a, u] = total * slopes[_at(i), u]
                for b in range(size):
                    by_stage[b] += total * hidden[u, b]
            for b in range(size):
                if i == 0:
                    by_known[a, b] += by_stage[b]
                else:
                    for j in range((i + 1) * size):
                        by_known[a, j] += by_stage[b] * tableau[_at(i - 1), b, j]


@_inlined
def _add_scaled(row: _Array, gain: float, values: _Array) -> None:
    for j in range(len(values)):
        row[j] += gain * values[j]


@_inlined
def _add_stages(
    row: _Array, start: int, count: int, gains: tuple[float, ...], features: _Array
) -> None:
    a, b, c, d = gains
    for j in range(count):
        row[_at(start + j)] += (
            a * features[0, j] + b * features[1, j] + c * features[2, j] + d * features[3, j]
        )


@_inlined
def _at(index: int) -> int:
    """An unsigned index, which spares numba its check for a negative one."""
    return numba.uintp(index)
