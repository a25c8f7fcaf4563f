"""The exact derivatives of a march's outputs by the model's weights and its start."""

from typing import NamedTuple

import numpy as np

from lfno.core.dispatch import kernel
from lfno.dynamics.state_space import SLOTS
from lfno.dynamics.step import (
    Derivatives,
    Stages,
    Stepper,
    add_scaled,
    advance,
    at,
    differentiate,
    dot,
    inlined,
    loop,
    multiply,
    new_derivatives,
    new_stages,
    set_scaled,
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


@kernel()
def sensitivities(
    model: Stepper,
    directions: Directions,
    drive: np.ndarray,
    states: np.ndarray,
    substeps: int,
    jacobian: np.ndarray,
) -> None:
    """Write one sample's (time, output, direction) Jacobian, with a time for every few steps."""
    size, count = states.shape[1], jacobian.shape[2]
    carried, results = np.zeros((count, size)), np.zeros((count, size + jacobian.shape[1]))
    for a in range(size):
        carried[count - size + a, a] = 1.0
    room = new_stages(model), new_derivatives(model), carried, results
    _sensitivities(model, directions, drive, states, substeps, jacobian, *room)


@loop
def _sensitivities(
    model: Stepper,
    directions: Directions,
    drive: np.ndarray,
    states: np.ndarray,
    substeps: int,
    jacobian: np.ndarray,
    stages: Stages,
    derivatives: Derivatives,
    carried: np.ndarray,
    results: np.ndarray,
) -> None:
    """`carried` holds the state's derivatives, and `results` the next state's and the outputs'."""
    size, poles = states.shape[1], len(directions.blocks)
    features, by_row = stages.features, derivatives.by_row
    for k in range((len(jacobian) - 1) * substeps + 1):
        advance(model, states[k], drive[k], stages)
        differentiate(model, stages, derivatives)
        multiply(carried, derivatives.by_state, results)
        for p in range(poles):
            first = directions.blocks[p, 0]
            for i in range(4):
                for a in range(directions.blocks[p, 1]):
                    change = _tableau_change(directions, p, i, a, stages)
                    add_scaled(results[p], change, derivatives.by_stage[i, first + a])
        for w in range(len(directions.entries)):
            row, column = directions.entries[w, 0], directions.entries[w, 1]
            scale, result = directions.scales[w], results[at(poles + w)]
            e0, e1 = scale * features[0, column], scale * features[1, column]
            e2, e3 = scale * features[2, column], scale * features[3, column]
            for r in range(len(result)):
                early = e0 * by_row[0, row, r] + e1 * by_row[1, row, r]
                result[r] += early + e2 * by_row[2, row, r] + e3 * by_row[3, row, r]
        for d in range(len(carried)):
            set_scaled(carried[d], 1.0, results[d])
        if k % substeps == 0:
            outputs = jacobian[at(k // substeps)]
            for o in range(len(outputs)):
                for d in range(len(results)):
                    outputs[o, d] = results[d, at(size + o)]


@inlined
def _tableau_change(directions: Directions, p: int, i: int, a: int, stages: Stages) -> float:
    """Return how parameter p moves state a of its block at stage i, all else being equal."""
    first, size = directions.blocks[p, 0], directions.blocks[p, 1]
    known = stages.known[at(SLOTS) * first :]
    return dot(directions.tangents[p, i, a], known, at(SLOTS) * size)


@kernel()
def modal_sensitivities(
    model: Stepper,
    directions: Directions,
    drive: np.ndarray,
    states: np.ndarray,
    substeps: int,
    jacobian: np.ndarray,
) -> None:
    """`sensitivities` for a model with no units, whose A has blocks of one or two states.

    Each direction then moves one block alone, which makes it as cheap for any number of states.
    """
    size, poles, weights = states.shape[1], len(directions.blocks), len(directions.entries)
    count = jacobian.shape[2]
    # A block of one state is taken as a pair whose second state has no effect.
    carried = np.zeros((2, count))
    transitions, readouts = np.zeros((2, 2, count)), np.zeros((2, len(model.readout), count))
    pushes = np.zeros((weights, 2, 4))
    for d in range(count):
        if d < poles:
            state = directions.blocks[d, 0]
        elif d < poles + weights:
            state = min(directions.entries[d - poles, 0], at(size - 1))
        else:
            state = at(d - poles - weights)
        first, end = model.spans[state, 0] // at(SLOTS), model.spans[state, 1] // at(SLOTS)
        if d < poles:
            first, end = state, state + directions.blocks[d, 1]
        for a in range(first, end):
            readouts[a - first, :, d] = model.readout[:, a]
            carried[a - first, d] = d >= poles + weights and a == state
            for b in range(first, end):
                transitions[a - first, b - first, d] = model.tableau[3, a, at(SLOTS) * b]
            if poles <= d < poles + weights and directions.entries[d - poles, 0] < size:
                slots = model.tableau[3, a, at(SLOTS) * state :][1:SLOTS]
                pushes[d - poles, a - first] = directions.scales[d - poles] * slots
    room = new_stages(model), carried, transitions, readouts, pushes
    _modal_sensitivities(model, directions, drive, states, substeps, jacobian, *room)


@loop
def _modal_sensitivities(
    model: Stepper,
    directions: Directions,
    drive: np.ndarray,
    states: np.ndarray,
    substeps: int,
    jacobian: np.ndarray,
    stages: Stages,
    carried: np.ndarray,
    transitions: np.ndarray,
    readouts: np.ndarray,
    pushes: np.ndarray,
) -> None:
    size, poles, features = at(states.shape[1]), len(directions.blocks), stages.features
    for k in range((len(jacobian) - 1) * substeps + 1):
        advance(model, states[k], drive[k], stages)
        outputs = jacobian[at(k // substeps)]
        for o in range(len(outputs) if k % substeps == 0 else 0):
            for d in range(outputs.shape[1]):
                first = readouts[0, o, d] * carried[0, d]
                outputs[o, d] = first + readouts[1, o, d] * carried[1, d]
        for d in range(carried.shape[1]):
            first, second = carried[0, d], carried[1, d]
            carried[0, d] = transitions[0, 0, d] * first + transitions[0, 1, d] * second
            carried[1, d] = transitions[1, 0, d] * first + transitions[1, 1, d] * second
        for p in range(poles):
            for a in range(directions.blocks[p, 1]):
                carried[a, p] += _tableau_change(directions, p, 3, a, stages)
        for w in range(len(pushes)):
            row, column = directions.entries[w, 0], directions.entries[w, 1]
            d = at(poles + w)
            if row < size:
                for i in range(4):
                    carried[0, d] += pushes[w, 0, i] * features[i, column]
                    carried[1, d] += pushes[w, 1, i] * features[i, column]
            elif k % substeps == 0:
                outputs[row - size, d] = directions.scales[w] * features[0, column]
