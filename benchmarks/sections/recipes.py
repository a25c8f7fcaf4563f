"""The default LFNO fit beside that of release 0.2.0, on the paper's ten tasks."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import torch

RELEASE = "bc57ea3"
TASKS = (
    *("duffing_c0", "duffing_c05", "lorenz_rho5", "lorenz_rho10", "pendulum_c05"),
    *("beam", "heat", "reaction_diffusion", "brusselator", "gray_scott"),
)
CHECKOUT = Path(__file__).resolve().parents[2]


class Outcome(NamedTuple):
    """Of one whole command."""

    seconds: float
    cpu_seconds: float
    error: float


def recipes(_: torch.device, tasks: tuple[str, ...] = TASKS) -> None:
    """Default LFNO fits by the command line, over those of release 0.2.0. It takes half an hour."""
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        release, archive = Path(folder, "release"), Path(folder, "release.tar")
        subprocess.run(["git", "archive", "-o", archive, RELEASE], cwd=CHECKOUT, check=True)
        shutil.unpack_archive(archive, release)
        for task in tasks:
            for code in (release, CHECKOUT):  # Makes the data, and compiles the kernels.
                fit(code, task, "--trainer.max_steps", "2")
            before, now = fit(release, task), fit(CHECKOUT, task)
            ratios.append([new / old for new, old in zip(now, before, strict=True)])
            print(f"{task:20}{_described(now)} | before: {_described(before)}", flush=True)
    means = Outcome(*map(geometric_mean, zip(*ratios, strict=True)))
    print(
        f"geometric mean: {means.seconds:.2f} of the time, {means.cpu_seconds:.2f} of the CPU "
        f"time, {means.error:.2f} of the test error (at worst {max(x[-1] for x in ratios):.2f})"
    )


def fit(code: Path, task: str, *options: str) -> Outcome:
    """Fit a task with the default LFNO of some checkout."""
    with tempfile.TemporaryDirectory() as folder:
        words = ["--task", task, "--operator", "lfno", "--run_dir", "run", *options]
        settings, started = os.environ | {"PYTHONPATH": str(code)}, os.times()
        command = [sys.executable, "-m", "lfno", "fit", *words]
        subprocess.run(command, cwd=folder, env=settings, check=True, capture_output=True)
        _, _, user, system, wall = (b - a for a, b in zip(started, os.times(), strict=True))
        metrics = json.loads(Path(folder, "run", "metrics.json").read_text())
    return Outcome(wall, user + system, metrics["test/rel_l2"])


def _described(outcome: Outcome) -> str:
    return f"{outcome.error:.3g} in {outcome.seconds:.0f} s ({outcome.cpu_seconds:.0f} s of CPU)"
