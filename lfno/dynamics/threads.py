"""Spreading kernels that release the interpreter over torch's number of threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

T = TypeVar("T")
_WORTH_THREADS = 2e-3  # Seconds of work, below which starting threads costs more than it saves.


def in_threads(job: Callable[[int], T], count: int, seconds: float) -> list[T]:
    """Return job(0), job(1) and so on, which together take about so many seconds on one core."""
    threads = min(torch.get_num_threads(), count)
    if threads < 2 or seconds < _WORTH_THREADS:
        return [job(index) for index in range(count)]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(job, range(count)))
