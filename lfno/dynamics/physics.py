"""A user's differential equation, read off their function once and then kept as data."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from lfno.dynamics import expressions
from lfno.dynamics.expressions import Expression, argument, as_expression
from lfno.dynamics.tracing import for_expressions, traced
from lfno.errors import InputError

Function = Callable[..., Any]
_MOST_STATES = 64  # That are tried, where the user does not say how many there are.
_TIME = argument(-1)


@dataclass(frozen=True, eq=False)
class Physics:
    """dy/dt = rates and outputs, whose arguments are the states, the inputs and the constants."""

    rates: list[Expression]
    outputs: list[Expression]
    inputs: int
    defaults: dict[str, float]
    """The constants, with the values that the function gives them."""
    has_clock: bool = False
    """Whether the function reads the time, which is then a last state."""

    @classmethod
    def of(
        cls, function: Function, inputs: int, measured: Function | Sequence[int], states: int | None
    ) -> "Physics":
        """Read a function of (t, y, f), and the outputs: some states, or another such function."""
        defaults = _constants(function)
        if callable(measured):
            defaults = _constants(measured) | defaults
        rates = _Reader(function, inputs, list(defaults)).rates(states)
        size = len(rates)
        if callable(measured):
            outputs = _Reader(measured, inputs, list(defaults)).results(size)
        elif all(0 <= index < size for index in measured):
            outputs = list(map(argument, measured))
        else:
            raise InputError(
                f"`measured` is {list(measured)}, but the physics has the states 0 to {size - 1}. "
                "Give one state for each output."
            )
        read = expressions.arguments_of(rates + outputs)
        if inputs and not any(size <= index < size + inputs for index in read):
            raise InputError(
                "The data has inputs, but the physics uses none. They are its third argument, as "
                "in (t, y, f), which must have no default."
            )
        if -1 not in read:
            return cls(rates, outputs, inputs, defaults)
        count = size + inputs + len(defaults)
        moved = {-1: argument(size)} | {k: argument(k + (k >= size)) for k in range(count)}
        rates, outputs = (expressions.evaluate(part, moved) for part in (rates, outputs))
        return cls([*rates, as_expression(1)], outputs, inputs, defaults, has_clock=True)

    def as_plain(self) -> dict[str, Any]:
        """Return what JSON can hold."""
        rows, results = expressions.as_table(self.rates + self.outputs)
        return {
            "rows": rows,
            "rates": results[: len(self.rates)],
            "outputs": results[len(self.rates) :],
            "inputs": self.inputs,
            "defaults": self.defaults,
            "has_clock": self.has_clock,
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Physics":
        """Undo `as_plain`. A stranger's values can describe nothing but arithmetic."""
        try:
            rates, outputs = (
                expressions.from_table(plain["rows"], plain[part]) for part in ("rates", "outputs")
            )
            defaults = {str(name): float(value) for name, value in dict(plain["defaults"]).items()}
            physics = cls(rates, outputs, int(plain["inputs"]), defaults, bool(plain["has_clock"]))
            known = range(len(rates) + physics.inputs + len(defaults))
            if not all(index in known for index in expressions.arguments_of(rates + outputs)):
                raise ValueError("an argument is out of range")
        except (LookupError, TypeError, ValueError, OverflowError) as error:
            raise InputError(f"This grey box's `equations` are damaged: {error!r}.") from error
        return physics


def _constants(function: Function) -> dict[str, float]:
    """Return the arguments whose defaults are numbers."""
    given = {x.name: x.default for x in inspect.signature(function).parameters.values()}
    numbers = {name: x for name, x in given.items() if isinstance(x, Real)}
    return {name: float(x) for name, x in numbers.items() if not isinstance(x, bool)}


class _Reader:
    """Calls a function as `--task ode` would: `f` is a number, an array, or a function of time."""

    def __init__(self, function: Function, inputs: int, constants: list[str]) -> None:
        self.function, self.inputs, self.constants = for_expressions(function), inputs, constants
        self.name = getattr(function, "__name__", "The function")
        parameters = inspect.signature(function).parameters.values()
        named = [x for x in parameters if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]
        self.is_forced = sum(x.default is x.empty for x in named) > 2
        self.own = _constants(function)
        if self.is_forced and not inputs:
            raise InputError(f"`{self.name}` takes an input, but the data has none.")

    def rates(self, states: int | None) -> list[Expression]:
        """Return the results for the number of states that gives as many rates."""
        failures: list[InputError] = []
        for size in [states] if states else range(1, _MOST_STATES + 1):
            try:
                if len(rates := self.results(size)) == size:
                    return rates
                raise self._refusal(f"it returns {len(rates)} rates for {size} states")
            except InputError as error:
                failures.append(error)
                if isinstance(error.__cause__, OverflowError):
                    break
        # Too few states, or too many, give an IndexError or a ValueError, and those say little.
        raise min(failures, key=lambda x: isinstance(x.__cause__, IndexError | ValueError))

    def results(self, size: int) -> list[Expression]:
        """Return the results for so many states."""
        forcing = np.array([argument(size + k) for k in range(self.inputs)], object)
        value = forcing[0] if len(forcing) == 1 else forcing

        def at(time: Expression) -> Any:
            if time is not _TIME:
                raise ArithmeticError("`f` is known only at the time `t`; use `--operator.delay`")
            return value

        failures = []
        for style in ([value], [forcing], [at]) if self.is_forced else ([],):
            try:
                return traced(lambda style=style: self._call(size, style))  # type: ignore[misc]
            except Exception as error:
                failures.append(error)
        failure = min(failures, key=lambda error: isinstance(error, TypeError))
        raise self._refusal(f"{type(failure).__name__}: {failure}") from failure

    def _call(self, size: int, forcing: list[Any]) -> list[Any]:
        state = np.array(list(map(argument, range(size))), object)
        first = size + self.inputs
        constants = {name: argument(first + self.constants.index(name)) for name in self.own}
        results = self.function(_TIME, state, *forcing, **constants)
        return list(results if isinstance(results, list | tuple) else np.ravel(results))

    def _refusal(self, cause: str) -> InputError:
        return InputError(
            f"`{self.name}` cannot serve as physics: {cause}. It must be a function of (t, y, f) "
            "that uses arithmetic, `if`, and the elementary functions of NumPy or `math`."
        )
