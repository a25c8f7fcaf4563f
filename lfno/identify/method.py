"""What training asks of a way to identify an operator. Rigs have one, and fields another."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

from lfno.data import DataSpec, Trajectories
from lfno.identify.effort import Effort
from lfno.identify.search import Stop
from lfno.inference.blueprint import Blueprint
from lfno.inference.surrogate import Surrogate
from lfno.inference.uncertainty import Uncertainty


@dataclass(frozen=True)
class Experiments:
    """The data that a model is identified from, in physical units. It holds no test data."""

    spec: DataSpec
    spacing: tuple[float, ...]
    train: Trajectories
    validation: Trajectories
    records: list[Trajectories] = field(default_factory=list)
    """Where `train` is windows of continuous records, those records uncut."""
    periodic: bool = False
    """Whether each of those is one period of a steady state."""


@dataclass
class Found:
    """The result of a search."""

    surrogate: Surrogate
    linear: Surrogate | None
    """The best linear model, which the verdict quotes."""
    stop: Stop | None
    """Both are None where the model's form was given, as a grey box's is."""
    notes: dict[str, Any] = field(default_factory=dict)
    """Tensors and plain values that the refinement goes on from. They are checkpointed."""


class Refinement(ABC):
    """The descent on all of the training data that follows a search, a step for each epoch."""

    @abstractmethod
    def step(self) -> tuple[float, bool]:
        """Move the surrogate's weights. Return the loss, and whether another step could gain."""

    @abstractmethod
    def notes(self) -> dict[str, Any]:
        """Return what a resumed refinement needs in order to take the same steps."""


class Method(ABC):
    """Identifies one class of operator."""

    tolerance: ClassVar[float]
    """The validation error that needs no lowering, unless the user gives another."""

    def __init__(self, experiments: Experiments) -> None:
        self.experiments = experiments

    @abstractmethod
    def budget(self) -> float:
        """Return the work that a search of this data gets, unless the user gives another."""

    @abstractmethod
    def search(self, blueprint: Blueprint, effort: Effort, tolerance: float, seed: int) -> Found:
        """Find a model that keeps the blueprint's own options. There always is one."""

    @abstractmethod
    def refinement(self, surrogate: Surrogate, notes: dict[str, Any]) -> Refinement:
        """Start from a surrogate. The notes are empty if it was not found on this data."""

    def uncertainty(
        self, surrogate: Surrogate, blueprint: Blueprint, notes: dict[str, Any]
    ) -> Uncertainty:
        """Measure the errors of a finished model, which was searched for with this blueprint."""
        return Uncertainty.of(surrogate, self.experiments.validation)
