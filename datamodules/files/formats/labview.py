"""LabVIEW's measurement files, whether they are named `.lvm` or as text."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.files.formats.contents import Contents, TableOptions, distinct
from datamodules.files.formats.signals import Samples, Signals
from datamodules.files.tables import cells
from datamodules.files.tables.text import Text
from lfno.errors import InputError

SIGNATURE = "LabVIEW Measurement"
_X, _COMMENT = "X_Value", "Comment"


def read_lvm(path: Path, options: TableOptions) -> Contents:
    """Channels by name. Segments follow one another."""
    import lvm_read

    lines = "".join(Text.of(path, options.encoding).blocks()).split("\n")
    separator = "," if lines[0].startswith(f"{SIGNATURE},") else "\t"
    # Its `read` would unpickle any file that lies beside this one.
    file = lvm_read.read_lines([f"{line}\n" for line in lines], separator)
    segments = [file[k] for k in range(file["Segments"]) if "data" in file[k]]
    headers = [n for n, line in enumerate(lines) if line.startswith(_X + separator)]
    pieces: dict[str, list[tuple[np.ndarray, np.ndarray]]] = {}
    units = {}
    for segment, header in zip(segments, headers, strict=True):
        names = lines[header].split(separator)
        table = np.full((len(segment["data"]), len(names)), np.nan)
        if not len(table):
            continue
        skipped = int(segment["Channel names"][0] != _X)  # The library drops an empty X column.
        table[:, skipped : skipped + segment["data"].shape[1]] = segment["data"]
        columns = [k for k, name in enumerate(names) if name not in (_COMMENT, "")]
        for row, k in np.argwhere(np.isnan(table[:, columns])):  # Also what it could not parse.
            n = header + 1 + row
            cell = (lines[n].split(separator) + [""] * len(names))[columns[k]].strip()
            if cell and cell not in cells.MISSING:
                raise InputError(cells.refusal(path, n + 1, names[columns[k]], cell))
        keys = distinct(names, "column")
        for k in columns:
            if names[k] == _X:
                x = table[:, k]
            elif (known := np.flatnonzero(~np.isnan(table[:, k]))).size:
                times = _times(segment, k - 1, x)
                pieces.setdefault(keys[k], []).append(
                    (table[: known[-1] + 1, k], times[: known[-1] + 1])
                )
                units[keys[k]] = _setting(segment, "Y_Unit_Label", k - 1, None)
    return Signals({key: partial(_joined, own) for key, own in pieces.items()}, units)


def _setting(segment: dict[str, Any], name: str, channel: int, default: Any) -> Any:
    values = segment.get(name, [])
    return values[channel] if channel < len(values) else default


def _times(segment: dict[str, Any], channel: int, x: np.ndarray) -> np.ndarray:
    """Return the X column, or where it is empty what the header says. NaN if it says nothing."""
    if not np.isnan(x).all():
        return x
    step = _setting(segment, "Delta_X", channel, np.nan)
    return _setting(segment, "X0", channel, 0.0) + step * np.arange(len(x))


def _joined(pieces: list[tuple[np.ndarray, np.ndarray]]) -> Samples:
    values, times = (np.concatenate(x) for x in zip(*pieces, strict=True))
    return values, None if np.isnan(times).all() else times
