"""Keeping `best.ckpt` and `last.ckpt` in a run folder."""

import math
import time
from concurrent.futures import Future, ThreadPoolExecutor
from os import PathLike
from pathlib import Path
from typing import Any, cast

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO

from lfno.files import write_bytes
from lfno.inference import checkpoint as checkpoint_format
from lfno.training import storable
from lfno.training.module import OperatorModule


class AtomicCheckpointIO(TorchCheckpointIO):
    """A kill or a full disk leaves the previous checkpoint whole.

    Training goes on while one of the `frequent` files is written. A write starts only once the one
    before has succeeded, so `last.ckpt` never gets ahead of `best.ckpt`.
    """

    def __init__(self, *frequent: Path) -> None:
        super().__init__()
        self.frequent = frequent
        self._writing: Future[None] | None = None

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | PathLike[str], storage_options: Any = None
    ) -> None:
        content, writer = checkpoint_format.serialise(checkpoint), ThreadPoolExecutor(1)
        self.teardown()
        self._writing = writer.submit(write_bytes, Path(path), content)
        writer.shutdown(wait=False)
        if Path(path) not in self.frequent:
            self.teardown()

    def teardown(self) -> None:
        """Wait for the write under way, and raise its error if it has one."""
        writing, self._writing = self._writing, None
        if writing:
            writing.result()


class BestAndLast(Checkpoint):
    """Saves the best epoch by the data's score, and the latest one every few `seconds`."""

    def __init__(self, folder: Path, seconds: float = 5.0) -> None:
        self.folder, self.seconds = folder, seconds
        self.best = math.inf
        self._saved_at = -math.inf

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        storable.check_trainer(trainer)
        if not trainer.strategy.broadcast((self.folder / "best.ckpt").exists()):
            self.best = math.inf  # The score restored is that of another folder's checkpoint.

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        score = cast(OperatorModule, pl_module).surrogate.spec.score
        error = float(trainer.callback_metrics.get(f"val/{score}", math.inf))
        if error < self.best:
            self.best = error
            trainer.save_checkpoint(self.folder / "best.ckpt", weights_only=False)
        if trainer.strategy.broadcast(time.monotonic() - self._saved_at > self.seconds):
            self._save_last(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._save_last(trainer)
        if self.best == math.inf:  # It never validated.
            trainer.save_checkpoint(self.folder / "best.ckpt", weights_only=False)

    def _save_last(self, trainer: Trainer) -> None:
        trainer.save_checkpoint(self.folder / "last.ckpt", weights_only=False)
        self._saved_at = time.monotonic()

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best = state_dict["best"]
