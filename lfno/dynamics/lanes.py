"""Lanes of eight float64 values, and arrays of them.

An array can hold lanes, so a kernel that is written for floats also compiles for them. It then
takes a step of eight windows, or at eight times, for little more than the price of one.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from lfno.core.dispatch import FAST_MATH, kernel
from lfno.core.simd import INDEX, Lanes

LANES = 8
lanes = Lanes(types.float64, LANES, FAST_MATH)

# These loops allocate nothing, and counting references to their views would double their cost.
loop = kernel(_nrt=False)
inlined = kernel(_nrt=False, forceinline=True)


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
        new = builder.shuffle_vector(old, old, ir.VectorType(INDEX, LANES**2)(order))
        builder.store(new, pointer, align=8)

    return types.none(square), generate


@kernel()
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
