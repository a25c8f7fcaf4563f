"""CSV and its kin."""

import pickle
from pathlib import Path

from datamodules.files.formats import how_to_install, labview
from datamodules.files.formats.contents import Contents, TableOptions
from datamodules.files.tables.table import Table
from datamodules.files.tables.text import Text
from lfno.errors import InputError


def read_text(path: Path, options: TableOptions) -> Contents:
    """Columns by name."""
    with path.open("rb") as file:
        if file.read(1) == pickle.PROTO and file.read(1)[:1] <= bytes([pickle.HIGHEST_PROTOCOL]):
            raise pickle.UnpicklingError
    text = Text.of(path, options.encoding)
    if text.head[0].startswith(labview.SIGNATURE) and options.header_row is None:
        try:
            return labview.read_lvm(path, options)
        except ImportError as error:
            raise InputError(f"Reading {path} needs {how_to_install('lvm-read')}") from error
    table = Table(text, options)
    # Rigol's oscilloscopes number the samples, and store the time axis beside the names.
    if all(name in table for name in ("X", "Start", "Increment")) and "time" not in table:
        start, step = table["Start"], table["Increment"]
        if len(start) == len(step) == 1:
            table.arrays["time"] = start + step * table["X"]
            table.units |= dict.fromkeys(["time", "Start", "Increment"], "s")
    return table
