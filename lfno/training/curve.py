"""The learning curve, as a CSV file with a row for each epoch."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np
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
_COSTS = "step", "seconds", "samples"
Curve = dict[str, np.ndarray]
"""A learning curve, by column."""


def append_row(path: Path, values: Mapping[str, Any]) -> None:
    """Add a row to a curve. A column with no value gets NaN."""
    with path.open("a") as file:
        print(_row(values), file=file)


def write(path: Path, curve: Curve) -> None:
    """Write a whole curve."""
    rows = [_row(dict(zip(curve, row, strict=True))) for row in zip(*curve.values(), strict=True)]
    write_bytes(path, "\n".join([",".join(COLUMNS), *rows, ""]).encode())


def _row(values: Mapping[str, Any]) -> str:
    counts = [str(int(values[name])) for name in COLUMNS[:2]]
    return ",".join(counts + [f"{float(values.get(name, 'nan')):.7g}" for name in COLUMNS[2:]])


def reached(curve: Curve) -> dict[str, float]:
    """Return the epochs, steps, seconds and samples that a curve has used."""
    used = {name: float(np.nanmax(curve[name], initial=0)) for name in _COSTS}
    return used | {"epoch": float(curve["epoch"].max(initial=-1) + 1)}


def joined(curves: list[Curve]) -> Curve:
    """Return the curves of fits that ran one after another, as the curve of one."""
    whole = {name: np.empty(0) for name in COLUMNS}
    for curve in curves:
        earlier = reached(whole)
        whole = {x: np.append(whole[x], curve[x] + earlier.get(x, 0)) for x in COLUMNS}
    return whole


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
