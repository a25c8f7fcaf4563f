"""Simulated arrays on disk, keyed by everything that determines them."""

import os
import zipfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import scipy
from filelock import FileLock
from platformdirs import user_cache_path

from datamodules.files.readers import Arrays
from datamodules.files.writers import write_arrays
from datamodules.fingerprint import UnknownInputError, fingerprint

FORMAT = 1


def cached(compute: Callable[[], Arrays], *settings: object) -> Arrays:
    """Return what `compute` gave for these settings before, or else run it and keep the result."""
    folder = Path(os.environ.get("LFNO_CACHE_DIR") or user_cache_path("lfno"))
    try:
        key = fingerprint(FORMAT, np, scipy, *settings)
    except UnknownInputError:
        return compute()
    path = folder / f"{key[:32]}.npz"
    with ExitStack() as stack:
        with suppress(OSError):  # Other ranks and other fits wait, and then find the result.
            stack.enter_context(FileLock(lock := path.with_suffix(".lock")))
            stack.callback(_remove, lock)
        with suppress(OSError, EOFError, ValueError, zipfile.BadZipFile), np.load(path) as stored:
            return dict(stored)
        arrays = compute()
        with suppress(OSError):  # A cache that cannot be written only costs time.
            write_arrays(path, arrays)
        return arrays


def _remove(lock: Path) -> None:
    """At worst a latecomer then simulates too, and results are written atomically."""
    with suppress(OSError):
        lock.unlink()
