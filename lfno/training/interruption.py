"""Stopping a fit at once, and resuming it to the same result."""

import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping

_SIGNALS = signal.SIGINT, signal.SIGTERM


class Resumable(Callback):
    """Makes SIGTERM act as Ctrl-C does, and restores what Lightning forgets or gets wrong.

    Lightning would exit with status 0 on SIGTERM, and would replace a new `patience` of the given
    `callbacks` with the checkpoint's.
    """

    def __init__(self, callbacks: Sequence[Callback] = ()) -> None:
        self.signal, self.trained, self._random = 0, False, None
        self._patience = [(x, x.patience) for x in callbacks if isinstance(x, EarlyStopping)]

    @contextmanager
    def signals(self) -> Iterator[None]:
        """Handle the signals for a while."""
        before = self._listen()
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.trained = True
        self._listen()  # Lightning has put its own handler first.
        for callback, patience in self._patience:
            callback.patience = patience
        if self._random is not None and trainer.is_global_zero:
            torch.set_rng_state(self._random)

    def state_dict(self) -> dict[str, Any]:
        return {"random": torch.get_rng_state()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._random = state_dict["random"]

    def _listen(self) -> dict[int, Any]:
        if threading.current_thread() is not threading.main_thread():
            return {}
        return {number: signal.signal(number, self._interrupt) for number in _SIGNALS}

    def _interrupt(self, number: int, frame: Any) -> None:
        self.signal = number
        raise KeyboardInterrupt
