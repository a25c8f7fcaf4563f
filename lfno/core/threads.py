"""Running parallel kernels beside the caller's own threads, thread counts and forked workers."""

import os
import threading
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import cache
from typing import Any

import numba
import torch

_next_call = threading.local()
_workqueue = threading.Lock()
_pool_is_lost = False


def share_threads(jobs: int | None = None) -> int:
    """Give the next kernel as many threads as torch has, or as there are jobs, and count them."""
    threads = min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)
    _next_call.threads = threads if jobs is None else min(threads, max(jobs, 1))
    return _next_call.threads


def safely_parallel(parallel: Callable[..., Any], serial: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that runs a kernel's parallel form, or after a fork its serial one."""

    def run(*arguments: Any) -> Any:
        if _pool_is_lost:
            return serial(*arguments)
        threads = getattr(_next_call, "threads", None) or share_threads()
        _next_call.threads = None
        # This layer, the usual one on macOS, aborts the process when two threads enter it.
        with _workqueue if _start_pool() == "workqueue" else nullcontext():
            callers_own = numba.get_num_threads()
            if callers_own == threads:
                return parallel(*arguments)
            numba.set_num_threads(threads)
            try:
                return parallel(*arguments)
            finally:
                numba.set_num_threads(callers_own)

    return run


@cache
def _start_pool() -> str:
    """Start numba's threads, and return the name of their layer."""
    threads = torch.get_num_threads()
    numba.get_num_threads()
    if torch.get_num_threads() != threads:  # Starting numba's OpenMP pool resets torch's count.
        torch.set_num_threads(threads)
    return numba.threading_layer()


def _after_fork() -> None:
    """A child has none of its parent's OpenMP threads: numba would abort, and torch would hang."""
    global _pool_is_lost
    with suppress(ValueError):  # The parent never started the pool, so the child may.
        numba.threading_layer()
        _pool_is_lost = True
        torch.set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
