"""Training the Picard operator on fields."""

from collections.abc import Callable
from functools import partial
from typing import cast

from lfno.data import Trajectories
from lfno.inference.blueprint import Blueprint
from lfno.inference.surrogate import Surrogate
from lfno.operators.field_picard import FieldPicard
from lfno.training.fields.least_squares import FieldProblem, FieldSimulation
from lfno.training.fields.search import FieldSearch
from lfno.training.picard import PicardModule


class FieldPicardModule(PicardModule):
    """Fits `lfno.FieldPicard`: a search for the equation's form, then Levenberg-Marquardt.

    Args:
        operator: The operator to train.
        tolerance: The search stops at the first model with this validation error.
        search_budget: The most work the search may do, in about seconds on two cores.
    """

    trains, search = FieldPicard, FieldSearch

    def __init__(
        self,
        operator: Blueprint | Surrogate,
        *,
        tolerance: float = 2e-5,
        search_budget: float = 90.0,
    ) -> None:
        super().__init__(operator, tolerance=tolerance, search_budget=search_budget)

    @property
    def ridge(self) -> float:
        return 0.0

    def simulator(self, batch: Trajectories) -> Callable[[], FieldSimulation]:
        problem = FieldProblem.of(self.surrogate, batch, self.data.splits.spacing)
        return partial(problem.simulate, cast(FieldPicard, self.surrogate.operator))
