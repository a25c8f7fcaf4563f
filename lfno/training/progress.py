"""One progress bar for the whole fit, since an epoch here takes a fraction of a second."""

import math
import time
from typing import Any, cast

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

from lfno.training.module import OperatorModule
from lfno.training.schedules import budget_used

_SECONDS_BETWEEN_LINES = 10


class FitProgress(ProgressBar):
    """A live bar on a terminal, and a line every few seconds in a log."""

    def __init__(self) -> None:
        super().__init__()
        self._console = Console(stderr=True, markup=False, highlight=False)
        columns = BarColumn(20), TaskProgressColumn(), TimeElapsedColumn(), "{task.description}"
        self._bar = Progress(
            *columns,
            console=self._console,
            refresh_per_second=2,
            disable=not self._console.is_terminal,
        )
        self._task, self._printed_at = self._bar.add_task("", total=1), -math.inf

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()  # A spawned rank gets a console of its own.

    def disable(self) -> None:
        self._console.quiet = self._bar.disable = True

    def enable(self) -> None:
        self._console.quiet, self._bar.disable = False, not self._console.is_terminal

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._bar.start()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        used, metrics = budget_used(trainer), trainer.callback_metrics
        score = cast(OperatorModule, pl_module).surrogate.spec.score
        shown = [
            f"{name} {metrics[name]:.3g}"
            for name in ("train/loss", f"val/{score}")
            if name in metrics
        ]
        status = "  ".join([f"epoch {trainer.current_epoch}", *shown])
        self._bar.update(self._task, completed=used, description=status)
        if self._bar.disable and time.monotonic() - self._printed_at > _SECONDS_BETWEEN_LINES:
            self._console.print(f"{used:4.0%}  {status}")
            self._printed_at = time.monotonic()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._stop()

    def on_exception(self, *_: Any, **__: Any) -> None:
        self._stop()

    def _stop(self) -> None:
        if not self._bar.disable:
            self._bar.stop()
