"""The program around the operators: reading files, starting up, and a whole fit."""

import copy
import tempfile
import time
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import torch
from lightning.pytorch import Callback, Trainer
from timing import compare, medians, python

from datamodules import FileData
from lfno.training import AdamModule
from lfno.training.schedules import budget_used
from sections.solvers import fitted

_ROWS = 1_000_000
_RECIPES = {"paper": ("fno", "lno", "lfno"), "tuned": ("fno", "lno", "lfno", "basis")}
_EPOCHS = {"paper": 24, "tuned": 5}


def reading(_: torch.device) -> None:
    """From a record of a million steps to its splits, against the format's own reader alone."""
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(_ROWS, 2)), columns=["f", "y"])
    with tempfile.TemporaryDirectory() as folder:
        csv, npz, hdf5 = (Path(folder, f"record.{kind}") for kind in ("csv", "npz", "h5"))
        table.to_csv(csv, index=False, float_format="%.6f")
        np.savez(npz, **table)
        with h5py.File(hdf5, "w") as file:
            file.update(table.items())

        def from_hdf5() -> list[np.ndarray]:
            with h5py.File(hdf5) as file:
                return [file[name][:] for name in table]

        def load(path: Path) -> object:
            return FileData(path, inputs="f", outputs="y", spacing=0.01).splits

        readers = {csv: lambda: pd.read_csv(csv), npz: lambda: dict(np.load(npz)), hdf5: from_hdf5}
        for path, reader in readers.items():
            compare(path.suffix, partial(load, path), {"reader": reader})


def startup(_: torch.device) -> None:
    """Whole processes, with the kernels cached."""
    jobs = {"import torch": python("-c", "import torch"), "lfno --help": python("-m", "lfno", "-h")}
    with tempfile.TemporaryDirectory() as folder:
        for operator in ("fno", "lno", "lfno", "picard"):
            run = Path(folder, operator)
            fitted("duffing_c05", operator, {"trainer.max_steps": 1}, run)
            code = f"import lfno; lfno.load({str(run)!r}).predict([[[0.0] * 2048]])"
            jobs[f"load and predict, {operator}"] = python("-c", code)
        seconds = medians(*jobs.values(), rounds=3)
    for name, taken in zip(jobs, seconds, strict=True):
        print(f"{name:52}{taken:.2f} s, {taken - seconds[0]:+.2f} s beside import torch")


def fit(device: torch.device) -> None:
    """Epochs of each recipe, with offline W&B and checkpoints, against a bare loop.

    The bare loop takes the same steps and validates as often. Its epochs run between the fit's.
    """
    for recipe, operators in _RECIPES.items():
        options = {
            "recipe": recipe,
            "trainer.max_epochs": _EPOCHS[recipe],
            "trainer.accelerator": device.type,
            "trainer.callbacks+": f"{__name__}.BareLoop",
        }
        for operator in operators:
            fitted("duffing_c05", operator, options)
            ours, bare = np.mean(BareLoop.epochs[1:], axis=0)  # The first loads the kernels.
            print(
                f"{f'{operator}, {recipe}':52}{1e3 * ours:.0f} ms an epoch | "
                f"bare {1e3 * bare:.0f} ms, {ours / bare - 1:+.0%}",
                flush=True,
            )


class BareLoop(Callback):
    """Before each epoch of a fit, times one of plain torch on a copy of the model."""

    epochs: list[tuple[float, float]]
    """The seconds of each epoch of the last fit, and of the bare one before it."""

    def on_train_start(self, trainer: Trainer, pl_module: AdamModule) -> None:
        self.model = copy.deepcopy(pl_module.surrogate)
        self.optimiser, self.last = pl_module.adam_for(self.model), None
        self.validation = pl_module.data.splits.validation[:].to(
            pl_module.device, dtype=torch.float32
        )
        BareLoop.epochs = []

    def on_train_epoch_start(self, trainer: Trainer, pl_module: AdamModule) -> None:
        trainer.strategy.checkpoint_io.teardown()  # A write under way counts against the fit.
        start, weights = time.perf_counter(), list(self.model.parameters())
        if self.last:
            self.epochs.append((start - self.last[1], self.last[1] - self.last[0]))
        step, progress = trainer.global_step, budget_used(trainer)
        for batch in trainer.train_dataloader:
            lesson = pl_module._lesson(self.model, batch.to(pl_module.device), step, progress)
            self.optimiser.zero_grad()
            pl_module.loss_of(self.model, *lesson).backward()
            if trainer.gradient_clip_val:
                torch.nn.utils.clip_grad_norm_(weights, trainer.gradient_clip_val)
            self.optimiser.step()
        with torch.no_grad():
            pl_module.loss_of(self.model, self.validation, pl_module.data.splits.spacing).item()
        self.last = start, time.perf_counter()
