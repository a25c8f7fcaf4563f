"""Writing a file so that it is either whole or untouched, and its text stays text."""

import csv
import io
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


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
