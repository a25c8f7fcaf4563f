"""The program around the operators: reading files, starting up, and a whole fit."""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import torch
from lightning.pytorch import Callback, Trainer
from timing import Job, compare, medians

from datamodules import FileData
from lfno.training import AdamModule
from sections.solvers import fitted

_ROWS, _EPOCHS = 1_000_000, 60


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

    def python(*words: str) -> Job:
        return partial(subprocess.run, [sys.executable, *words], check=True, capture_output=True)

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
    """Epochs of the paper's recipe, with offline W&B and checkpoints, against a bare loop.

    The bare loop takes the same steps and validates as often. Its epochs run between the fit's.
    """
    for operator in ("fno", "lno", "lfno"):
        options = {
            "recipe": "paper",
            "trainer.max_epochs": _EPOCHS,
            "trainer.accelerator": device.type,
            "trainer.callbacks+": f"{__name__}.BareLoop",
        }
        start = time.perf_counter()
        fitted("duffing_c05", operator, options)
        whole, (ours, bare) = time.perf_counter() - start, np.array(BareLoop.epochs[2:]).T
        print(
            f"{operator:52}{1e3 * ours.mean():.0f} ms an epoch | bare {1e3 * bare.mean():.0f} ms, "
            f"{ours.mean() / bare.mean() - 1:+.0%} | "
            f"{whole - np.sum([*BareLoop.epochs, BareLoop.epochs[-1]]):.1f} s before and after"
        )


class BareLoop(Callback):
    """Before each epoch of a fit, times one of plain torch on a model of its own."""

    epochs: list[tuple[float, float]]
    """The seconds of each epoch of the last fit, and of the bare one before it."""

    def on_train_start(self, trainer: Trainer, pl_module: AdamModule) -> None:
        splits, device = pl_module.data.splits, pl_module.device
        self.train, self.validation = (
            x[:].to(device, dtype=torch.float32) for x in (splits.train, splits.validation)
        )
        self.model = pl_module.blueprint.build(pl_module.data.spec).to(device)
        self.optimiser = torch.optim.Adam(self.model.parameters(), 1e-3, fused=True)
        self.spacing, self.size, self.last = splits.spacing, pl_module.data.batch_size, None
        BareLoop.epochs = []

    def on_train_epoch_start(self, trainer: Trainer, pl_module: AdamModule) -> None:
        trainer.strategy.checkpoint_io.teardown()  # A write under way counts against the fit.
        start = time.perf_counter()
        if self.last:
            self.epochs.append((start - self.last[1], self.last[1] - self.last[0]))
        for samples in torch.randperm(len(self.train)).split(self.size):
            self.optimiser.zero_grad()
            pair = self.train.forcing, self.train.response
            self.error(*(x.index_select(0, samples.to(x.device)) for x in pair)).backward()
            self.optimiser.step()
        with torch.no_grad():
            self.error(self.validation.forcing, self.validation.response).item()
        self.last = start, time.perf_counter()

    def error(self, forcing: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
        misfit = self.model(forcing, self.spacing) - truth
        return (misfit.flatten(1).norm(dim=1) / truth.flatten(1).norm(dim=1)).mean()
