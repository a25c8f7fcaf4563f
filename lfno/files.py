"""Writing a file so that it is either whole or untouched, and its text stays text."""

import csv
import io
import os
import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from lfno.errors import InputError

# Windows cannot replace a file while another process reads it, and a reader soon finishes.
_WAIT_FOR_READERS = 10.0 if os.name == "nt" else 0.0
_SECONDS_BETWEEN_TRIES = 0.05


@contextmanager
def atomic_write(path: Path, *, overwrite: bool = True) -> Iterator[BinaryIO]:
    """Yield a file that appears at `path` once it is complete.

    Without `overwrite`, only one of several writers gets the path, and the others are refused.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if overwrite:
            _replace(partial, path)
        else:
            _add(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def _replace(partial: Path, path: Path) -> None:
    deadline = time.monotonic() + _WAIT_FOR_READERS
    while True:
        try:
            partial.replace(path)
            return
        except PermissionError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(_SECONDS_BETWEEN_TRIES)


def _add(partial: Path, path: Path) -> None:
    try:
        try:
            path.hardlink_to(partial)
        except OSError:  # Some file systems have no links. An empty file then holds the name.
            path.touch(exist_ok=False)
            _replace(partial, path)
    except FileExistsError:
        raise InputError(f"{path} exists already, and is never overwritten.") from None


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    """Write a whole file."""
    with atomic_write(path) as file:
        file.write(content)


def inert(cell: Any) -> Any:
    """Keep a spreadsheet from running a cell as a formula."""
    risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if risky else cell


def write_csv(path: Path, rows: Iterable[Iterable[Any]]) -> None:
    """Write a table for a spreadsheet."""
    text = io.StringIO()
    csv.writer(text).writerows(map(inert, row) for row in rows)
    write_bytes(path, text.getvalue().encode())
