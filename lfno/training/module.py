"""What training is for every operator, whatever its optimiser."""

import math
import time
from pathlib import Path
from typing import Any, ClassVar

import torch
from lightning.pytorch import LightningModule
from torch import Tensor
from torchmetrics import MetricCollection

from datamodules import TrajectoryData
from lfno.data import DataSpec, Trajectories
from lfno.errors import DivergenceError, InputError
from lfno.inference import checkpoint as checkpoint_format
from lfno.inference.blueprint import Blueprint
from lfno.inference.surrogate import Surrogate
from lfno.inference.uncertainty import Uncertainty
from lfno.training.metrics import standard_errors
from lfno.verdict import Stop

_DIVERGED = 1e4  # An untrained operator's relative error is about 1.


class OperatorModule(LightningModule):
    """Builds an operator for the data, scores it and checkpoints it. A subclass adds the step.

    Args:
        operator: What to build once the data module has given its `spec`, or a `Surrogate` to
            train further.
    """

    surrogate: Surrogate
    search_options: ClassVar[tuple[str, ...]] = ()
    """The options that act only before the first step, and so cannot change on resuming."""

    def __init__(self, operator: Blueprint | Surrogate) -> None:
        super().__init__()
        self.blueprint = operator.blueprint if isinstance(operator, Surrogate) else operator
        if isinstance(operator, Surrogate):
            self.surrogate = operator.train()
        self.stopped: Stop | None = None
        """Why the search stopped, if there was one."""
        self.journal: Path | None = None
        """A folder in which a search may keep its progress, so as to resume after a kill."""
        self.test_predictions: list[Tensor] | None = None
        """If this is a list, testing adds its predictions to it, on the CPU."""
        self.samples_seen = 0
        self._losses: list[Tensor] = []
        self._first_loss: Tensor | None = None

    @property
    def data(self) -> Any:
        """The trainer's data module."""
        data = getattr(self.trainer, "datamodule", None)
        if not hasattr(data, "spec"):
            raise InputError(
                "Pass the trainer a `datamodule` that has a `spec`, as `TrajectoryData` does."
            )
        return data

    def setup(self, stage: str) -> None:
        if not hasattr(self, "surrogate"):
            self.surrogate = self.build(self.data.spec)
        self.validation_errors, self.test_errors = map(self.new_errors, ("val/", "test/"))

    def new_errors(self, prefix: str) -> MetricCollection:
        """Return the standard metrics, for this surrogate's outputs and the trainer's device."""
        has_float64 = self.trainer.strategy.root_device.type != "mps"
        dtype = torch.float64 if has_float64 else torch.float32
        return standard_errors(self.surrogate.spec.names["response"], prefix, dtype)

    def on_fit_start(self) -> None:
        # They are those of the weights before this fit.
        self.surrogate.metrics, self.surrogate.uncertainty = {}, None
        self.data.narrow = self.trains_in_float32()

    def trains_in_float32(self) -> bool:
        """Whether the weights are in float32, and the data loses nothing to it."""
        return next(self.parameters()).dtype == torch.float32 and all(
            abs(centre) < 10 * deviation and 1e-15 < deviation < 1e15
            for each in self.surrogate.spec.statistics.values()
            for centre, deviation in zip(each.centre, each.deviation, strict=True)
        )

    def build(self, spec: DataSpec) -> Surrogate:
        """Construct the untrained surrogate."""
        surrogate = Surrogate(self.blueprint, spec)
        if not surrogate.traits.trainable_from_scratch:
            raise InputError(
                f"{self.blueprint.kind.__name__} gets its weights from `lfno construct`. Give that "
                "run's best.ckpt as `--ckpt_path`."
            )
        return surrogate

    def calibrate(self) -> None:
        """Measure the errors of the weights as they are, which `Surrogate.interval` needs."""
        self.surrogate.uncertainty = Uncertainty.of(self.surrogate, self.data.splits.validation)

    def data_to_fit(self, data: TrajectoryData) -> TrajectoryData:
        """Return the data module that `lfno fit` trains on. A subclass may prepare its samples."""
        return data

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        return self.surrogate(*args, **kwargs)

    def record_loss(self, loss: Tensor, batch: Trajectories) -> None:
        """Count a training step. Nothing is read back from the device until the epoch ends."""
        self._losses.append(loss.detach().clone())  # A CUDA graph reuses its output.
        if self._first_loss is None:
            self._first_loss = self._losses[0]
        if batch.share:
            self.samples_seen += round(len(batch) * self.trainer.world_size / batch.share)

    def on_train_epoch_start(self) -> None:
        self._since = time.perf_counter(), self.samples_seen

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        if self.trainer.global_step == self.trainer.max_steps:
            self.trainer.should_stop = True  # Lightning then validates, even within an epoch.

    def on_validation_epoch_start(self) -> None:
        self.log_training_loss()

    def on_train_epoch_end(self) -> None:
        self.log_training_loss()

    def log_training_loss(self) -> None:
        """Log the mean loss since the last call, or stop a fit that has diverged."""
        if not self._losses or self._first_loss is None:
            return
        both = torch.stack([torch.stack(self._losses).mean(), self._first_loss])
        loss, first = self.trainer.strategy.reduce(both).tolist()
        self._losses.clear()
        if not (math.isfinite(loss) and loss < _DIVERGED * max(abs(first), 1)):
            raise DivergenceError(
                f"Training diverged: the loss was {loss:.3g} in epoch {self.current_epoch}. Try a "
                "lower `--model.lr`, or `--optimizer.lr`."
            )
        (then, seen), self._since = self._since, (time.perf_counter(), self.samples_seen)
        speed = (self.samples_seen - seen) / (self._since[0] - then)
        progress = {"samples": float(self.samples_seen), "train/samples_per_second": speed}
        self.log_dict({"train/loss": loss} | progress, rank_zero_only=True)

    def validation_step(self, batch: Trajectories) -> None:
        self._score(batch, self.validation_errors)

    def test_step(self, batch: Trajectories) -> None:
        self._score(batch, self.test_errors, self.test_predictions)

    def predict_step(self, batch: Trajectories) -> Tensor:
        return self.surrogate.respond(batch, self.data.splits.spacing)

    def _score(
        self, batch: Trajectories, errors: MetricCollection, kept: list[Tensor] | None = None
    ) -> None:
        for block in batch.blocks() if batch.share else ():
            prediction = self.predict_step(block)
            errors.update(prediction, block.response, block.mask)
            if kept is not None:
                kept.append(prediction.cpu())

    def on_validation_epoch_end(self) -> None:
        self._log_errors(self.validation_errors)

    def on_test_epoch_end(self) -> None:
        self._log_errors(self.test_errors)

    def _log_errors(self, errors: MetricCollection) -> None:
        self.log_dict(errors.compute(), rank_zero_only=True)  # `compute` has summed over the ranks.
        errors.reset()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["lfno"] = checkpoint_format.describe(self.surrogate)
        checkpoint["module"] = type(self).__name__
        checkpoint["samples_seen"] = self.samples_seen
        checkpoint["stopped"] = self.stopped

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # One that `lfno.save` wrote holds only the surrogate.
        self.samples_seen = checkpoint.get("samples_seen", 0)
        self.stopped = checkpoint.get("stopped")
