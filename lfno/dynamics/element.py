"""What a kind of nonlinearity has to say about itself. The rest of lfno follows from that."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numba
import numpy as np
from numba.core.types.function_type import CompileResultWAP

from lfno.core.dispatch import kernel
from lfno.dynamics.lanes import inlined
from lfno.errors import InputError
from lfno.plugins import import_all

_FLOATS = numba.types.CPointer(numba.float64)
SIGNATURE = numba.void(_FLOATS, _FLOATS, numba.float64, numba.intp)
"""Of `Element.compiled`: (arguments, values, reach, lanes)."""

_defined: dict[str, "Element"] = {}


@dataclass
class Signals:
    """What a new unit could listen to. Each signal is a row of weights on (state, input, 1).

    All are centred, and scaled to a deviation of 1.
    """

    outputs: np.ndarray
    velocities: np.ndarray
    """The outputs' rates of change."""
    inputs: np.ndarray
    states: np.ndarray
    one: np.ndarray
    """The constant 1."""
    covariance: np.ndarray
    """Of (state, input, 1)."""
    random: np.random.Generator

    def mixture(self) -> np.ndarray:
        """Draw a blend of a few states and inputs."""
        sources = np.vstack([self.states, self.inputs])
        # Heavy tails let some draws follow one source, and others many.
        row = self.random.standard_t(2, len(sources)) @ sources
        return row / np.sqrt(row @ self.covariance @ row + np.finfo(float).tiny)

    def plain(self) -> np.ndarray:
        """Draw an output, a velocity, an input or a mixture."""
        kinds = [self.outputs, self.velocities, self.inputs, self.mixture()[None]]
        kinds = [rows for rows in kinds if len(rows)]
        return self.random.choice(kinds[self.random.integers(len(kinds))])


class Element(ABC):
    """A function of one or two arguments, each of which is affine in the state and the input.

    A unit is one use of an element in a model. Defining a subclass is all it takes for the search
    to try it, and for a checkpoint that names it to load.
    """

    name: ClassVar[str]
    arguments: ClassVar[int] = 1

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            _defined[cls.name] = cls()

    @staticmethod
    @abstractmethod
    def evaluate(a: Any, b: Any, reach: Any) -> tuple[Any, Any, Any]:
        """Return the value, and its slopes in `a` and in `b`, using arithmetic and `maths` alone.

        `reach` lies well past any `a` seen in training. Beyond it the value should grow no faster
        than a line, so that a simulation cannot run away.
        """

    def apply(self, arguments: Sequence[Any], reach: Any) -> tuple[Any, ...]:
        """Return the value, and then the slope in each argument."""
        return self.evaluate(arguments[0], arguments[-1], reach)[: 1 + self.arguments]

    def propose(self, signals: Signals) -> list[np.ndarray]:
        """Return first guesses for a new unit: for each, a row of weights for every argument."""
        return [np.stack([signals.plain() for _ in range(self.arguments)]) for _ in range(4)]

    def compiled(self) -> Any:
        """Return a kernel that evaluates several lanes, and replaces each argument by its slope.

        Argument k of lane j is `arguments[k * lanes + j]`.
        """
        evaluate, last = inlined(self.evaluate), self.arguments - 1

        def evaluate_lanes(arguments: Any, values: Any, reach: float, lanes: int) -> None:
            for j in range(lanes):
                value, by_a, by_b = evaluate(arguments[j], arguments[last * lanes + j], reach)
                values[j] = value
                arguments[last * lanes + j] = by_b
                arguments[j] = by_a

        return kernel(no_cfunc_wrapper=False)(evaluate_lanes)

    @cached_property
    def address(self) -> int:
        """Where the marching kernels find `compiled`."""
        # The code lives as long as its kernel, so two threads that both get here must share one.
        own = vars(self).setdefault("_compiled", self.compiled())
        own.compile(SIGNATURE)
        compiled: Any = CompileResultWAP(own.overloads[SIGNATURE.args])
        return int(compiled.address)

    def __reduce__(self) -> tuple[Any, ...]:
        return named, (self.name,)  # An address means nothing in another process.

    def __repr__(self) -> str:
        return self.name


def elements() -> dict[str, Element]:
    """Return every element by name: those in `lfno.dynamics.elements`, and the user's own."""
    import_all("lfno.dynamics.elements")
    return dict(sorted(_defined.items()))


def named(name: str) -> Element:
    """Return one element."""
    if name not in (known := elements()):
        raise InputError(
            f"There is no element {name!r}. Choose from {', '.join(known)}, or first import the "
            "module that defines it."
        )
    return known[name]
