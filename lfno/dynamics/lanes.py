"""Lanes of eight float64 values, and arrays of them.

An array can hold lanes, so a kernel that is written for floats also compiles for them. It then
takes a step of eight windows, or at eight times, for little more than the price of one.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from lfno.core.arrays import array_type, viewed
from lfno.core.dispatch import FAST_MATH, kernel
from lfno.core.simd import INDEX, Lanes

LANES = 8
lanes = Lanes(types.float64, LANES, FAST_MATH)

# These loops allocate nothing, and counting references to their views would double their cost.
loop = kernel(_nrt=False)
inlined = kernel(_nrt=False, forceinline=True)


@intrinsic
def as_lanes(_: Any, floats: Any) -> Any:
    """View a C-ordered array, whose last axis has `LANES` floats, as an array of lanes."""
    return array_type(lanes, floats.ndim - 1)(floats), _same_memory


@intrinsic
def as_floats(_: Any, values: Any) -> Any:
    """Undo `as_lanes`."""
    return array_type(types.float64, values.ndim + 1)(values), _same_memory


def _same_memory(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    shape = context.make_array(signature.args[0])(context, builder, values[0]).shape
    lengths = [*cgutils.unpack_tuple(builder, shape), cgutils.intp_t(LANES)]
    return viewed(context, builder, signature, values[0], lengths[: signature.return_type.ndim])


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


@inlined
def gather(rows: np.ndarray, first: int, apart: int, count: int, into: np.ndarray) -> None:
    """Put a matrix's rows first, first + apart and so on into lanes. The last fills those left."""
    floats = as_floats(into)
    for lane in range(LANES):
        row = rows[np.uintp(first + apart * min(lane, count - 1))]
        for column in range(len(row)):
            floats[column, lane] = row[column]
