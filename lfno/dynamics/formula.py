"""An expression as an element of many arguments, compiled for the marching kernels."""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

import llvmlite.binding as llvm
import torch
from llvmlite import ir
from numba.core.cgutils import for_range
from numba.core.compiler_lock import global_compiler_lock

from lfno.dynamics import expressions
from lfno.dynamics.element import Element
from lfno.dynamics.expressions import Expression

_DOUBLE, _INDEX = ir.DoubleType(), ir.IntType(64)
_INSTRUCTIONS = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}


class Formula(Element):
    """One rate, or one output, of a grey box. The search never tries it."""

    def __init__(self, result: Expression) -> None:
        self.reads = expressions.arguments_of([result]) or [0]
        """Which of the expression's arguments each of this element's is."""
        self.name, self.arguments = "formula", len(self.reads)  # type: ignore[misc]
        self._results = (result, *(expressions.derivative(result, k) for k in self.reads))

    @staticmethod
    def evaluate(a: Any, b: Any, reach: Any) -> tuple[Any, Any, Any]:
        raise TypeError("A formula may have any number of arguments: call `apply`.")

    def apply(self, arguments: Sequence[Any], reach: Any) -> tuple[Any, ...]:
        by_index = dict(zip(self.reads, arguments, strict=True))
        with torch.no_grad():
            value, *slopes = expressions.evaluate(self._results, by_index)
        if isinstance(value, torch.Tensor):
            # This adds zero, with our slopes. Autograd's are NaN if a branch not taken is.
            value = value.detach()
            for x, slope in zip(arguments, slopes, strict=True):
                value = value + slope.detach().nan_to_num() * (x - x.detach())
        return value, *slopes

    @cached_property
    def address(self) -> int:
        """Of a function like `Element.compiled`, which is made with no Python source."""
        engine = _engine(_as_llvm(self._results, self.reads))
        return int(engine.get_function_address("formula"))

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_table, expressions.as_table(self._results[:1])


@cache
def formula_for(result: Expression) -> Formula:
    """Return the one element for an expression, so that it is compiled once."""
    return Formula(result)


def _from_table(rows: list[list[Any]], results: list[int]) -> Formula:
    return formula_for(*expressions.from_table(rows, results))


def _as_llvm(results: Sequence[Expression], reads: list[int]) -> str:
    module = ir.Module()
    kind = ir.FunctionType(ir.VoidType(), [_DOUBLE.as_pointer()] * 2 + [_DOUBLE, _INDEX])
    function = ir.Function(module, kind, "formula")
    arguments, values, _, lanes = function.args
    builder = ir.IRBuilder(function.append_basic_block())

    def visit(part: Expression, operands: list[ir.Value]) -> ir.Value:
        match part.operation:
            case "number":
                return _DOUBLE(part.value)
            case "argument":
                return builder.load(places[reads.index(int(part.value))])
            case "less":
                return builder.uitofp(builder.fcmp_ordered("<", *operands), _DOUBLE)
            case "where":
                condition = builder.fcmp_unordered("!=", operands[0], _DOUBLE(0))
                return builder.select(condition, *operands[1:])
            case name if name in _INSTRUCTIONS:
                return getattr(builder, _INSTRUCTIONS[name])(*operands)
            case name:
                if name not in module.globals:
                    ir.Function(module, ir.FunctionType(_DOUBLE, [_DOUBLE] * len(operands)), name)
                return builder.call(module.get_global(name), operands)

    with for_range(builder, lanes) as lane:
        offsets = (builder.mul(lanes, _INDEX(k)) for k in range(len(reads)))
        places = [builder.gep(arguments, [builder.add(x, lane.index)]) for x in offsets]
        targets = [builder.gep(values, [lane.index]), *places]
        for result, target in zip(expressions.fold(results, visit), targets, strict=True):
            builder.store(result, target)
    builder.ret_void()
    return str(module)


@cache  # The machine code lives as long as its engine, and a `Stepper` holds only an address.
@global_compiler_lock
def _engine(source: str) -> llvm.ExecutionEngine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(source), machine)
    engine.finalize_object()
    return engine
