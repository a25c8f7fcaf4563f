"""Float32 lanes that fill two of the CPU's vector registers, and what kernels do with them.

A matrix that they are read from or written to is C-ordered, and its bounds are not checked.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from lfno.core.simd import INDEX, Lanes, spread

LANES = 32 if binding.get_host_cpu_features().get("avx512f") else 16
# Reordering sums would undo the care that recurrences take over rounding.
_lanes = Lanes(types.float32, LANES, fast_math=["contract"])
_VECTOR, _INDICES = _lanes.vector, ir.VectorType(INDEX, LANES)


def _address(
    context: Any, builder: Any, signature: Any, arguments: Any, *, pointee: Any = _VECTOR
) -> Any:
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, arguments[0])
    pointer = cgutils.get_item_pointer(context, builder, kind, array, arguments[1:3])
    return builder.bitcast(pointer, pointee.as_pointer())


def _call(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, arguments, **options)


def _first(builder: Any, count: Any) -> Any:
    bound = spread(builder, builder.trunc(count, INDEX), LANES)
    return builder.icmp_signed("<", _INDICES(list(range(LANES))), bound)


@intrinsic
def alternating(_: Any) -> Any:
    """Return -1 and 1 in turn."""
    return _lanes(), lambda *_: _VECTOR([-1.0, 1.0] * (LANES // 2))


@intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Read matrix[row, column : column + LANES]."""

    def generate(*site: Any) -> Any:
        return site[1].load(_address(*site), align=4, typ=_VECTOR)

    return _lanes(matrix, types.intp, types.intp), generate


@intrinsic
def load_one(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Read matrix[row, column] into every lane. This matrix may have any layout."""

    def generate(*site: Any) -> Any:
        value = site[1].load(_address(*site, pointee=ir.FloatType()), typ=ir.FloatType())
        return spread(site[1], value, LANES)

    return _lanes(matrix, types.intp, types.intp), generate


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    """Write matrix[row, column : column + LANES]."""

    def generate(*site: Any) -> None:
        site[1].store(site[3][3], _address(*site), align=4)

    return types.none(matrix, types.intp, types.intp, _lanes), generate


@intrinsic
def load_some(_: Any, matrix: Any, row: Any, column: Any, count: Any) -> Any:
    """Read at most `count` values, and fill the other lanes with zeros."""

    def generate(*site: Any) -> Any:
        mask = _first(site[1], site[3][3])
        return _call(
            site[1], "masked.load", _VECTOR, _address(*site), INDEX(4), mask, _VECTOR(None)
        )

    return _lanes(matrix, types.intp, types.intp, types.intp), generate


@intrinsic
def store_some(_: Any, matrix: Any, row: Any, column: Any, count: Any, value: Any) -> Any:
    """Write at most `count` values."""

    def generate(*site: Any) -> None:
        mask = _first(site[1], site[3][3])
        _call(site[1], "masked.store", ir.VoidType(), site[3][4], _address(*site), INDEX(4), mask)

    return types.none(matrix, types.intp, types.intp, types.intp, _lanes), generate


def _operation(arity: int, emit: Callable[..., Any]) -> Any:
    """Return a function of lanes, or of numbers that stand for every lane, from its LLVM code."""

    def typed() -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return emit(builder, *arguments)

        return _lanes(*[_lanes] * arity), generate

    return intrinsic([lambda _, a: typed(), lambda _, a, b: typed()][arity - 1])


def _shuffle(order: np.ndarray) -> Any:
    return _operation(1, lambda builder, x: builder.shuffle_vector(x, x, _INDICES(order.tolist())))


def _bounded(name: str) -> Any:
    """LLVM would turn a comparison and a choice into a masked store, which is slow on AMD."""
    return _operation(2, lambda builder, *x: _call(builder, name, _VECTOR, *x, fastmath=("nsz",)))


splat = _operation(1, lambda builder, x: x)
nearest = _operation(1, lambda builder, x: _call(builder, "rint", _VECTOR, x))
at_least, at_most = _bounded("maximum"), _bounded("minimum")  # Both keep a NaN.
# For complex numbers in pairs of lanes: each one's real part twice, its imaginary part twice,
# and the two exchanged.
reals, imaginaries = _shuffle(np.arange(LANES) & ~1), _shuffle(np.arange(LANES) | 1)
exchanged = _shuffle(np.arange(LANES) ^ 1)
