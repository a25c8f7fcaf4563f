"""Training the Picard operator on fields."""

from typing import Any

import torch

from lfno.data import DataSpec, Trajectories
from lfno.dynamics.field_picard import FieldPicard
from lfno.identify.effort import Effort
from lfno.identify.fields.method import FieldMethod
from lfno.identify.method import Experiments, Refinement
from lfno.inference.blueprint import Blueprint
from lfno.inference.surrogate import Surrogate
from lfno.training.picard import PicardModule


class _Search:
    def __init__(
        self, blueprint: Blueprint, spec: DataSpec, *data: Trajectories, **limits: float
    ) -> None:
        self.blueprint, self.limits = blueprint, limits
        self.method = FieldMethod(Experiments(spec, spec.spacing, data[0], data[1]))

    def run(self) -> tuple[Surrogate, Surrogate]:
        effort = Effort(self.limits["budget"], self.limits["seconds"])
        found = self.method.search(self.blueprint, effort, self.limits["tolerance"], 0)
        self.stopped = found.stop.name.lower().replace("_", " ")
        return found.surrogate, found.linear


class FieldPicardModule(PicardModule):
    """Fits `lfno.FieldPicard`: a search for the equation's form, then Levenberg-Marquardt.

    Args:
        operator: The operator to train.
        tolerance: The search stops at the first model with this validation error.
        search_budget: The most work the search may do, in about seconds on one core.
    """

    trains, search = FieldPicard, _Search

    def __init__(
        self,
        operator: Blueprint | Surrogate,
        *,
        tolerance: float = 2e-5,
        search_budget: float = 90.0,
    ) -> None:
        super().__init__(operator, tolerance=tolerance, search_budget=search_budget)
        self._refinement: Refinement | None = None

    def training_step(self, batch: Trajectories) -> None:
        if self._refinement is None:
            splits = self.data.splits
            train, validation = splits.train.in_memory(), splits.validation.in_memory()
            experiments = Experiments(self.surrogate.spec, splits.spacing, train, validation)
            self._refinement = FieldMethod(experiments).refinement(self.surrogate, {})
        loss, _ = self._refinement.step()
        optimizer: Any = self.optimizers()
        optimizer.optimizer.param_groups[0].update(optimizer.optimizer.defaults)
        optimizer.step()
        self.record_loss(torch.tensor(loss, device=self.device), batch)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.0)  # Only counts the steps.
