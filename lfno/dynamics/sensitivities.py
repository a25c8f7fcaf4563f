"""The exact derivatives of a march's outputs by the model's weights and its start.

The states are known, so `LANES` steps are differentiated at once, a time in each lane. Only the
carrying of derivatives from step to step is serial, and it has a direction in each lane.
"""

from typing import NamedTuple

import numpy as np

from lfno.core.arrays import reshaped, zeros
from lfno.core.dispatch import kernel
from lfno.dynamics.lanes import LANES, as_floats, as_lanes, inlined, lanes, loop, transpose
from lfno.dynamics.marching import Lockstep, advance_rows, new_lockstep
from lfno.dynamics.state_space import SLOTS
from lfno.dynamics.step import (
    Derivatives,
    Stages,
    Stepper,
    at,
    differentiate,
    dot,
    new_derivatives,
)


class Directions(NamedTuple):
    """What to differentiate by: parameters of A, then single weights, then the starting state."""

    tangents: np.ndarray
    """(parameter, stage, state, state × slot): the change of the tableau, within one block of A."""
    blocks: np.ndarray
    """(parameter, 2): that block's first state, and its size."""
    entries: np.ndarray
    """(weight, 2): a row of dynamics, hidden and readout stacked, and a column."""
    scales: np.ndarray
    """(weight,): how far a unit change in the weight moves its entry."""


class _Carry(NamedTuple):
    """The state's derivatives, for the directions in groups of `LANES`."""

    states: np.ndarray
    """(group, state)"""
    moved: np.ndarray
    """(group, 2): the first state that a group can move, and the end of them."""
    rows: np.ndarray
    """Room for the results that one group moves: those states, and then the outputs."""
    results: np.ndarray
    """(result, 1 + time): room for one group's states, and then its results at each time."""


def sensitivities(
    model: Stepper,
    directions: Directions,
    drive: np.ndarray,
    states: np.ndarray,
    substeps: int,
    gains: np.ndarray,
) -> np.ndarray:
    """Return one sample's (time, output, direction) Jacobian, times the (time, output) `gains`.

    There is a time for every few steps.
    """
    count = len(directions.blocks) + len(directions.entries) + states.shape[1]
    padded = np.empty((*gains.shape, -(-count // LANES), LANES))
    _write_jacobian(model, directions, drive, states, substeps, gains, padded)
    return padded.reshape(*gains.shape, -1)[..., :count]


@kernel()
def _write_jacobian(
    model: Stepper,
    directions: Directions,
    drive: np.ndarray,
    states: np.ndarray,
    substeps: int,
    gains: np.ndarray,
    jacobian: np.ndarray,
) -> None:
    size, groups = states.shape[1], jacobian.shape[2]
    first_start = len(directions.blocks) + len(directions.entries)
    carried = zeros((groups, size, LANES), np.float64)
    for a in range(size):
        carried[(first_start + a) // LANES, a, (first_start + a) % LANES] = 1.0
    results = zeros((size + len(model.readout), 1 + LANES), lanes)
    moved, rows = _moved_states(model, directions, groups), zeros((len(results),), np.uint64)
    carry = _Carry(as_lanes(carried), moved, rows, results)
    room = new_lockstep(model, drive.shape[2]), new_derivatives(model, lanes), carry
    flat = reshaped(drive, (len(drive), 3 * drive.shape[2]))
    _sensitivities(model, directions, flat, states, substeps, gains, as_lanes(jacobian), *room)


@loop
def _widen_range(model: Stepper, state: int, moved: np.ndarray) -> None:
    """With no units, a direction moves its own block of A alone, whatever the number of states."""
    first, end = model.spans[state, 0] // at(SLOTS), model.spans[state, 1] // at(SLOTS)
    if len(model.functions):
        first, end = at(0), at(len(model.spans))
    is_empty = moved[0] == moved[1]
    moved[0], moved[1] = first if is_empty else min(moved[0], first), max(moved[1], end)


@kernel()
def _moved_states(model: Stepper, directions: Directions, groups: int) -> np.ndarray:
    size, poles, weights = len(model.spans), len(directions.blocks), len(directions.entries)
    moved = zeros((groups, 2), np.uint64)
    for p in range(poles):
        first, count = directions.blocks[p, 0], directions.blocks[p, 1]
        for state in (first, first + count - at(1)):
            _widen_range(model, state, moved[p // LANES])
    for w in range(weights):
        row = directions.entries[w, 0]
        if row < size + len(model.hidden):
            _widen_range(model, min(row, at(size - 1)), moved[(poles + w) // LANES])
    for a in range(size):
        _widen_range(model, at(a), moved[(poles + weights + a) // LANES])
    return moved


@loop
def _sensitivities(
    model: Stepper,
    directions: Directions,
    drive: np.ndarray,
    states: np.ndarray,
    substeps: int,
    gains: np.ndarray,
    jacobian: np.ndarray,
    room: Lockstep,
    derivatives: Derivatives,
    carry: _Carry,
) -> None:
    size, steps, results = at(states.shape[1]), (len(jacobian) - 1) * substeps + 1, carry.results
    outputs = at(gains.shape[1])
    for first in range(0, steps, LANES):
        count, sampled = min(LANES, steps - first), -first % substeps
        first_time = at((first + sampled) // substeps)
        advance_rows(model, states, drive, first, 1, count, room)
        if first == 0 or len(model.functions):  # A linear model's derivatives never change.
            differentiate(model, room.stages, derivatives)
        for group in range(len(carry.states)):
            low, high = carry.moved[group, 0], carry.moved[group, 1]
            rows = carry.rows[: high - low + outputs]
            for j in range(at(len(rows))):
                rows[j] = low + j if low + j < high else size + low + j - high
            for direction in range(LANES * group, LANES * (group + 1)):
                _push(directions, direction, room.stages, derivatives, rows, results)
            for j in range(len(rows)):
                transpose(results[rows[j], 1:])
            for a in range(low, high):
                results[a, 0] = carry.states[group, a]
            _carry(as_floats(derivatives.by_state), low, high, rows, results)
            for a in range(low, high):
                carry.states[group, a] = results[a, LANES]
            time, k = first_time, sampled
            while k < count:
                for o in range(outputs):
                    jacobian[time, o, group] = gains[time, o] * results[size + o, at(1 + k)]
                time, k = time + at(1), k + substeps


@inlined
def _push(
    directions: Directions,
    direction: int,
    stages: Stages,
    derivatives: Derivatives,
    rows: np.ndarray,
    results: np.ndarray,
) -> None:
    """Write how a direction moves some results, from states that it has not moved."""
    place, weight = at(1 + direction % LANES), direction - len(directions.blocks)
    if 0 <= weight < len(directions.entries):
        row, column = directions.entries[at(weight), 0], directions.entries[at(weight), 1]
        scale, features, by_row = directions.scales[at(weight)], stages.features, derivatives.by_row
        e0, e1 = scale * features[0, column], scale * features[1, column]
        e2, e3 = scale * features[2, column], scale * features[3, column]
        for j in range(len(rows)):
            r = rows[j]
            early = e0 * by_row[0, row, r] + e1 * by_row[1, row, r]
            results[r, place] = early + e2 * by_row[2, row, r] + e3 * by_row[3, row, r]
        return
    for j in range(len(rows)):
        results[rows[j], place] = 0.0
    if weight < 0:
        first, size = directions.blocks[direction, 0], directions.blocks[direction, 1]
        known = stages.known[at(SLOTS) * first :]
        for a in range(size):
            last = dot(directions.tangents[direction, 3, a], known, at(SLOTS) * size)
            results[first + a, place] += last
        # The earlier stages reach the results through the units alone.
        for i in range(3 if stages.slopes.size else 0):
            for a in range(size):
                change = dot(directions.tangents[direction, i, a], known, at(SLOTS) * size)
                for r in range(len(results)):
                    results[r, place] += change * derivatives.by_stage[i, first + a, r]


@inlined
def _carry(
    by_state: np.ndarray, low: int, high: int, rows: np.ndarray, results: np.ndarray
) -> None:
    """Add to each time's results what the states of the time before hand on."""
    last = len(rows) - 1
    for k in range(at(LANES)):
        after = k + at(1)
        for j in range(0, len(rows), 4):  # Four sums at once keep the CPU's multipliers busy.
            r0, r1 = rows[at(j)], rows[at(min(j + 1, last))]
            r2, r3 = rows[at(min(j + 2, last))], rows[at(min(j + 3, last))]
            s0, s1 = results[r0, after], results[r1, after]
            s2, s3 = results[r2, after], results[r3, after]
            for a in range(low, high):
                state = results[a, k]
                s0, s1 = s0 + by_state[a, r0, k] * state, s1 + by_state[a, r1, k] * state
                s2, s3 = s2 + by_state[a, r2, k] * state, s3 + by_state[a, r3, k] * state
            results[r0, after], results[r1, after] = s0, s1
            results[r2, after], results[r3, after] = s2, s3
