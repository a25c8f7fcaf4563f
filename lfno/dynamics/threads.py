"""Spreading work that releases the interpreter over torch's number of threads."""

from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context
from functools import cache

import torch

_WORTH_THREADS = 2e-3  # Seconds of work, below which waking threads costs more than it saves.


def in_threads[T](job: Callable[[int], T], count: int, seconds: float) -> list[T]:
    """Return job(0), job(1) and so on, which together take about so many seconds on one core."""
    if seconds < _WORTH_THREADS:
        return [job(index) for index in range(count)]
    with closing(in_order(job, count)) as results:
        return list(results)


def in_order[T](job: Callable[[int], T], count: int, waiting: int = 0) -> Generator[T, None, None]:
    """Yield job(0), job(1) and so on, while idle threads work ahead.

    The caller takes any job that no thread has begun, so jobs can hand out jobs of their own and
    never wait for a free thread. Closing the iterator drops the jobs that have not begun.
    `waiting` adds threads for jobs that only wait, as for another process.
    """
    threads = torch.get_num_threads() + waiting
    if min(threads, count) < 2:
        yield from map(job, range(count))
        return
    helpers = _helpers(threads)
    futures = {k: helpers.submit(copy_context().run, job, k) for k in range(1, count)}
    try:
        yield job(0)
        for index in range(1, count):
            for later in range(index, count):
                if futures[index].done():
                    break
                if futures[later].cancel():
                    futures[later] = _done(job, later)
            yield futures.pop(index).result()
    finally:
        for future in futures.values():
            future.cancel()


def _done[T](job: Callable[[int], T], index: int) -> Future[T]:
    """Run a job now. As on another thread, it raises only if its result is asked for."""
    future: Future[T] = Future()
    try:
        future.set_result(job(index))
    except Exception as error:
        future.set_exception(error)
    return future


@cache
def _helpers(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads - 1, thread_name_prefix="lfno")
