"""Reading a Python function's formula off its results, by calling it on expressions."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from lfno.dynamics.expressions import FUNCTIONS, Expression, as_expression, decide, on_each, where

MOST_PATHS = 1024
"""Through a function's branches. Ten `if`s in a row have this many, and a loop may have no end."""
_DEEPEST = 64  # Branches along one path.


def traced(call: Callable[[], Sequence[Any]]) -> list[Expression]:
    """Return a call's results. It runs once for each way through its `if`s, `min`s and `max`es."""
    paths = 0

    def follow(chosen: tuple[bool, ...]) -> list[Expression]:
        """Take the first branches as chosen, and join both sides of each later one."""
        nonlocal paths
        paths += 1
        answers: dict[Expression, bool] = {}

        def answer(condition: Expression) -> bool:
            if paths > MOST_PATHS or len(answers) > _DEEPEST:
                raise OverflowError(f"there are over {MOST_PATHS:,} ways through its branches")
            index = len(answers)
            return answers.setdefault(condition, chosen[index] if index < len(chosen) else True)

        token = decide.set(answer)
        try:
            results = list(map(as_expression, call()))
        finally:
            decide.reset(token)
        conditions, taken = list(answers), tuple(answers.values())
        for index in reversed(range(len(chosen), len(taken))):
            pairs = zip(results, follow((*taken[:index], False)), strict=True)
            results = [where(conditions[index], *pair) for pair in pairs]
        return results

    return follow(())


def for_expressions(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a copy whose `math` and NumPy take expressions as well as numbers.

    So do the functions of its own module that it calls.
    """
    if not isinstance(function, FunctionType):
        return function
    original, names = function.__globals__, dict[str, Any]()

    def copied(source: FunctionType) -> FunctionType:
        copy = FunctionType(source.__code__, names, None, source.__defaults__, source.__closure__)
        copy.__kwdefaults__ = source.__kwdefaults__
        return copy

    for name, value in original.items():
        is_own = isinstance(value, FunctionType) and value.__globals__ is original
        names[name] = copied(value) if is_own else _STAND_INS.get(id(value), value)
    return copied(function)


def _module_like(module: ModuleType, changed: dict[str, Any]) -> ModuleType:
    stand_in = ModuleType(module.__name__)
    vars(stand_in).update(changed, __getattr__=partial(getattr, module))
    return stand_in


def _on_either(name: str) -> Callable[..., Any]:
    def function(*operands: Any) -> Any:
        symbolic = any(isinstance(x, Expression) for x in operands)
        return (FUNCTIONS[name] if symbolic else getattr(math, name))(*operands)

    return function


def _on_any_array(ufunc: np.ufunc) -> Callable[..., Any]:
    """NumPy's own fails on an array that mixes expressions with numbers."""

    def function(*operands: Any, **options: Any) -> Any:
        symbolic = any(np.asarray(x).dtype == object for x in operands)
        return (partial(on_each, ufunc) if symbolic else ufunc)(*operands, **options)

    return function


def _filled_with(value: float) -> Callable[..., np.ndarray]:
    return lambda shape, dtype=None: np.full(shape, value, object)


_MATH = {name: _on_either(name) for name in FUNCTIONS.keys() & vars(math).keys() - {"remainder"}}
_ARRAYS = {
    **{"zeros": _filled_with(0.0), "empty": _filled_with(0.0), "ones": _filled_with(1.0)},
    **{
        name: _on_any_array(ufunc)
        for name, ufunc in vars(np).items()
        if isinstance(ufunc, np.ufunc) and ufunc.__name__ in FUNCTIONS
    },
}
_STAND_INS = {
    id(math): _module_like(math, _MATH),
    id(np): _module_like(np, _ARRAYS),
    **{id(getattr(math, name)): function for name, function in _MATH.items()},
    **{id(getattr(np, name)): function for name, function in _ARRAYS.items()},
}
