"""Simulated arrays on disk, keyed by everything that determines them."""

import hashlib
import inspect
import os
import pickle
import zipfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

from datamodules.files.readers import Arrays
from datamodules.files.writers import write_arrays

FORMAT = 1


def cached(compute: Callable[[], Arrays], *settings: object) -> Arrays:
    """Return what `compute` gave for these settings before, or else run it and keep the result."""
    folder = Path(os.environ.get("LFNO_CACHE_DIR") or user_cache_path("lfno"))
    try:
        key = hashlib.sha256(b"".join(map(_fingerprint, (FORMAT, *settings)))).hexdigest()
    except (OSError, TypeError, AttributeError, pickle.PicklingError):
        return compute()  # With no source to read, an edit could not be noticed.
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


def _fingerprint(setting: object) -> bytes:
    """Combine a value with the source of the modules that define its class and its bases."""
    kinds = [kind for kind in type(setting).__mro__ if kind.__module__ not in ("builtins", "abc")]
    sources = [Path(inspect.getfile(kind)).read_bytes() for kind in kinds]
    value = setting.fingerprint() if hasattr(setting, "fingerprint") else pickle.dumps(setting)
    return b"".join([value, *sources])
