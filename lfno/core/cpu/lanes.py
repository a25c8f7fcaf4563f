"""A SIMD value of 16 float32 lanes for numba, and two small matrix products built on it.

Lanes add, subtract and multiply like floats and stay in registers, which the auto-vectoriser
cannot arrange for recurrences or blocked products. LLVM maps them to any CPU's vector unit.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from lfno.core.dispatch import kernel

LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _LanesType(types.Type):
    pass


_lanes = _LanesType("Lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, arguments[0])
    pointer = cgutils.get_item_pointer(context, builder, kind, array, arguments[1:3])
    return builder.bitcast(pointer, _VECTOR.as_pointer())


@intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Read matrix[row, column : column + LANES] of a C-ordered matrix, unchecked."""

    def generate(*site: Any) -> Any:
        return site[1].load(_address(*site), align=4, typ=_VECTOR)

    return _lanes(matrix, types.intp, types.intp), generate


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    """Write matrix[row, column : column + LANES] of a C-ordered matrix, unchecked."""

    def generate(*site: Any) -> None:
        site[1].store(site[3][3], _address(*site), align=4)

    return types.none(matrix, types.intp, types.intp, _lanes), generate


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """Copy a number into every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR(ir.Undefined), arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    return _lanes(types.float32), generate


def _define(symbols: tuple[Any, ...], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments, flags=("contract",))

        return _lanes(_lanes, _lanes), generate

    def choose(left: Any, right: Any) -> Any:
        def implementation(left: Any, right: Any) -> Any:
            return apply(left, right)

        return implementation if left == right == _lanes else None

    for symbol in symbols:
        overload(symbol)(choose)


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub, operator.isub), "fsub")
_define((operator.mul,), "fmul")


@kernel(forceinline=True)
def accumulate(matrix: np.ndarray, row: int, column: int, value: Any) -> None:
    """Add lanes to matrix[row, column : column + LANES]."""
    store(matrix, row, column, load(matrix, row, column) + value)


@kernel()
def add_product(out: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """out += left @ right, where the columns fill whole lanes."""
    rows, inner = left.shape
    for j in range(0, out.shape[1], LANES):
        for block in range(rows // 4):
            i = 4 * block
            a, b, c, d = (
                load(out, i, j),
                load(out, i + 1, j),
                load(out, i + 2, j),
                load(out, i + 3, j),
            )
            for k in range(inner):
                x = load(right, k, j)
                a += splat(left[i, k]) * x
                b += splat(left[i + 1, k]) * x
                c += splat(left[i + 2, k]) * x
                d += splat(left[i + 3, k]) * x
            store(out, i, j, a)
            store(out, i + 1, j, b)
            store(out, i + 2, j, c)
            store(out, i + 3, j, d)
        for i in range(rows - rows % 4, rows):
            a = load(out, i, j)
            for k in range(inner):
                a += splat(left[i, k]) * load(right, k, j)
            store(out, i, j, a)


@kernel()
def add_row_products(out: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """out += left @ right.T lane by lane: out[i, j] is the LANES columns from j * LANES on."""
    rows, columns = left.shape
    for j in range(len(right)):
        at = j * LANES
        for block in range(rows // 4):
            i = 4 * block
            a, b, c, d = (
                load(out, i, at),
                load(out, i + 1, at),
                load(out, i + 2, at),
                load(out, i + 3, at),
            )
            for k in range(0, columns, LANES):
                x = load(right, j, k)
                a += load(left, i, k) * x
                b += load(left, i + 1, k) * x
                c += load(left, i + 2, k) * x
                d += load(left, i + 3, k) * x
            store(out, i, at, a)
            store(out, i + 1, at, b)
            store(out, i + 2, at, c)
            store(out, i + 3, at, d)
        for i in range(rows - rows % 4, rows):
            a = load(out, i, at)
            for k in range(0, columns, LANES):
                a += load(left, i, k) * load(right, j, k)
            store(out, i, at, a)
