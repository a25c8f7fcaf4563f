"""What ten times the work costs."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from timing import Job, medians, training, working_megabytes
from torch import nn

import lfno
from datamodules import Duffing, Heat, Multisine, SineSource
from sections.solvers import fitted


def scaling(device: torch.device) -> None:
    """The factors on time and memory for ten times the length, and ten times the samples."""

    def step(build: Callable[[], nn.Module], *space: int) -> Callable[[int, int], Job]:
        def job(samples: int, length: int) -> Job:
            signal = 0.1 * torch.randn(samples, 1, length, *space, device=device)
            return training(build().to(device), signal)

        return job

    _row("Duffing data", partial(_simulation, Duffing(), Multisine()), 100, 2048)
    _row("Heat data", partial(_simulation, Heat(), SineSource()), 100, 50)
    for kind in (lfno.FNO, lfno.LNO, lfno.LFNO, lfno.GatedLFNO):
        _row(kind.__name__, step(partial(kind, 1, 1)), 32, 4096)
    _row("Picard", step(partial(lfno.Picard, 1, 1)), 8, 4096)
    _row("BasisOperator", step(partial(lfno.BasisOperator, 1, 1, modes=16)), 32, 4096)
    _row("FieldPicard", step(partial(lfno.FieldPicard, 1, 1), 25), 32, 20)
    _search(32, 1024)


def _search(samples: int, length: int) -> None:
    """Whole default fits of `picard`, once each, timed by their own `train/seconds`."""
    seconds: list[float] = []

    def fit(samples: int, length: int) -> None:
        surrogate = fitted("duffing_c05", "picard", {"data.samples": samples, "data.steps": length})
        seconds.append(surrogate.metrics["train/seconds"])

    sizes = (samples, length), (samples, 10 * length), (10 * samples, length)
    fit(samples, length)  # Loads the kernels.
    memory = [working_megabytes(partial(fit, *size)) for size in sizes]
    _print(f"The search, {samples} x {length}", seconds[1:], memory)


def _simulation(equation: Duffing | Heat, forcing: object, samples: int, length: int) -> Job:
    times = 0.01 * np.arange(length)
    return lambda: equation.simulate(forcing, samples, times, np.random.default_rng(0))


def _row(name: str, job: Callable[[int, int], Job], samples: int, length: int) -> None:
    jobs = job(samples, length), job(samples, 10 * length), job(10 * samples, length)
    for each in jobs:
        each()
    seconds = medians(*jobs, rounds=3)
    _print(f"{name}, {samples} x {length}", seconds, list(map(working_megabytes, jobs)))


def _print(name: str, seconds: list[float], memory: list[float]) -> None:
    factors = (
        f"{what}: time {seconds[index] / seconds[0]:.1f}x, memory {memory[index] / memory[0]:.1f}x"
        for index, what in enumerate(("length", "samples"), start=1)
    )
    base = f"{name}: {1e3 * seconds[0]:.0f} ms, {memory[0]:.0f} MB"
    print(f"{base:52}", " | ".join(factors), flush=True)
