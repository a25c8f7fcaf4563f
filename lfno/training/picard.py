"""Training the Picard operator: a search for its size, then Levenberg-Marquardt on all the data."""

import math
import time
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, ClassVar, cast

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from lfno.data import DataSpec, Trajectories
from lfno.errors import InputError
from lfno.inference import checkpoint as checkpoint_format
from lfno.inference.blueprint import Blueprint
from lfno.inference.surrogate import Surrogate
from lfno.operators.picard import Picard
from lfno.training.growth import RIDGE
from lfno.training.least_squares import LeastSquares, Simulation
from lfno.training.marquardt import LevenbergMarquardt
from lfno.training.module import OperatorModule
from lfno.training.ranks import on_rank_zero
from lfno.training.schedules import charge, seconds_left
from lfno.training.search import Search, stride_for


class PicardModule(OperatorModule):
    """Fits `lfno.Picard` by Levenberg-Marquardt, one iteration for each batch.

    Before the fit, a search chooses the size and the starting weights. The best linear model that
    it finds is tested too, as `test/linear_nrmse` and `test/linear_rel_l2`.

    Args:
        operator: The operator to train.
        tolerance: The search stops at the first model with this validation error.
        search_budget: The most work the search may do, in about seconds on two cores.
    """

    trains: ClassVar[type[nn.Module]] = Picard
    search: ClassVar[Any] = Search
    search_options = "tolerance", "search_budget"

    def __init__(
        self,
        operator: Blueprint | Surrogate,
        *,
        tolerance: float = 1e-5,
        search_budget: float = 60.0,
    ) -> None:
        super().__init__(operator)
        if not issubclass(self.blueprint.kind, self.trains):
            raise InputError(
                f"{type(self).__name__} trains lfno.{self.trains.__name__}, not "
                f"{self.blueprint.kind.__name__}."
            )
        if not (tolerance >= 0 and 0 < search_budget < math.inf):
            raise InputError(
                "`tolerance` cannot be negative, and `search_budget` must be positive."
            )
        self.automatic_optimization = False
        self.tolerance, self.search_budget = tolerance, search_budget
        self._linear: dict[str, Any] | None = None

    @property
    def ridge(self) -> float:
        """The pull to small weights."""
        return RIDGE

    def build(self, spec: DataSpec) -> Surrogate:
        chosen, self._linear, self.stopped, seconds = on_rank_zero(partial(self._search, spec))
        charge(self.trainer, seconds)
        return checkpoint_format.restore(chosen, self.blueprint.kind)

    def _search(self, spec: DataSpec) -> list[Any]:
        """Return the chosen model, the linear one, why the search stopped, and its seconds."""
        started, splits = time.monotonic(), self.data.splits
        search = partial(
            self.search,
            self.blueprint,
            spec,
            splits.train.in_memory(),
            splits.validation.in_memory(),
            tolerance=self.tolerance,
            budget=self.search_budget,
        )
        if (seconds := 0.8 * seconds_left(self.trainer)) < math.inf:
            with torch.random.fork_rng(devices=[]):
                search(seconds=0).run()  # Compiles the kernels, outside `max_time`.
            started = time.monotonic()
        searching = search(seconds=seconds)
        found = map(checkpoint_format.snapshot, searching.run())
        return [*found, searching.stopped, time.monotonic() - started]

    def configure_optimizers(self) -> Optimizer:
        return LevenbergMarquardt(
            own_weights(self.surrogate.operator), damping=1e-6, ridge=self.ridge
        )

    def simulator(self, batch: Trajectories) -> Callable[[], Any]:
        """Return what simulates a batch at the current weights."""
        operator = cast(Picard, self.surrogate.operator)
        problem = LeastSquares.of(self.surrogate, batch, self.data.splits.spacing[0], self._stride)
        return partial(problem.before_blow_up(operator).simulate, operator)

    @cached_property
    def _stride(self) -> int:
        # At half the search's step, the integrator's own error is a sixteenth.
        options, splits = self.surrogate.blueprint.options, self.data.splits
        given = {name: value for name, value in options.items() if value is not None}
        return max(1, stride_for(given, splits.spacing[0], splits.train.in_memory()) // 2)

    def training_step(self, batch: Trajectories) -> None:
        simulate = self.simulator(batch)

        def mean_over_ranks(value: Tensor) -> Tensor:
            weighted = value * batch.share if batch.share else torch.zeros_like(value)
            return self.trainer.strategy.reduce(weighted.to(self.device)).cpu()

        optimizer: Any = self.optimizers()
        loss = optimizer.step(evaluate=lambda: _Shared(simulate(), mean_over_ranks))
        self.record_loss(torch.tensor(loss, device=self.device), batch)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        self.linear_errors = self.new_errors("")

    def test_step(self, batch: Trajectories) -> None:
        super().test_step(batch)
        if self._linear and batch.share:
            linear = checkpoint_format.restore(self._linear, self.blueprint.kind).to(self.device)
            prediction = linear.respond(batch, self.data.splits.spacing)
            self.linear_errors.update(prediction, batch.response, batch.mask)

    def on_test_epoch_end(self) -> None:
        super().on_test_epoch_end()
        if self._linear:
            errors = self.linear_errors.compute()
            for name in ("nrmse", "rel_l2"):
                self.log(f"test/linear_{name}", errors[name], rank_zero_only=True)
            self.linear_errors.reset()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["linear"] = self._linear

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self._linear = checkpoint.get("linear")


def own_weights(operator: nn.Module) -> list[Tensor]:
    """Return the weights, less those of an ensemble's other members, which stay as found."""
    return [x for name, x in operator.named_parameters() if not name.startswith("peers.")]


class _Shared:
    """One rank's simulation, seen as the whole batch's: the normal equations add over samples."""

    def __init__(self, local: Simulation, mean: Callable[[Tensor], Tensor]) -> None:
        self.local, self.mean = local, mean
        self.loss = float(mean(local.errors.mean()))

    def linearise(self) -> tuple[Tensor, Callable[["_Shared"], Tensor]]:
        curvature, pull_back = self.local.linearise()
        return self.mean(curvature), lambda other: self.mean(pull_back(other.local))
