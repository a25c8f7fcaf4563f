"""A SIMD value for numba: float32 lanes that fill two of the CPU's vector registers.

Lanes mix with floats in arithmetic and stay in registers, which the auto-vectoriser cannot
arrange for recurrences or blocked products. LLVM maps them to any CPU's vector unit. A matrix
that they are read from or written to is C-ordered, and its bounds are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 32 if binding.get_host_cpu_features().get("avx512f") else 16
_INDEX = ir.IntType(32)
_VECTOR, _INDICES = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(_INDEX, LANES)


class _LanesType(types.Type):
    pass


_lanes = _LanesType("Lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _address(
    context: Any, builder: Any, signature: Any, arguments: Any, *, pointee: Any = _VECTOR
) -> Any:
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, arguments[0])
    pointer = cgutils.get_item_pointer(context, builder, kind, array, arguments[1:3])
    return builder.bitcast(pointer, pointee.as_pointer())


def _spread(builder: Any, value: Any) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    first = builder.insert_element(ir.VectorType(value.type, LANES)(ir.Undefined), value, _INDEX(0))
    return builder.shuffle_vector(first, first, _INDICES(None))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, arguments)


def _first(builder: Any, count: Any) -> Any:
    bound = _spread(builder, builder.trunc(count, _INDEX))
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
        return _spread(
            site[1], site[1].load(_address(*site, pointee=ir.FloatType()), typ=ir.FloatType())
        )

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
            site[1], "masked.load", _VECTOR, _address(*site), _INDEX(4), mask, _VECTOR(None)
        )

    return _lanes(matrix, types.intp, types.intp, types.intp), generate


@intrinsic
def store_some(_: Any, matrix: Any, row: Any, column: Any, count: Any, value: Any) -> Any:
    """Write at most `count` values."""

    def generate(*site: Any) -> None:
        mask = _first(site[1], site[3][3])
        _call(site[1], "masked.store", ir.VoidType(), site[3][4], _address(*site), _INDEX(4), mask)

    return types.none(matrix, types.intp, types.intp, types.intp, _lanes), generate


def _operation(arity: int, emit: Callable[..., Any]) -> Any:
    """Return a function of lanes, or of numbers that stand for every lane, from its LLVM code."""

    def typed(*kinds: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return emit(builder, *(_spread(builder, argument) for argument in arguments))

        return _lanes(*(kind if kind == _lanes else types.float32 for kind in kinds)), generate

    return intrinsic([lambda _, a: typed(a), lambda _, a, b: typed(a, b)][arity - 1])


def _overload(symbols: tuple[Any, ...], emit: Callable[..., Any]) -> None:
    apply = _operation(2, emit)

    def choose(left: Any, right: Any) -> Any:
        def implementation(left: Any, right: Any) -> Any:
            return apply(left, right)

        return implementation if _lanes in (left, right) else None

    for symbol in symbols:
        overload(symbol)(choose)


def _instruction(name: str) -> Callable[..., Any]:
    return lambda builder, *values: getattr(builder, name)(*values, flags=("contract",))


def _shuffle(order: np.ndarray) -> Any:
    return _operation(1, lambda builder, x: builder.shuffle_vector(x, x, _INDICES(order.tolist())))


def _where(condition: str, choose: Callable[..., tuple[Any, Any]]) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(
        builder.fcmp_ordered(condition, a, b), *choose(a, b)
    )


_overload((operator.add, operator.iadd), _instruction("fadd"))
_overload((operator.sub, operator.isub), _instruction("fsub"))
_overload((operator.mul,), _instruction("fmul"))
_overload((operator.truediv,), _instruction("fdiv"))
_overload((operator.gt,), _where(">", lambda a, b: (_VECTOR([1.0] * LANES), _VECTOR(None))))

splat = _operation(1, lambda builder, x: x)
nearest = _operation(1, lambda builder, x: _call(builder, "rint", _VECTOR, x))
# These two keep a NaN in their first argument.
at_least = _operation(2, _where("<", lambda value, bound: (bound, value)))
at_most = _operation(2, _where(">", lambda value, bound: (bound, value)))
# For complex numbers in pairs of lanes: each one's real part twice, its imaginary part twice,
# and the two exchanged.
reals, imaginaries = _shuffle(np.arange(LANES) & ~1), _shuffle(np.arange(LANES) | 1)
exchanged = _shuffle(np.arange(LANES) ^ 1)
