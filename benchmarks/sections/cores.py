"""Whole fits by the command line: with and without a second core, and the first on a machine."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import torch
from timing import medians, python, seconds_of

_FITS = ("duffing_c05", "lfno"), ("lorenz_rho10", "picard")
_ONE_THREAD = {f"{pool}_NUM_THREADS": "1" for pool in ("OMP", "MKL", "OPENBLAS", "NUMBA")}
_BRIEFLY = {"lfno": ["--trainer.max_epochs", "1"], "picard": []}


class _Fit(NamedTuple):
    seconds: float
    """Of the whole process."""
    training: float
    error: float


def cores(_: torch.device) -> None:
    """Default fits over their time on one thread, from start to end and (in training alone)."""
    for task, operator in _FITS:
        words = ["--task", task, "--operator", operator]
        _fit([*words, "--trainer.max_time", "00:00:00:02"])  # Compiles kernels, and simulates.
        alone, quiet = _fit(words, **_ONE_THREAD), _fit(words)
        with ExitStack() as stack:
            busy = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(busy.kill)
            shared = _fit(words)
        cells = [f"{alone.seconds:.1f} s ({alone.training:.1f} s) on one thread"]
        for name, fit in ("quiet", quiet), ("beside a busy process", shared):
            whole, training = fit.seconds / alone.seconds, fit.training / alone.training
            cells.append(f"{name} {whole:.2f} ({training:.2f})")
        cells.append("same result" if quiet.error == shared.error else "RESULTS DIFFER")
        print(f"{f'{operator}, {task}':28}", " | ".join(cells), flush=True)


def first(_: torch.device) -> None:
    """A first fit, which compiles its kernels, and what a second spends outside training."""
    (lightning,) = medians(python("-c", "import lightning.pytorch"), rounds=2)
    for operator, options in _BRIEFLY.items():
        words = ["--task", "duffing_c05", "--operator", operator, *options]
        with tempfile.TemporaryDirectory() as kernels, tempfile.TemporaryDirectory() as data:
            caches = {"NUMBA_CACHE_DIR": kernels, "LFNO_CACHE_DIR": data}
            cold, warm = _fit(words, **caches), _fit(words, **caches)
        outside = warm.seconds - warm.training - lightning
        print(
            f"{operator:28} first {cold.seconds - warm.seconds:+.1f} s |",
            f"second {warm.seconds:.1f} s: training {warm.training:.1f},",
            f"importing Lightning {lightning:.1f}, the rest {outside:.1f}",
            flush=True,
        )


def _fit(words: list[str], **settings: str) -> _Fit:
    with tempfile.TemporaryDirectory() as folder:
        command = python(
            "-m", "lfno", "fit", *words, "--run_dir", folder, env=os.environ | settings
        )
        seconds = seconds_of(command)
        metrics = json.loads(Path(folder, "metrics.json").read_text())
    return _Fit(seconds, metrics["train/seconds"], metrics["test/rel_l2"])
