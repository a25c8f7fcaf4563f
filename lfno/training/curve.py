"""The learning curve, as a CSV file with a row for each epoch."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from lightning.pytorch import Callback, LightningModule, Trainer

from lfno.files import write_bytes
from lfno.training.module import OperatorModule

COLUMNS = (
    "epoch",
    "step",
    "seconds",
    "samples",
    "train/loss",
    "val/rel_l2",
    "val/rmse",
    "val/max_error",
    "val/nrmse",
)


def append_row(path: Path, values: Mapping[str, Any]) -> None:
    """Add a row to a curve. A column with no value gets NaN."""
    counts = [int(values[name]) for name in COLUMNS[:2]]
    others = [f"{float(values.get(name, 'nan')):.7g}" for name in COLUMNS[2:]]
    with path.open("a") as file:
        print(*counts, *others, sep=",", file=file)


class LearningCurve(Callback):
    """Appends to `path`. A resumed fit drops the rows past its checkpoint, and keeps the clock."""

    def __init__(self, path: Path) -> None:
        self.path, self.seconds, self._validated = path, 0.0, False

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._tick = time.monotonic()  # Before the model's own `setup`, whose search counts too.

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero:
            rows = self.path.read_text().split("\n")[1:-1] if self.path.exists() else []
            kept = [row for row in rows if int(row.split(",")[1]) <= trainer.global_step]
            # A curve of format 1 lacks the last column.
            kept = [row + ",nan" * (len(COLUMNS) - 1 - row.count(",")) for row in kept]
            write_bytes(self.path, "\n".join([",".join(COLUMNS), *kept, ""]).encode())

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._validated = not trainer.sanity_checking

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._tick, previous = time.monotonic(), self._tick
        self.seconds += self._tick - previous
        pl_module.log("seconds", self.seconds, rank_zero_only=True)
        cast(OperatorModule, pl_module).log_training_loss()
        validated, self._validated = self._validated, False
        if trainer.is_global_zero:
            metrics = {
                k: v for k, v in trainer.callback_metrics.items() if validated or "val/" not in k
            }
            place = {"epoch": trainer.current_epoch, "step": trainer.global_step}
            append_row(self.path, metrics | place)

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.seconds = state_dict["seconds"]
