"""Kill a fit at 20 random moments, and check that each resumes to the uninterrupted result.

    python benchmarks/faults.py [options of lfno fit]

Each fit is forked once the imports are done, and saves `last.ckpt` after every epoch and not
every few seconds. So the kills fall on the fit's own work, and some of them on a write.
"""

import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from unittest.mock import patch

import lfno
from lfno.cli.main import main as command
from lfno.inference import checkpoint
from lfno.reporting.run import Run
from lfno.runs import single
from lfno.training.checkpoints import BestAndLast

KILLS = 20
FIT = (
    "fit --task duffing_c05 --data.samples 20 --data.steps 64 --data.batches_per_epoch 10 "
    "--trainer.max_epochs 60 --trainer.enable_progress_bar false --ckpt_path last"
)


def train(run: Run) -> None:
    every_epoch = patch.object(single, "BestAndLast", partial(BestAndLast, seconds=0))
    with every_epoch, Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere):
        command([*FIT.split(), *sys.argv[1:], f"--run_dir={run.folder}"])


def survives(run: Run, seconds: float | None = None) -> bool:
    """Start or resume a fit, and kill it if it takes longer than `seconds`."""
    process = multiprocessing.get_context("fork").Process(target=train, args=(run,))
    process.start()
    process.join(seconds)
    process.kill()
    process.join()
    if process.exitcode not in (0, -signal.SIGKILL):
        sys.exit(f"The fit in {run.folder} failed.")
    return process.exitcode == 0


def difference(run: Run, whole: Run) -> float:
    """Return the largest difference in any weight of both checkpoints, or in the test error."""
    gaps = [run.read_metrics()["test/rel_l2"] - whole.read_metrics()["test/rel_l2"]]
    for files in (run.best, whole.best), (run.last, whole.last):
        ours, theirs = (checkpoint.read(file)["state_dict"] for file in files)
        gaps += [float((ours[k] - x).abs().max()) for k, x in theirs.items() if x.numel()]
    return max(map(abs, gaps))


def epochs(run: Run) -> int:
    return len(run.read_curve()["epoch"]) if run.curve.exists() else 0


def main(folder: Path) -> None:
    survives(Run(folder / "warm"))  # It fills the caches of the data and the kernels.
    started = time.monotonic()
    survives(whole := Run(folder / "whole"))
    seconds, moments = time.monotonic() - started, random.Random(0)
    stages, faults = Counter[str](), 0
    while stages.total() < KILLS:
        run, share = Run(Path(tempfile.mkdtemp(dir=folder))), moments.random()
        if survives(run, share * seconds):
            continue
        done, in_a_write = epochs(run), any(run.folder.glob(".*.partial"))
        stage = {0: "before training", epochs(whole): "after training"}.get(done, "in training")
        loaded = len([lfno.load(path) for path in run.folder.glob("*.ckpt")])
        survives(run)
        gap = difference(run, whole)
        stages[stage] += 1
        faults += gap != 0 or epochs(run) != epochs(whole)
        print(
            f"killed at {share:4.0%}, after {done:2} epochs{', in a write' * in_a_write}: "
            f"{loaded} checkpoints load; resumed to {epochs(run)} epochs, difference {gap:g}",
            flush=True,
        )
    print(*(f"{count} {stage}" for stage, count in stages.items()), sep=", ")
    sys.exit(f"{faults} resumed fits differ from the uninterrupted one." if faults else 0)


if __name__ == "__main__":
    os.environ.setdefault("WANDB_MODE", "disabled")
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
