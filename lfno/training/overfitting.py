"""Ending a fit that has begun to learn its training data by heart."""

import math
from typing import Any, cast

from lightning.pytorch import Callback, LightningModule, Trainer

from lfno.training.module import OperatorModule

_PATIENCE = 5  # Epochs.
_BY_HEART = 0.25  # A training loss below this share of the validation error.


class StopOverfitting(Callback):
    """Stops once validation has stalled far above the training loss.

    `EarlyStopping` would also end a fit that is only waiting for its learning rate to fall.
    """

    def __init__(self) -> None:
        self.best, self.best_epoch = math.inf, 0

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        score, metrics = (
            cast(OperatorModule, pl_module).surrogate.spec.score,
            trainer.callback_metrics,
        )
        error, loss = (float(metrics.get(x, math.nan)) for x in (f"val/{score}", "train/loss"))
        if error < self.best:
            self.best, self.best_epoch = error, trainer.current_epoch
        if trainer.current_epoch - self.best_epoch >= _PATIENCE and loss < _BY_HEART * error:
            trainer.should_stop = True

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best, "best_epoch": self.best_epoch}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best, self.best_epoch = state_dict["best"], state_dict["best_epoch"]
