"""Time and memory, measured side by side."""

import ctypes
import gc
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

Job = Callable[[], object]
_LONG = 0.2  # Seconds of a job that cold caches cannot slow.


def medians(*jobs: Job, rounds: int = 7) -> list[float]:
    """Return each job's median seconds. They take turns, so that drift affects all alike."""
    seconds: list[list[float]] = [[] for _ in jobs]
    for _ in range(rounds):
        for job, taken in zip(jobs, seconds, strict=True):
            once = seconds_of(job)
            if once < _LONG:  # That call refilled the caches, and a short job must repeat.
                repeats = min(20, 1 + int(0.01 / once))
                once = statistics.median(seconds_of(job) for _ in range(repeats))
            taken.append(once)
    return list(map(statistics.median, seconds))


def seconds_of(job: Job) -> float:
    """Time one call, to the end of any work that it leaves on a GPU."""
    start = time.perf_counter()
    job()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def working_megabytes(job: Job) -> float:
    """Return how far a call raises the GPU's allocations, or Linux's count of resident memory."""
    if torch.cuda.is_initialized():
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        job()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    before = _peak_kibibytes()
    job()
    return (_peak_kibibytes() - before) * 1024 / 1e6


def _peak_kibibytes() -> int:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def python(*words: str, **options: Any) -> Job:
    """Return a whole process of this interpreter."""
    command = [sys.executable, *words]
    return partial(subprocess.run, command, check=True, capture_output=True, **options)


def training(module: nn.Module, signal: Tensor) -> Job:
    """Return one forward pass, backward pass and Adam update."""
    optimiser = torch.optim.Adam(module.parameters(), lr=1e-5)

    def step() -> None:
        optimiser.zero_grad()
        module(signal).square().mean().backward()
        optimiser.step()

    return step


def inference(module: nn.Module, signal: Tensor) -> Job:
    """Return one forward pass with no gradient."""
    return torch.inference_mode()(lambda: module(signal))


def compare(name: str, ours: Job, baselines: dict[str, Job], floor: float | None = None) -> None:
    """Print our time and memory, its multiple of any `floor`, and then each baseline's."""
    jobs = [ours, *baselines.values()]
    for job in jobs:
        job()  # Kernels compile in the first call, and optimisers make their state.
    slowest = max(map(seconds_of, jobs))
    seconds = medians(*jobs, rounds=3 if slowest > _LONG else 7)
    cells = [
        f"{1e3 * taken:.{2 if taken < 0.01 else 1}f} ms, {working_megabytes(job):.0f} MB"
        for job, taken in zip(jobs, seconds, strict=True)
    ]
    cells[0] += f", {seconds[0] / floor:.1f} floors" if floor else ""
    for index, label in enumerate(baselines, start=1):
        cells[index] = f"{label} {cells[index]}, {seconds[index] / seconds[0]:.1f}x"
    print(f"{name:52}", " | ".join(cells), flush=True)
