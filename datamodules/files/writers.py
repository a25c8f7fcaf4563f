"""Writing named arrays with their units. Text stays text, and never becomes a formula."""

import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from datamodules.files.formats import COMPRESSED, HDF5, TEXT, TORCH, how_to_install, suffix_of
from datamodules.files.formats.contents import UNITS_SUFFIX, Dialect
from datamodules.files.labels import is_unit, split_unit
from datamodules.files.readers import TABLES, Arrays
from lfno.errors import InputError
from lfno.files import atomic_write, inert

Units = Mapping[str, str]
_ROWS = 2**16  # Of a table, formatted at a time.
_SHEET_ROWS = 2**20 - 1  # Below the header, in Excel.
_LIBRARIES = {".xlsx": "xlsxwriter", ".parquet": "pyarrow"}
_COMPRESSORS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}


def is_table(path: Path) -> bool:
    """Whether a file of this name takes columns."""
    return suffix_of(path) in TABLES


def output_name(source: Path) -> str:
    """Return the name of a file like `source`, or of a CSV file if lfno only reads its format."""
    return source.name if suffix_of(source) in WRITTEN else f"{source.name}.csv"


def check_output(path: Path) -> None:
    """Refuse a path that `write_arrays` cannot write, or that would replace a file."""
    if (suffix := suffix_of(path)) not in WRITTEN:
        raise InputError(f"`--output` must end in one of {', '.join(WRITTEN)}; got {path}.")
    if suffix in _LIBRARIES and find_spec(_LIBRARIES[suffix]) is None:
        raise InputError(f"Writing {path} needs {how_to_install(_LIBRARIES[suffix])}")
    if path.exists():
        raise InputError(f"{path} exists already. Choose another `--output`, or delete it.")


def write_arrays(
    path: Path,
    arrays: Arrays,
    dialect: tuple[str, str] | None = None,
    units: Mapping[str, str | None] | None = None,
    *,
    overwrite: bool = True,
) -> None:
    """Write a file atomically. A table takes columns, and an `.npy` file the first array alone."""
    suffix = suffix_of(path)
    known = {name: unit for name, unit in (units or {}).items() if unit and name in arrays}
    if suffix == ".xlsx" and (count := len(next(iter(arrays.values())))) > _SHEET_ROWS:
        raise InputError(
            f"A sheet holds {_SHEET_ROWS:,} rows, and not {count:,}. Write a .csv file."
        )
    with atomic_write(path, overwrite=overwrite) as file:
        if suffix in TEXT:
            usual = Dialect("\t" if suffix == ".tsv" else ",")
            with _compressing(file, path) as stream:
                _write_text(stream, _headed(arrays, known), Dialect(*dialect or usual))
        else:
            _WRITERS[suffix](file, arrays, known)


def _headed(arrays: Arrays, units: Units) -> Arrays:
    """Put each unit after its column's name, in place of any other."""
    columns = {}
    for name, values in arrays.items():
        bare, own = split_unit(name)
        if name in units and own != units[name]:
            name = f"{bare if own and is_unit(own) else name} [{units[name]}]"
        columns[name] = values
    return columns


@contextmanager
def _compressing(file: BinaryIO, path: Path) -> Iterator[Any]:
    if (outer := path.suffix.lower()) not in COMPRESSED:
        yield file
    elif outer == ".zip":
        with (
            zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive,
            archive.open(path.stem, "w", force_zip64=True) as member,
        ):
            yield member
    else:
        with import_module(_COMPRESSORS[outer]).open(file, "wb") as stream:
            yield stream


def _write_text(file: BinaryIO, columns: Arrays, dialect: Dialect) -> None:
    import pandas as pd

    for start in range(0, len(next(iter(columns.values()))), _ROWS):
        block = {name: column[start : start + _ROWS] for name, column in columns.items()}
        cells = {
            inert(name): list(map(inert, column)) if column.dtype.kind in "OU" else column
            for name, column in block.items()
        }
        text = pd.DataFrame(cells).to_csv(
            sep=dialect.separator,
            decimal=dialect.decimal,
            na_rep="nan" if dialect.separator == " " else "",  # Spaces cannot show an empty cell.
            index=False,
            header=not start,
        )
        file.write(text.encode())


def _write_excel(file: BinaryIO, arrays: Arrays, units: Units) -> None:
    import xlsxwriter

    with xlsxwriter.Workbook(file, {"constant_memory": True}) as book:
        sheet, columns = book.add_worksheet(), _headed(arrays, units)
        for column, name in enumerate(columns):
            sheet.write_string(0, column, name)
        for row, cells in enumerate(zip(*columns.values(), strict=True), start=1):
            for column, cell in enumerate(cells):
                if not isinstance(cell, np.integer | np.floating) or np.isinf(cell):
                    sheet.write_string(row, column, str(cell))
                elif not np.isnan(cell):
                    sheet.write_number(row, column, cell.item())


def _write_parquet(file: BinaryIO, arrays: Arrays, units: Units) -> None:
    import pyarrow as pa
    import pyarrow.parquet

    table = pa.table(arrays)
    fields = [
        x.with_metadata({"units": units[x.name]}) if x.name in units else x for x in table.schema
    ]
    pyarrow.parquet.write_table(table.cast(pa.schema(fields)), file)


def _write_hdf5(file: BinaryIO, arrays: Arrays, units: Units) -> None:
    import h5py

    with h5py.File(file, "w") as stored:
        stored.update(arrays)
        for name, unit in units.items():
            stored[name].attrs["units"] = unit


def _write_mat(file: BinaryIO, arrays: Arrays, units: Units) -> None:
    import scipy.io

    scipy.io.savemat(file, arrays | _as_entries(units))


def _write_npy(file: BinaryIO, arrays: Arrays, _: Units) -> None:
    np.save(file, next(iter(arrays.values())))


def _write_npz(file: BinaryIO, arrays: Arrays, units: Units) -> None:
    with zipfile.ZipFile(file, "w") as archive:  # `savez` cannot take an array named `file`.
        for name, values in (arrays | _as_entries(units)).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, values, allow_pickle=False)


def _write_torch(file: BinaryIO, arrays: Arrays, units: Units) -> None:
    import torch

    torch.save({name: torch.tensor(x) for name, x in arrays.items()} | _as_entries(units), file)


def _as_entries(units: Units) -> dict[str, Any]:
    return {name + UNITS_SUFFIX: unit for name, unit in units.items()}


_WRITERS: dict[str, Callable[[BinaryIO, Arrays, Units], None]] = {
    ".xlsx": _write_excel,
    ".parquet": _write_parquet,
    ".npy": _write_npy,
    ".npz": _write_npz,
    ".mat": _write_mat,
    **dict.fromkeys(HDF5, _write_hdf5),
    **dict.fromkeys(TORCH, _write_torch),
}
WRITTEN = (*TEXT, *_WRITERS)
