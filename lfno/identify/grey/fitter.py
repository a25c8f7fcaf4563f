"""A rig's fitter that moves only a grey box's constants, its starts and its correction."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from lfno.dynamics.formula import Formula
from lfno.identify.grey.constants import Constant, Tied, entries, with_value
from lfno.identify.marquardt import Solution
from lfno.identify.rigs.fitter import Fitter
from lfno.identify.rigs.model import Model
from lfno.identify.rigs.residuals import Problem, Starts
from lfno.identify.rigs.windows import Stretch


class GreyModel(Model):
    """The physics is its first units, and any later ones are the correction."""

    def __str__(self) -> str:
        parts = [f"{count} {name}" for name, count in correction_of(self).items()]
        return f"the physics with a correction of {', '.join(parts) or 'nothing'}"


def correction_of(model: Model) -> dict[str, int]:
    """Count a model's learned units by their element."""
    return dict(Counter(unit.name for unit in model.units if not isinstance(unit, Formula)))


@dataclass
class GreyFitter(Fitter):
    """Descends on the constants, each of which may be several of a model's weights."""

    step: float = 1.0
    """The time between samples."""
    constants: dict[str, Constant] = field(default_factory=dict)
    corrected: list[int] = field(default_factory=list)
    """The states whose rates a correction may add to."""

    def on(self, stretches: list[Stretch]) -> "GreyFitter":
        return cast(GreyFitter, super().on(stretches))

    def problem(self, model: Model, starts: Starts, stride: int) -> Problem:
        free = entries(model, self.constants.values())
        physics = len(model.units) - sum(correction_of(model).values())
        if physics < len(model.units):
            free[self.corrected, model.reads - 1] = True
            free[self.corrected, model.reads + physics :] = True
            free[model.first_argument[physics] : model.first_argument[-1], : model.reads] = True
        return replace(super().problem(model, starts, stride), blocks=(), free=free)

    def tied(self, problem: Problem) -> Tied:
        """Return a problem in terms of the constants that it leaves free."""
        free = problem.free[:, problem.model.reads - 1]
        return Tied(problem, [x for x in self.constants.values() if free[x.rows[0]]])

    def descend(self, problem: Problem, **limits: Any) -> tuple[Problem, Solution]:
        """A constant that ends past a bound is held there, and the descent is repeated."""
        free = problem.free
        while True:
            tied = self.tied(problem)
            unknowns = tied.pack()
            prior = np.full(len(unknowns), 1 / max(problem.counted.sum(), 1))
            prior[len(unknowns) - _starts(problem).size :] = 0  # The physics gives them their size.
            solution = self.effort.minimise(tied.evaluate, unknowns, prior=prior, **limits)
            model, starts = problem.unpack(tied.untied(solution.weights))
            outside = [x for x in tied.constants if not x.low <= x.value_in(model) <= x.high]
            if not outside:
                return replace(problem, model=model, starts=starts, free=free), solution
            bound = min(max(outside[0].value_in(model), outside[0].low), outside[0].high)
            problem = held(
                replace(problem, model=with_value(problem.model, outside[0], bound)), outside[:1]
            )


def held(problem: Problem, constants: list[Constant]) -> Problem:
    """Return a problem in which some constants keep their values."""
    return replace(problem, free=problem.free & ~entries(problem.model, constants))


def _starts(problem: Problem) -> np.ndarray:
    return problem.model.start if problem.starts is None else problem.starts
