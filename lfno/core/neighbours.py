"""Sharing the cores with other busy processes.

Between jobs, OpenMP's threads spin, which is quickest on cores of their own. Beside a busy process
they use up their turns on a core, and then each job waits milliseconds for one of them. So while
cores are taken, kernels keep to those that are free, and torch's threads sleep between jobs. The
work is cut up as before, so no result changes.
"""

import math
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch

from lfno.core.threads import kept_to

_SECONDS = 0.25  # Between looks at the cores, whose time Linux counts in hundredths of a second.
_NEGLIGIBLE = 0.3  # Of one core. A busy process gets half of one even while ours spin.
_WORTH_THREADS = 2**16  # Values in a tensor that torch fills in parallel.


@contextmanager
def sharing_cores() -> Iterator[None]:
    """Within this, leave other processes the cores that they use. Every fit runs in it.

    It acts on Linux, and changes no result.
    """
    done = threading.Event()
    watcher = threading.Thread(target=_watch, args=(torch.get_num_threads(), done), daemon=True)
    with ExitStack() as stack:
        if sys.platform == "linux" and torch.get_num_threads() > 1:
            watcher.start()
            stack.callback(watcher.join)
            stack.callback(done.set)
        yield


def _watch(threads: int, done: threading.Event) -> None:
    cores, in_use = os.sched_getaffinity(0), threads
    then, used_then = time.monotonic(), _seconds_of_others(cores)
    with ExitStack() as measures:
        while not done.wait(_SECONDS):
            now, used_now = time.monotonic(), _seconds_of_others(cores)
            taken = math.ceil((used_now - used_then) / (now - then) - _NEGLIGIBLE)
            then, used_then = now, used_now
            if (free := min(max(len(cores) - taken, 1), threads)) != in_use:
                measures.close()
                in_use = free
                if free < threads:
                    measures.enter_context(kept_to(free))
                    measures.enter_context(_no_spinning(threads, len(cores)))


def _seconds_of_others(cores: set[int]) -> float:
    """Return the time for which some cores have worked, less that of this process."""
    names, ticks = {f"cpu{core}" for core in cores}, 0
    for name, *counts in map(str.split, Path("/proc/stat").read_text().splitlines()):
        if name in names:
            user, nice, system = map(int, counts[:3])
            ticks += user + nice + system
    return ticks / os.sysconf("SC_CLK_TCK") - time.process_time()


@contextmanager
def _no_spinning(threads: int, cores: int) -> Iterator[None]:
    """Have OpenMP's threads sleep between jobs.

    GNU OpenMP reads GOMP_SPINCOUNT only as it loads, but its manual adds that it all but stops
    spinning while it has more threads than cores. A caller of torch keeps its own until it ends.
    """
    done = threading.Event()

    def keep_idle_threads() -> None:
        torch.ones(_WORTH_THREADS, device="cpu")
        done.wait()

    for _ in range(math.ceil(cores / (threads - 1))):
        threading.Thread(target=keep_idle_threads, daemon=True).start()
    try:
        yield
    finally:
        done.set()
