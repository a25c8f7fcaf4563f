"""Arithmetic as data, which can be differentiated, stored, compiled, or written as C.

A function that is given an `Expression` in place of a number returns its own formula.
"""

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from numbers import Real
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import torch

_known: "WeakValueDictionary[tuple[Any, ...], Expression]" = WeakValueDictionary()
decide: ContextVar[Callable[["Expression"], bool]] = ContextVar("decide")
"""Answers an `if` on an expression. See `tracing.traced`."""


class Expression:
    """An operation on other expressions, a `number`, or the `argument` at some index.

    Equal expressions are one object, so what a formula uses twice is computed once. A comparison
    gives 1 or 0.
    """

    def __init__(self, operation: str, operands: tuple["Expression", ...], value: float) -> None:
        self.operation, self.operands, self.value = operation, operands, value

    @classmethod
    def of(cls, operation: str, *operands: "Expression", value: float = 0.0) -> "Expression":
        """Return the one object for an expression."""
        key = operation, value, *map(id, operands)
        return _known.setdefault(key, cls(operation, operands, value))

    def __bool__(self) -> bool:
        return bool(self.value) if self.operation == "number" else decide.get()(self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or ufunc.__name__ not in FUNCTIONS:
            raise TypeError(f"lfno cannot follow numpy.{ufunc.__name__}")
        return on_each(ufunc, *inputs, **options)

    def __getattr__(self, name: str) -> Callable[..., "Expression"]:
        """NumPy applies `sin` to an array of objects by calling each one's method of that name."""
        if name not in FUNCTIONS:
            raise AttributeError(name)
        return lambda *others: FUNCTIONS[name](self, *others)

    def clip(self, low: Any, high: Any, out: None = None) -> "Expression":
        """Serve `numpy.clip`."""
        raised = self if low is None else FUNCTIONS["maximum"](self, low)
        return raised if high is None else FUNCTIONS["minimum"](raised, high)


def on_each(ufunc: np.ufunc, *inputs: Any, **options: Any) -> Any:
    """Apply one of NumPy's functions to expressions, or to arrays that hold some."""
    function = np.frompyfunc(FUNCTIONS[ufunc.__name__], ufunc.nin, 1)
    return function(*(np.array(x, object) for x in inputs), **options)


def argument(index: int) -> Expression:
    """Return a formula's argument."""
    return Expression.of("argument", value=index)


def as_expression(value: Any) -> Expression:
    """Return an expression as it is, and a number as one."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    if isinstance(value, Expression):
        return value
    if not isinstance(value, Real | np.bool_):
        raise TypeError(f"expected a real number, got {type(value).__name__}")
    return Expression.of("number", value=float(value))


def operate(name: str, *given: Any) -> Any:
    """Return an operation's result, in a simpler form if there is an obvious one."""
    operands = tuple(map(as_expression, given))
    numbers = [x.value if x.operation == "number" else None for x in operands]
    if None not in numbers:
        tensors = torch.tensor(numbers, dtype=torch.float64)
        return as_expression(OPERATIONS[name].on_tensors(*tensors).item())
    first, last = operands[0], operands[-1]
    match name, *numbers:
        case ("add" | "subtract", _, 0) | ("multiply" | "divide" | "pow", _, 1):
            return first
        case ("add", 0, _) | ("multiply", 1, _) | ("where", 0, _, _):
            return last
        case ("multiply", _, 0) | ("multiply" | "divide", 0, _):
            return as_expression(0)
        case ("where", condition, _, _) if condition is not None or operands[1] is last:
            return operands[1]
        case ("pow", _, 2 | 3 | 4 as exponent):  # A general power takes far longer.
            return operate("multiply", first, operate("pow", first, exponent - 1))
        case ("pow", _, 0.5):
            return operate("sqrt", first)
        case ("pow", _, -0.5 | -1 | -2 as exponent):
            return operate("divide", 1, operate("pow", first, -exponent))
    return Expression.of(name, *operands)


def where(condition: Any, yes: Any, no: Any) -> Any:
    """Choose between two values."""
    return operate("where", condition, yes, no)


class Operation(NamedTuple):
    """One step of arithmetic. Those without a `symbol` have their name in C's <math.h>."""

    on_tensors: Callable[..., Any]
    slopes: Callable[..., Sequence[Any]]
    """From the result and the operands, the derivative by each operand."""
    operands: int = 1
    symbol: str | None = None


def _power_slopes(result: Any, base: Any, exponent: Any) -> list[Any]:
    # An infinite slope at zero would turn into NaN, even where it is multiplied by nothing.
    by_base = where(base, exponent * base ** (exponent - 1), 0)
    return [by_base, where(base > 0, result * base.log(), 0)]


OPERATIONS = {
    "add": Operation(torch.add, lambda r, a, b: [1, 1], 2, "+"),
    "subtract": Operation(torch.sub, lambda r, a, b: [1, -1], 2, "-"),
    "multiply": Operation(torch.mul, lambda r, a, b: [b, a], 2, "*"),
    "divide": Operation(torch.div, lambda r, a, b: [1 / b, -r / b], 2, "/"),
    "less": Operation(lambda a, b: (a < b).to(a.dtype), lambda r, a, b: [0, 0], 2, "<"),
    "where": Operation(lambda c, a, b: torch.where(c != 0, a, b), lambda r, c, a, b: [], 3, "?"),
    "pow": Operation(torch.pow, _power_slopes, 2),
    "atan2": Operation(torch.atan2, lambda r, a, b: [x / (a * a + b * b) for x in (b, -a)], 2),
    "fabs": Operation(torch.abs, lambda r, a: [a.sign()]),
    "floor": Operation(torch.floor, lambda r, a: [0]),
    "sqrt": Operation(torch.sqrt, lambda r, a: [where(a, 0.5 / r, 0)]),
    "exp": Operation(torch.exp, lambda r, a: [r]),
    "expm1": Operation(torch.expm1, lambda r, a: [r + 1]),
    "log": Operation(torch.log, lambda r, a: [1 / a]),
    "log1p": Operation(torch.log1p, lambda r, a: [1 / (1 + a)]),
    "sin": Operation(torch.sin, lambda r, a: [a.cos()]),
    "cos": Operation(torch.cos, lambda r, a: [-a.sin()]),
    "tan": Operation(torch.tan, lambda r, a: [1 + r * r]),
    "asin": Operation(torch.asin, lambda r, a: [(1 - a * a) ** -0.5]),
    "acos": Operation(torch.acos, lambda r, a: [-((1 - a * a) ** -0.5)]),
    "atan": Operation(torch.atan, lambda r, a: [1 / (1 + a * a)]),
    "sinh": Operation(torch.sinh, lambda r, a: [a.cosh()]),
    "cosh": Operation(torch.cosh, lambda r, a: [a.sinh()]),
    "tanh": Operation(torch.tanh, lambda r, a: [1 - r * r]),
    "erf": Operation(torch.erf, lambda r, a: [2 / math.sqrt(math.pi) * (-a * a).exp()]),
}


def _by_name(name: str) -> Callable[..., Any]:
    return lambda *operands: operate(name, *operands)


def _less(a: Any, b: Any) -> Any:
    return operate("less", a, b)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _by_name(name) for name in OPERATIONS},
    **{f"arc{name}": _by_name(f"a{name}") for name in ("sin", "cos", "tan", "tan2")},
    "power": _by_name("pow"),
    "absolute": _by_name("fabs"),
    "positive": as_expression,
    "negative": lambda a: operate("multiply", -1, a),
    "square": lambda a: operate("pow", a, 2),
    "sign": lambda a: _less(0, a) - _less(a, 0),
    "copysign": lambda a, b: where(_less(b, 0), -abs(a), abs(a)),
    "heaviside": lambda a, at_zero: where(a, _less(0, a), at_zero),
    "maximum": lambda a, b: where(_less(a, b), b, a),
    "minimum": lambda a, b: where(_less(b, a), b, a),
    "hypot": lambda a, b: operate("sqrt", a * a + b * b),
    "log10": lambda a: operate("log", a) / math.log(10),
    "remainder": lambda a, b: a - b * operate("floor", a / b),
    "greater": lambda a, b: _less(b, a),
    "less_equal": lambda a, b: 1 - _less(b, a),
    "greater_equal": lambda a, b: 1 - _less(a, b),
    "equal": lambda a, b: where(a - b, 0, 1),
    "not_equal": lambda a, b: where(a - b, 1, 0),
    "bitwise_and": lambda a, b: where(a, b, 0),
    "bitwise_or": lambda a, b: where(a, 1, b),
    "invert": lambda a: where(a, 0, 1),
}
"""What may be applied to an expression, under NumPy's names and those of `math`."""

_OPERATORS = {
    **{"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power"},
    **{"mod": "remainder", "and": "bitwise_and", "or": "bitwise_or", "invert": "invert"},
    **{"neg": "negative", "pos": "positive", "abs": "absolute", "eq": "equal", "ne": "not_equal"},
    **{"lt": "less", "gt": "greater", "le": "less_equal", "ge": "greater_equal"},
}


def _define_operator(method: str, name: str) -> None:
    def applied(*operands: Any) -> Any:
        on_arrays = any(isinstance(x, np.ndarray | list | tuple) for x in operands)
        return (getattr(np, name) if on_arrays else FUNCTIONS[name])(*operands)

    setattr(Expression, f"__{method}__", applied)
    setattr(Expression, f"__r{method}__", lambda right, left: applied(left, right))


for _method, _name in _OPERATORS.items():
    _define_operator(_method, _name)


def fold[T](results: Sequence[Expression], visit: Callable[[Expression, list[T]], T]) -> list[T]:
    """Visit each part of some expressions once, with what the visits to its operands returned."""
    visited: dict[int, T] = {}
    waiting = list(reversed(results))
    while waiting:
        part = waiting[-1]
        if missing := [x for x in part.operands if id(x) not in visited]:
            waiting += reversed(missing)
        elif id(waiting.pop()) not in visited:
            visited[id(part)] = visit(part, [visited[id(x)] for x in part.operands])
    return [visited[id(result)] for result in results]


def arguments_of(results: Sequence[Expression]) -> list[int]:
    """Return the indices of the arguments that some expressions read."""

    def visit(part: Expression, found: list[set[int]]) -> set[int]:
        return {int(part.value)} if part.operation == "argument" else set().union(*found)

    return sorted(set().union(*fold(results, visit)))


def derivative(result: Expression, index: int) -> Expression:
    """Return the slope in one argument."""

    def visit(part: Expression, inner: list[Any]) -> Any:
        if not part.operands:
            return as_expression(part is argument(index))
        if part.operation == "where":  # The branch that is not taken may not be finite.
            return where(part.operands[0], inner[1], inner[2])
        outer = OPERATIONS[part.operation].slopes(part, *part.operands)
        return sum(x * slope for x, slope in zip(inner, outer, strict=True))

    return fold([result], visit)[0]


def evaluate(results: Sequence[Expression], arguments: Any) -> list[Any]:
    """Put tensors, or other expressions, in place of the arguments, which go by their index."""
    like = next(iter(arguments.values())) if isinstance(arguments, dict) else arguments[0]
    on_tensors = isinstance(like, torch.Tensor)

    def visit(part: Expression, operands: list[Any]) -> Any:
        if part.operation == "argument":
            return arguments[int(part.value)]
        if part.operation == "number":
            return torch.full_like(like, part.value) if on_tensors else part
        if on_tensors:
            return OPERATIONS[part.operation].on_tensors(*operands)
        return operate(part.operation, *operands)

    return fold(results, visit)


def as_table(results: Sequence[Expression]) -> tuple[list[list[Any]], list[int]]:
    """Return plain values: a row for each operation, which names earlier rows, and the results'."""
    rows: list[list[Any]] = []

    def visit(part: Expression, operands: list[int]) -> int:
        rows.append([part.operation, *operands] if operands else [part.operation, part.value])
        return len(rows) - 1

    return rows, fold(results, visit)


def from_table(rows: Sequence[Sequence[Any]], results: Sequence[int]) -> list[Expression]:
    """Undo `as_table`. A row can only name one of `OPERATIONS`; anything else raises."""
    parts: list[Expression] = []
    for name, *entries in rows:
        if name in ("number", "argument"):
            (value,) = entries
            parts.append(as_expression(value) if name == "number" else argument(int(value)))
        elif len(entries) == OPERATIONS[name].operands:
            parts.append(Expression.of(name, *(parts[row] for row in entries)))
        else:
            raise ValueError(f"{name} cannot take {len(entries)} operands")
    return [parts[row] for row in results]
