"""The formats by suffix. A reader, and the library behind it, is imported when it is first used."""

import pickle
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from datamodules.files.formats.contents import Contents, TableOptions
from lfno.errors import InputError

TEXT = (".csv", ".tsv", ".txt", ".dat")
COMPRESSED = (".gz", ".bz2", ".xz", ".zip")
HDF5 = (".h5", ".hdf5", ".hdf")
TORCH = (".pt", ".pth")


class Format(NamedTuple):
    """A module of this package, its function that reads, and the optional library that it needs."""

    module: str
    function: str
    library: str | None = None


FORMATS = {
    **dict.fromkeys(TEXT, Format("text", "read_text")),
    **dict.fromkeys(
        (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
        Format("excel", "read_excel", "python-calamine"),
    ),
    ".parquet": Format("parquet", "read_parquet", "pyarrow"),
    ".npy": Format("tensors", "read_npy"),
    ".npz": Format("tensors", "read_npz"),
    **dict.fromkeys(TORCH, Format("tensors", "read_torch")),
    ".mat": Format("matlab", "read_mat"),
    **dict.fromkeys(HDF5, Format("hdf5", "read_hdf5")),
    **dict.fromkeys((".nc", ".nc4"), Format("netcdf", "read_netcdf", "netCDF4")),
    ".wav": Format("instruments", "read_wav"),
    ".tdms": Format("instruments", "read_tdms", "nptdms"),
    ".lvm": Format("labview", "read_lvm", "lvm-read"),
    **dict.fromkeys((".uff", ".unv"), Format("instruments", "read_uff", "pyuff")),
    **dict.fromkeys((".mf4", ".mdf"), Format("instruments", "read_mdf", "asammdf")),
}
KNOWN = f"{', '.join(FORMATS)}, and compressed text such as .csv.gz"


class NoTableError(InputError):
    """A file, or a sheet, with no rows of numbers."""


def suffix_of(path: Path) -> str:
    """Return the suffix that names a file's format: `.csv` for `RIG.CSV` and for `rig.csv.gz`."""
    outer, inner = path.suffix.lower(), Path(path.stem).suffix.lower()
    return inner if outer in COMPRESSED and inner in TEXT else outer


def read(path: Path, options: TableOptions) -> Contents:
    """Open a file of any known format."""
    if not path.is_file():
        raise InputError(f"There is no file at {path}.")
    if (known := FORMATS.get(suffix_of(path))) is None:
        why = "a pickle can run code" if path.suffix in (".pkl", ".pickle") else "unknown format"
        raise InputError(f"Cannot read {path}: {why}. lfno reads {KNOWN}.")
    if not path.stat().st_size:
        raise InputError(f"Cannot read {path}: it is empty.")
    reader = getattr(import_module(f"{__name__}.{known.module}"), known.function)
    try:
        return reader(path, options)
    except InputError:
        raise
    except Exception as error:  # On a damaged file, these libraries raise anything at all.
        if isinstance(error, ImportError) and known.library:
            raise InputError(f"Reading {path} needs {how_to_install(known.library)}") from error
        raise InputError(
            f"Cannot read {path} as a {path.suffix} file: {_cause(path, error)}"
        ) from error


def how_to_install(library: str) -> str:
    """Name an optional library, and the command that installs it."""
    return (
        f"{library}. Run `pip install {library}`, or `pip install '.[formats]'` in a clone of lfno "
        "for every format."
    )


def _cause(path: Path, error: Exception) -> str:
    """Say why a reader failed. Its own words seldom do, for a pickle or a file cut short."""
    text = " ".join(str(error).split()).rstrip(".")
    if isinstance(error, MemoryError):
        return "it does not fit in memory."
    if isinstance(error, BlockingIOError | PermissionError):
        return f"{text}."
    with path.open("rb") as file:
        pickled = file.read(1) == pickle.PROTO or isinstance(error, pickle.UnpicklingError)
    if pickled or "allow_pickle" in text or "Python objects" in text:
        return "it holds pickled objects, which could run code. Save plain arrays or tensors."
    if path.suffix.lower() in TEXT:
        return f"{text}."
    return f"{text}. Is it cut short, damaged, or of another format?"
