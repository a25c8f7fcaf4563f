"""Timing side by side."""

import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn


def medians(*jobs: Callable[[], object], rounds: int = 7) -> list[float]:
    """Return each job's median seconds. They take turns, so that drift affects all alike."""
    seconds: list[list[float]] = [[] for _ in jobs]
    for _ in range(rounds):
        for job, taken in zip(jobs, seconds, strict=True):
            job()  # The previous job has emptied the caches.
            start = time.perf_counter()
            job()
            taken.append(time.perf_counter() - start)
    return list(map(statistics.median, seconds))


def adam_step(module: nn.Module, signal: Tensor, spacing: tuple[float, ...]) -> Callable[[], None]:
    """Return one forward pass, backward pass and update."""
    optimiser = torch.optim.Adam(module.parameters(), lr=1e-5)

    def step() -> None:
        optimiser.zero_grad()
        module(signal, spacing).square().mean().backward()
        optimiser.step()

    return step
