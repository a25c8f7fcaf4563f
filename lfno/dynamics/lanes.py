"""Eight float64 values that numba computes with as one number, in the CPU's vector registers.

An array can hold lanes, so a kernel that is written for floats also compiles for them. It then
takes a step of eight windows, or at eight times, for little more than the price of one.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed, lower_cast
from numba.core.typeconv import Conversion
from numba.extending import intrinsic, models, overload, register_model
from numba.np.arrayobj import populate_array

from lfno.core.dispatch import FAST_MATH, kernel

LANES = 8
VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_INDEX = ir.IntType(32)

# These loops allocate nothing, and counting references to their views would double their cost.
loop = kernel(_nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)
inlined = kernel(_nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True)
internal = kernel(no_cpython_wrapper=True, no_cfunc_wrapper=True)
"""For a kernel that allocates lanes, which Python has no form for."""


class _Float64Lanes(types.Type):
    """A float stands for the same value in every lane."""

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Float) else None

    def unify(self, context: Any, other: Any) -> Any:
        return self if isinstance(other, types.Float) else None


lanes = _Float64Lanes("Float64Lanes")
register_model(_Float64Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, VECTOR))


@lower_cast(types.Float, _Float64Lanes)
def _spread(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    first = builder.insert_element(VECTOR(ir.Undefined), value, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, LANES)(None))


def _define(instruction: str, *symbols: Any) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return getattr(builder, instruction)(*values, flags=tuple(sorted(FAST_MATH)))

        return lanes(lanes, lanes), generate

    def choose(left: Any, right: Any) -> Any:
        def implementation(left: Any, right: Any) -> Any:
            return apply(left, right)

        return implementation if lanes in (left, right) else None

    for symbol in symbols:
        overload(symbol, jit_options={"forceinline": True})(choose)


_define("fadd", operator.add, operator.iadd)
_define("fmul", operator.mul)


def _viewed(source: Any, target: Any) -> Any:
    """Return the typing and the code that view an array's memory as floats, or as lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        old = context.make_array(source)(context, builder, values[0])
        new = context.make_array(target)(context, builder)
        count, size = context.get_constant(types.intp, LANES), context.get_constant(types.intp, 8)
        populate_array(
            new,
            data=builder.bitcast(old.data, new.data.type),
            shape=[*cgutils.unpack_tuple(builder, old.shape), count][: target.ndim],
            strides=[*cgutils.unpack_tuple(builder, old.strides), size][: target.ndim],
            itemsize=context.get_abi_sizeof(context.get_data_type(target.dtype)),
            meminfo=old.meminfo,
        )
        return impl_ret_borrowed(context, builder, target, new._getvalue())

    return target(source), generate


@intrinsic
def as_lanes(_: Any, floats: Any) -> Any:
    """View a C-ordered array, whose last axis has `LANES` floats, as an array of lanes."""
    return _viewed(floats, types.Array(lanes, floats.ndim - 1, "C", aligned=False))


@intrinsic
def as_floats(_: Any, values: Any) -> Any:
    """Undo `as_lanes`."""
    return _viewed(values, types.Array(types.float64, values.ndim + 1, "C"))


@intrinsic
def transpose(_: Any, square: Any) -> Any:
    """Exchange the rows and the lanes of `LANES` lanes, in place."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        whole = ir.VectorType(ir.DoubleType(), LANES**2)
        data = context.make_array(square)(context, builder, values[0]).data
        pointer = builder.bitcast(data, whole.as_pointer())
        order = np.arange(LANES**2).reshape(LANES, LANES).T.ravel().tolist()
        old = builder.load(pointer, align=8, typ=whole)
        new = builder.shuffle_vector(old, old, ir.VectorType(_INDEX, LANES**2)(order))
        builder.store(new, pointer, align=8)

    return types.none(square), generate


@internal
def widened(floats: np.ndarray) -> np.ndarray:
    """Return an array that has each float in every lane."""
    values, flat = np.empty((floats.size, LANES)), floats.ravel()
    for index in range(floats.size):
        for lane in range(LANES):
            values[index, lane] = flat[index]
    return as_lanes(values.reshape((*floats.shape, LANES)))


@inlined
def gather(rows: np.ndarray, first: int, apart: int, count: int, into: np.ndarray) -> None:
    """Put a matrix's rows first, first + apart and so on into lanes. The last fills those left."""
    floats = as_floats(into)
    for lane in range(LANES):
        row = rows[np.uintp(first + apart * min(lane, count - 1))]
        for column in range(len(row)):
            floats[column, lane] = row[column]
