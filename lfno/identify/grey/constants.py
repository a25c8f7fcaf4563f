"""A grey box's constants as unknowns of a descent. Each may be several weights of the model."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lfno.dynamics.grey_box import GreyBox
from lfno.identify.arrow import Arrow
from lfno.identify.marquardt import NormalEquations
from lfno.identify.rigs.model import Model
from lfno.identify.rigs.residuals import Problem, Simulation

_LINEAR_BELOW = 0.1  # Of its guess. Above this a constant moves by factors, and below it can turn.
_PRIOR = 3.0  # How many factors of e the prior's deviation is.
_NOTICEABLE = 0.01  # A constant with no guess has the size that moves the outputs by this much.
_LARGEST = 100.0  # Of the same, which keeps a wild step finite.


@dataclass(frozen=True)
class Constant:
    """Its weight is `size × sinh(u)`, so a guess that is off by a factor is off by a distance."""

    rows: list[int]
    """Of the model's weights, which hold it in the column of the constant 1."""
    guess: float
    size: float
    low: float
    high: float

    def value_in(self, model: Model) -> float:
        """Return what a model has for it."""
        return float(model.weights[self.rows[0], model.reads - 1])

    def unknown(self, value: float) -> float:
        """Return a value's distance from the guess, in deviations of the prior."""
        return float(np.arcsinh(value / self.size) - np.arcsinh(self.guess / self.size)) / _PRIOR

    def value(self, unknown: float) -> float:
        """Undo `unknown`."""
        angle = np.arcsinh(self.guess / self.size) + _PRIOR * unknown
        return float(self.size * np.sinh(angle.clip(-_LARGEST, _LARGEST)))

    def slope(self, value: float) -> float:
        """Return the derivative of `value` there."""
        return float(_PRIOR * np.hypot(self.size, value))


def constants_of(operator: GreyBox) -> dict[str, Constant]:
    """Return those that a fit can move. A guess of zero has the size 1, until it is `sized`."""
    constants = {}
    for name, rows in operator.rows.items():
        given = operator.guesses[name], *operator.bounds[name]
        guess, low, high = (value / operator.sizes[name] for value in given)
        if rows and low < high:
            own = [len(operator.dynamics) + row for row in rows]
            constants[name] = Constant(own, guess, _LINEAR_BELOW * abs(guess) or 1.0, low, high)
    return constants


def sized(constants: dict[str, Constant], problem: Problem) -> dict[str, Constant]:
    """Return the constants that are guessed to be zero, with a size that follows their effect."""
    simulation, found = problem.simulate(), dict[str, Constant]()
    if simulation.blew_up or all(constant.guess for constant in constants.values()):
        return found
    curvature = simulation.linearise().curvature.weights
    for name, constant in constants.items():
        places = problem.places(entries(problem.model, [constant]))
        effect = simulation.loss * np.sqrt(curvature[np.ix_(places, places)].sum())
        if not constant.guess and effect > 0:
            found[name] = replace(constant, size=_NOTICEABLE / effect)
    return found


def with_value(model: Model, constant: Constant, value: float) -> Model:
    """Return a model with one constant changed."""
    weights = model.weights.copy()
    weights[constant.rows, model.reads - 1] = value
    return replace(model, weights=weights)


def entries(model: Model, constants: Collection[Constant]) -> np.ndarray:
    """Return which of a model's weights hold some constants."""
    mask = np.zeros(model.weights.shape, bool)
    mask[[row for constant in constants for row in constant.rows], model.reads - 1] = True
    return mask


@dataclass(frozen=True, eq=False)
class Tied:
    """A problem whose unknowns are some constants, and then the rest of its own."""

    problem: Problem
    constants: list[Constant]

    @cached_property
    def _places(self) -> list[np.ndarray]:
        return [self.problem.places(entries(self.problem.model, [x])) for x in self.constants]

    @cached_property
    def _others(self) -> np.ndarray:
        others = np.ones(len(self.problem.pack()), bool)
        for places in self._places:
            others[places] = False
        return others

    def pack(self) -> np.ndarray:
        """Return the unknowns' present values."""
        own = [x.unknown(x.value_in(self.problem.model)) for x in self.constants]
        return np.concatenate([own, self.problem.pack()[self._others]])

    def untied(self, unknowns: np.ndarray) -> np.ndarray:
        """Return the problem's own unknowns."""
        values = np.empty(len(self._others))
        values[self._others] = unknowns[len(self.constants) :]
        for constant, places, unknown in zip(self.constants, self._places, unknowns, strict=False):
            values[places] = constant.value(unknown)
        return values

    def slopes(self, model: Model) -> np.ndarray:
        """Return the derivatives of the problem's shared unknowns by ours."""
        shared = len(self._others) - (
            0 if self.problem.starts is None else self.problem.starts.size
        )
        own = np.zeros((shared, len(self.constants)))
        for index, constant in enumerate(self.constants):
            own[self._places[index], index] = constant.slope(constant.value_in(model))
        return np.hstack([own, np.eye(shared)[:, self._others[:shared]]])

    def evaluate(self, unknowns: np.ndarray) -> "_Residuals":
        """March every window."""
        return _Residuals(self, self.problem.evaluate(self.untied(unknowns)))


class _Residuals:
    def __init__(self, tied: Tied, simulation: Simulation) -> None:
        self.tied, self.simulation, self.loss = tied, simulation, simulation.loss

    def linearise(self) -> NormalEquations:
        curvature, gradient, pull_back = self.simulation.linearise()
        slopes = self.tied.slopes(self.simulation.model)

        def chained(vector: np.ndarray) -> np.ndarray:
            return np.concatenate([vector[: len(slopes)] @ slopes, vector[len(slopes) :]])

        with np.errstate(all="ignore"):  # Overflow in a chaotic window fails the step.
            shared, arms = slopes.T @ curvature.weights @ slopes, curvature.arms @ slopes
            gradient = chained(gradient)
        return NormalEquations(
            Arrow(shared, arms, curvature.starts),
            gradient,
            (lambda other: chained(pull_back(other.simulation))) if pull_back else None,
        )
