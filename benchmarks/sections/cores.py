"""What a second core gains, and what a busy neighbour costs."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack

import torch
from timing import seconds_of

_FITS = ("duffing_c05", "lfno"), ("lorenz_rho10", "picard")


def cores(_: torch.device) -> None:
    """Default fits by the command line, from start to end, over their time on one thread."""
    for task, operator in _FITS:
        words = ["--task", task, "--operator", operator]
        _fit([*words, "--trainer.max_time", "00:00:00:02"])  # Compiles the kernels.
        alone = _fit(words, threads=1)
        quiet, shared = _fit(words) / alone, _fit(words, beside_a_busy_process=True) / alone
        print(f"{operator:52}{alone:.0f} s on one thread | {quiet:.2f} | {shared:.2f} when busy")


def _fit(words: list[str], threads: int = 0, *, beside_a_busy_process: bool = False) -> float:
    settings = os.environ | ({"OMP_NUM_THREADS": str(threads)} if threads else {})
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        if beside_a_busy_process:
            busy = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(busy.kill)
        command = [sys.executable, "-m", "lfno", "fit", *words, "--run_dir", folder]
        return seconds_of(
            lambda: subprocess.run(command, env=settings, check=True, capture_output=True)
        )
