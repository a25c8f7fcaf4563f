"""C-ordered arrays within kernels.

numba takes a tenth of a second or more to compile `np.zeros` or `reshape`, for each type and number
of axes. These take no time, and they also serve arrays of lanes.
"""

from collections.abc import Sequence
from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from lfno.core.simd import Lanes

_CACHE_LINE = 64


def array_type(element: Any, axes: int) -> types.Array:
    """Return the type of a C-ordered array. Lanes may view floats, so they may not be aligned."""
    return types.Array(element, axes, "C", aligned=not isinstance(element, Lanes))


@intrinsic
def zeros(_: Any, shape: Any, element: Any) -> Any:
    """Return zeros of a NumPy type, or of lanes, that start on a cache line."""
    kind = array_type(element.instance_type, len(shape))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lengths = cgutils.unpack_tuple(builder, values[0])
        size = _strides(context, builder, kind, lengths)[0]
        memory = context.nrt.meminfo_alloc_aligned_unchecked(builder, size, _CACHE_LINE)
        cgutils.guard_memory_error(context, builder, memory)
        data = context.nrt.meminfo_data(builder, memory)
        cgutils.memset(builder, data, size, 0)
        return _array(context, builder, kind, lengths, data, memory)

    return kind(types.UniTuple(types.intp, len(shape)), element), generate


@intrinsic
def reshaped(_: Any, array: Any, shape: Any) -> Any:
    """View a C-ordered array in a shape that is given in full, and is no larger."""
    if array.layout != "C":
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return viewed(
            context, builder, signature, values[0], cgutils.unpack_tuple(builder, values[1])
        )

    return array.copy(ndim=len(shape))(array, types.UniTuple(types.intp, len(shape))), generate


def viewed(context: Any, builder: Any, signature: Any, array: Any, lengths: Sequence[Any]) -> Any:
    """Emit a view of a call's first argument, with the type that the call returns."""
    old, kind = (
        context.make_array(signature.args[0])(context, builder, array),
        signature.return_type,
    )
    new = _array(context, builder, kind, lengths, old.data, old.meminfo)
    return impl_ret_borrowed(context, builder, kind, new)


def _strides(context: Any, builder: Any, kind: Any, lengths: Sequence[Any]) -> list[Any]:
    """Emit the bytes of a whole array, and then its strides."""
    strides = [cgutils.intp_t(context.get_abi_sizeof(context.get_data_type(kind.dtype)))]
    for length in reversed(lengths):
        strides.insert(0, builder.mul(length, strides[0]))
    return strides


def _array(
    context: Any, builder: Any, kind: Any, lengths: Sequence[Any], data: Any, memory: Any
) -> Any:
    array = context.make_array(kind)(context, builder)
    strides = _strides(context, builder, kind, lengths)[1:]
    data = builder.bitcast(data, array.data.type)
    populate_array(array, data, list(lengths), strides, strides[-1], memory)
    return array._getvalue()
