"""Training the Picard operator on measured records."""

from lfno.inference.blueprint import Blueprint
from lfno.inference.surrogate import Surrogate
from lfno.training.picard import PicardModule
from lfno.training.record_search import RecordSearch, ridge_for


class RecordPicardModule(PicardModule):
    """Fits `lfno.Picard` to windows of long records, with a search that allows for noise.

    Args:
        operator: The operator to train.
        tolerance: The search stops at the first model with this validation error.
        search_budget: The most work the search may do, in about seconds on two cores.
    """

    search = RecordSearch

    def __init__(
        self,
        operator: Blueprint | Surrogate,
        *,
        tolerance: float = 1e-5,
        search_budget: float = 120.0,
    ) -> None:
        super().__init__(operator, tolerance=tolerance, search_budget=search_budget)

    @property
    def ridge(self) -> float:
        return ridge_for(self.data.splits.train.in_memory())
