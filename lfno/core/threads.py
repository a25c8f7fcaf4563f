"""Running parallel kernels beside the caller's own threads, thread counts and forked workers."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache

import numba
import torch

_workqueue = threading.Lock()
_pool_is_lost = False
_limits = [numba.config.NUMBA_NUM_THREADS]


def share_threads(jobs: int | None = None) -> int:
    """Return the parts to cut a kernel's work into: torch's threads, or fewer for fewer jobs."""
    threads = min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)
    return threads if jobs is None else min(threads, max(jobs, 1))


def threads_for(parts: int) -> AbstractContextManager[int]:
    """Hold the threads that may run a kernel's parts, and count them."""
    _start_pool()
    threads = 1 if _pool_is_lost else min(parts, *_limits)
    return _in_the_pool(threads) if threads > 1 else nullcontext(threads)


@contextmanager
def kept_to(threads: int) -> Iterator[None]:
    """Run every kernel's parts on at most so many threads."""
    _limits.append(threads)
    try:
        yield
    finally:
        _limits.remove(threads)


@contextmanager
def _in_the_pool(threads: int) -> Iterator[int]:
    callers = numba.get_num_threads()  # The pool leaves this at the count that it was last given.
    try:
        # This layer, the usual one on macOS, aborts the process when two threads enter it.
        with _workqueue if _start_pool() == "workqueue" else nullcontext():
            yield threads
    finally:
        if callers != threads:
            numba.set_num_threads(callers)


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
