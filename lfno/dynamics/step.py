"""`StateSpace.advance` compiled, in float64: one step, and that step's derivatives.

A state holds floats, or lanes for several steps at once. The model always holds floats.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from lfno.core.arrays import zeros
from lfno.core.dispatch import kernel
from lfno.dynamics.element import Element
from lfno.dynamics.lanes import LANES, inlined, lanes, loop
from lfno.dynamics.state_space import SLOTS


class Stepper(NamedTuple):
    """A model and its step, as the kernels take them."""

    dynamics: np.ndarray
    hidden: np.ndarray
    readout: np.ndarray
    reach: np.ndarray
    functions: np.ndarray
    """Each unit's `Element.address`."""
    first_argument: np.ndarray
    """Each unit's first row of `hidden`, and then the number of rows."""
    tableau: np.ndarray
    """(stage, state, state × slot)"""
    spans: np.ndarray
    """For each state, the columns of the tableau that its block of A covers. A modal A has small
    blocks, so its step costs time in proportion to its size."""

    @classmethod
    def of(
        cls, weights: Sequence[np.ndarray], units: Sequence[Element], tableau: np.ndarray
    ) -> "Stepper":
        """Lay out (dynamics, hidden, readout, reach), the units, and an `etd_tableau`."""
        dynamics, hidden, readout, reach = (np.array(x, order="C") for x in weights)
        tableau = np.ascontiguousarray(tableau).reshape(4, len(dynamics), -1)
        return cls(
            dynamics, hidden, readout, reach, *_called(tuple(units)), tableau, _spans(tableau)
        )


@lru_cache(maxsize=64)  # A search lays out one set of units thousands of times.
def _called(units: tuple[Element, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return `Stepper.functions` and `Stepper.first_argument`."""
    addresses = np.array([unit.address for unit in units], np.uint64)
    return addresses, np.cumsum([0, *(unit.arguments for unit in units)]).astype(np.uint64)


@kernel()
def _spans(tableau: np.ndarray) -> np.ndarray:
    size = tableau.shape[1]
    spans = zeros((size, 2), np.uint64)
    first = end = 0
    for a in range(size):
        end = max(end, a + 1)
        for b in range(end, size):
            for source, target in ((a, b), (b, a)):
                # The transition alone can underflow.
                if tableau[3, target, SLOTS * source] or tableau[0, target, SLOTS * source + 1]:
                    end = b + 1
        if end == a + 1:
            for member in range(first, end):
                spans[member, 0], spans[member, 1] = SLOTS * first, SLOTS * end
            first = end
    return spans


class Stages(NamedTuple):
    """Room for one step."""

    features: np.ndarray
    """(stage, feature). A fifth row starts with the next state."""
    slopes: np.ndarray
    """(stage, argument)"""
    known: np.ndarray
    """(state × slot)"""


class Derivatives(NamedTuple):
    """Room for the derivatives of a step's results: the next state, and then the outputs."""

    by_state: np.ndarray
    """(state, result)"""
    by_row: np.ndarray
    """(stage, row, result), by the value of each row of dynamics, hidden and readout."""
    by_stage: np.ndarray
    """(stage, state, result), by what each row of the tableau gives."""
    by_known: np.ndarray
    by_unit: np.ndarray
    unit_effects: np.ndarray
    """The units' columns of `dynamics`, transposed."""
    state_effects: np.ndarray
    """The states' columns of `hidden`, transposed."""


@kernel()
def new_stages(model: Stepper, kind: Any) -> Stages:
    """Allocate what `advance` writes, for a state that holds `np.float64` or `lanes`."""
    size, width = model.dynamics.shape
    features = zeros((5, width), kind)
    for i in range(5):
        for j in range(width):
            features[i, j] = 1.0
    return Stages(features, zeros((4, len(model.hidden)), kind), zeros((SLOTS * size,), kind))


@kernel()
def new_derivatives(model: Stepper, kind: Any) -> Derivatives:
    """Allocate what `differentiate` writes, and fill in what never changes."""
    size, outputs, (arguments, reads) = len(model.dynamics), len(model.readout), model.hidden.shape
    results, units = size + outputs, len(model.functions)
    by_row = zeros((4, results + arguments, results), kind)
    by_stage = zeros((4, size, results), kind)
    for a in range(size):
        by_stage[3, a, a] = 1.0
    for o in range(outputs):
        by_row[0, size + arguments + o, size + o] = 1.0
    return Derivatives(
        zeros((size, results), kind),
        by_row,
        by_stage,
        zeros((SLOTS * size, results), kind),
        zeros((units, results), kind),
        _transposed(model.dynamics, reads, model.dynamics.shape[1] - reads),
        _transposed(model.hidden, 0, size),
    )


@kernel()
def _transposed(matrix: np.ndarray, first: int, count: int) -> np.ndarray:
    """Return some of a matrix's columns as rows."""
    rows = zeros((count, len(matrix)), np.float64)
    for j in range(count):
        for i in range(len(matrix)):
            rows[j, i] = matrix[i, first + j]
    return rows


@loop
def advance(model: Stepper, state: np.ndarray, drive: np.ndarray, stages: Stages) -> None:
    """Take a step from a state, with the (3, input) stage inputs."""
    features, known = stages.features, stages.known
    size, width = model.dynamics.shape
    for a in range(size):
        known[at(SLOTS * a)] = features[0, a] = state[a]
    for i in range(4):
        for c in range(drive.shape[1]):
            features[i, at(size + c)] = drive[(i + 1) // 2, c]
        _evaluate_units(model, features[i], stages.slopes[i])
        for a in range(size):
            total = 0.0
            for j in range(at(size), at(width)):
                total += model.dynamics[a, j] * features[i, j]
            known[at(SLOTS * a + i + 1)] = total
        for a in range(size):
            total = 0.0
            for first in range(model.spans[a, 0], model.spans[a, 1], at(SLOTS)):
                for slot in range(i + 2):
                    total += model.tableau[i, a, at(first + at(slot))] * known[first + at(slot)]
            features[i + 1, a] = total


@inlined
def _evaluate_units(model: Stepper, features: np.ndarray, slopes: np.ndarray) -> None:
    reads = model.hidden.shape[1]
    for row in range(len(slopes)):
        slopes[row] = dot(model.hidden[row], features, reads)
    for u in range(len(model.functions)):
        first, reach = model.first_argument[u], model.reach[u]
        _call(model.functions[u], slopes, first, features, at(reads + u), reach)


@loop
def differentiate(model: Stepper, stages: Stages, into: Derivatives) -> None:
    """Differentiate the step just taken, backwards through its stages."""
    size, (arguments, reads) = len(model.dynamics), model.hidden.shape
    by_state, by_row, by_stage, by_known, by_unit, unit_effects, state_effects = into
    for j in range(len(by_known)):
        for r in range(by_known.shape[1]):
            by_known[j, r] = 0.0
    for i in range(3, -1, -1):
        for a in range(size):
            for j in range(model.spans[a, 0], model.spans[a, 1]):
                if model.tableau[i, a, j] != 0.0:
                    add_scaled(by_known[j], model.tableau[i, a, j], by_stage[i, a])
        for a in range(size):
            set_scaled(by_row[i, a], 1.0, by_known[at(SLOTS * a + i + 1)])
        multiply(unit_effects, by_row[i, :size], by_unit)
        for u in range(len(by_unit)):
            for o in range(len(model.readout) if i == 0 else 0):
                by_unit[u, at(size + o)] += model.readout[o, at(reads + u)]
            for row in range(model.first_argument[u], model.first_argument[u + 1]):
                set_scaled(by_row[i, at(size) + row], stages.slopes[i, row], by_unit[u])
        by_argument = by_row[i, size : size + arguments]
        multiply(state_effects, by_argument, by_stage[i - 1] if i else by_state)
    for a in range(size):
        add_scaled(by_state[a], 1.0, by_known[at(SLOTS * a)])
        for o in range(len(model.readout)):
            by_state[a, at(size + o)] += model.readout[o, a]


@inlined
def multiply(left: np.ndarray, right: np.ndarray, product: np.ndarray) -> None:
    """Write a matrix product."""
    for i in range(len(left)):
        for j in range(right.shape[1]):
            total = 0.0
            for k in range(len(right)):
                total += left[i, k] * right[k, j]
            product[i, j] = total


@inlined
def dot(left: np.ndarray, right: np.ndarray, count: int) -> float:
    """Return the inner product of two vectors' first entries."""
    total = 0.0
    for j in range(count):
        total += left[j] * right[j]
    return total


@inlined
def add_scaled(row: np.ndarray, gain: float, values: np.ndarray) -> None:
    """row += gain × values."""
    for j in range(len(values)):
        row[j] += gain * values[j]


@inlined
def set_scaled(row: np.ndarray, gain: float, values: np.ndarray) -> None:
    """row = gain × values."""
    for j in range(len(row)):
        row[j] = gain * values[j]


@inlined
def at(index: int) -> int:
    """An unsigned index, which spares numba its check for a negative one."""
    return numba.uintp(index)


@intrinsic
def _call(
    _: Any, address: Any, slopes: Any, row: Any, features: Any, column: Any, reach: Any
) -> Any:
    """Call `Element.compiled` by its address, so that one compiled step serves every element."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def pointer(kind: Any, array: Any, index: Any) -> Any:
            place = builder.gep(context.make_array(kind)(context, builder, array).data, [index])
            return builder.bitcast(place, ir.DoubleType().as_pointer())

        count = context.get_constant(numba.intp, LANES if slopes.dtype == lanes else 1)
        given = [pointer(slopes, *values[1:3]), pointer(features, *values[3:5]), values[5], count]
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in given])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), given)

    return numba.void(address, slopes, row, features, column, reach), generate
