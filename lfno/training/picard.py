"""Training a Picard operator: a search for its form, and then a descent on all of the data."""

import hashlib
import math
import time
from collections.abc import Callable
from typing import Any

import torch
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.optim import Optimizer

from lfno.data import DataSpec, Trajectories
from lfno.errors import InputError
from lfno.identify.crew import Crew
from lfno.identify.effort import Effort
from lfno.identify.method import Experiments, Method, Refinement
from lfno.identify.methods import method_for
from lfno.inference import checkpoint as checkpoint_format
from lfno.inference.blueprint import Blueprint
from lfno.inference.surrogate import Surrogate
from lfno.training.module import OperatorModule
from lfno.training.ranks import led_by_rank_zero, on_rank_zero
from lfno.training.schedules import charge, seconds_left

_SEARCH_SHARE = 0.8  # Of `max_time`.
_WARM_UP = 0.5  # The work of a search that only serves to compile the kernels.


class PicardModule(OperatorModule):
    """Fits `lfno.Picard` or `lfno.FieldPicard`.

    A search finds the model's form and weights before the fit. Each training step is then one of
    Levenberg-Marquardt on all of the data, until those gain no more. The best linear model is
    tested too, as `test/linear_nrmse` and `test/linear_rel_l2`.

    Args:
        operator: The operator to train.
        tolerance: The search stops at the first model with this validation error. By default 1e-5,
            or 2e-5 on fields.
        search_budget: The most work the search may do, in about seconds on one core. By default
            it depends on the data, from 60 to 300.
    """

    search_options = "tolerance", "search_budget"

    def __init__(
        self,
        operator: Blueprint | Surrogate,
        *,
        tolerance: float | None = None,
        search_budget: float | None = None,
    ) -> None:
        super().__init__(operator)
        self._method_class = method_for(self.blueprint.kind)
        self.tolerance = self._method_class.tolerance if tolerance is None else tolerance
        if not (self.tolerance >= 0 and (search_budget is None or 0 < search_budget < math.inf)):
            raise InputError(
                "`tolerance` cannot be negative, and `search_budget` must be positive."
            )
        self.automatic_optimization, self.search_budget = False, search_budget
        self._linear: dict[str, Any] | None = None
        self._notes: dict[str, Any] = {}
        """What the refinement goes on from, under the fingerprint of the data that it is for."""
        self._refinement: Refinement | None = None

    def _method(self) -> Method:
        data, splits = self.data, self.data.splits
        train, validation = splits.train.in_memory(), splits.validation.in_memory()
        return self._method_class(
            Experiments(
                data.spec, splits.spacing, train, validation, splits.records, splits.periodic
            )
        )

    def build(self, spec: DataSpec) -> Surrogate:
        with _one_blas_thread():
            chosen, self._linear, self.stopped, notes, seconds = led_by_rank_zero(self._search)
        self._notes = {self._fingerprint(): notes}
        charge(self.trainer, seconds)
        return checkpoint_format.restore(chosen, self.blueprint.kind)

    def _search(self, crew: Crew) -> list[Any]:
        """Return the chosen and the linear model, why it stopped, its notes and its seconds."""
        method, seed = self._method(), int(torch.randint(2**31, ()))
        if (seconds := _SEARCH_SHARE * seconds_left(self.trainer)) < math.inf:
            method.search(self.blueprint, Effort(_WARM_UP), self.tolerance, seed)
        started = time.monotonic()
        effort = Effort(self.search_budget or method.budget(), seconds, self.journal, crew)
        found = method.search(self.blueprint, effort, self.tolerance, seed)
        chosen = checkpoint_format.snapshot(found.surrogate)
        linear = None if found.linear is None else checkpoint_format.snapshot(found.linear)
        stop = None if found.stop is None else found.stop.value
        return [chosen, linear, stop, found.notes, time.monotonic() - started]

    def _fingerprint(self) -> str:
        spec, count = self.data.spec, len(self.data.splits.train)
        return hashlib.sha256(repr((spec.statistics, spec.shape, count)).encode()).hexdigest()

    def configure_optimizers(self) -> Optimizer:
        # An ensemble's other members stay as found.
        named = self.surrogate.operator.named_parameters()
        return _Stepping([weight for name, weight in named if not name.startswith("peers.")], {})

    def training_step(self, batch: Trajectories) -> None:
        optimizer: Any = self.optimizers()
        loss, could_gain = optimizer.step(take=self._take_a_step)
        self.record_loss(torch.tensor(loss, device=self.device), batch)
        self.trainer.should_stop = self.trainer.should_stop or not could_gain

    def _take_a_step(self) -> tuple[float, bool]:
        loss, could_gain, notes, weights = on_rank_zero(self._refine)
        self._notes = {self._fingerprint(): notes}
        self.surrogate.load_state_dict(weights)
        return loss, could_gain

    def _refine(self) -> tuple[float, bool, dict[str, Any], dict[str, Tensor]]:
        if self._refinement is None:
            notes = self._notes.get(self._fingerprint(), {})
            self._refinement = self._method().refinement(self.surrogate, notes)
        with _one_blas_thread():
            loss, could_gain = self._refinement.step()
        weights = {name: x.cpu() for name, x in self.surrogate.state_dict().items()}
        return loss, could_gain, self._refinement.notes(), weights

    def calibrate(self) -> None:
        notes = self._notes.get(self._fingerprint(), {})
        with _one_blas_thread():
            found = self._method().uncertainty(self.surrogate, self.blueprint, notes)
        self.surrogate.uncertainty = found

    def on_fit_end(self) -> None:
        self._refinement = None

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
        checkpoint["linear"], checkpoint["refinement"] = self._linear, self._notes

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self._linear, self._notes = checkpoint.get("linear"), checkpoint.get("refinement", {})


def _one_blas_thread() -> threadpool_limits:
    """The windows have the threads, and a seed then repeats on any number of them."""
    return threadpool_limits(limits=1, user_api="blas")


class _Stepping(Optimizer):
    """Lets Lightning count a refinement's steps, and run its hooks around them."""

    def step(self, closure: Any = None, *, take: Callable[[], Any]) -> Any:  # type: ignore[override]
        if closure is not None:
            closure()
        return take()
