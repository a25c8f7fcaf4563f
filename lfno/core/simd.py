"""Several floats that numba computes with as one number, in the CPU's vector registers.

They stay in registers, which the auto-vectoriser cannot arrange for recurrences or blocked
products. LLVM maps them to any CPU's vector unit.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.typeconv import Conversion
from numba.extending import lower_builtin, lower_cast, models, register_model, type_callable

INDEX = ir.IntType(32)
_REAL = types.Float, types.Integer


class Lanes(types.Type):
    """The type of `count` floats. In arithmetic, a number stands for itself in every lane."""

    def __init__(self, scalar: types.Float, count: int, fast_math: Iterable[str]) -> None:
        self.scalar, self.fast_math = scalar, tuple(sorted(fast_math))
        self.count = count
        super().__init__(f"Lanes_{count}_{scalar}")

    @property
    def vector(self) -> ir.VectorType:
        """The type that LLVM knows these lanes by."""
        element = ir.FloatType() if self.scalar == types.float32 else ir.DoubleType()
        return ir.VectorType(element, self.count)

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, _REAL) else None

    def unify(self, context: Any, other: Any) -> Any:
        return self if isinstance(other, types.Float) else None


register_model(Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))


def spread(builder: Any, value: Any, count: int) -> Any:
    """Emit a vector that has one value in every lane."""
    first = builder.insert_element(ir.VectorType(value.type, count)(ir.Undefined), value, INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INDEX, count)(None))


@lower_cast(types.Number, Lanes)
def _from_number(context: Any, builder: Any, source: Any, target: Lanes, value: Any) -> Any:
    return spread(builder, context.cast(builder, value, source, target.scalar), target.count)


def _define(symbols: Iterable[Any], emit: Callable[..., Any]) -> None:
    """Give binary operators their code. numba's `overload` would compile a function for each."""

    def typed(left: Any, right: Any) -> Any:
        kind, other = (left, right) if isinstance(left, Lanes) else (right, left)
        if isinstance(kind, Lanes) and (other == kind or isinstance(other, _REAL)):
            return kind(kind, kind)
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, signature.return_type, *values)

    for symbol in symbols:
        type_callable(symbol)(lambda context: typed)
        lower_builtin(symbol, Lanes, Lanes)(generate)


def _instruction(name: str) -> Callable[..., Any]:
    return lambda builder, kind, *values: getattr(builder, name)(*values, flags=kind.fast_math)


def _exceeds(builder: Any, kind: Lanes, left: Any, right: Any) -> Any:
    """Emit 1 or 0 in each lane."""
    return builder.uitofp(builder.fcmp_ordered(">", left, right), kind.vector)


_define((operator.add, operator.iadd), _instruction("fadd"))
_define((operator.sub, operator.isub), _instruction("fsub"))
_define((operator.mul,), _instruction("fmul"))
_define((operator.truediv,), _instruction("fdiv"))
_define((operator.gt,), _exceeds)
