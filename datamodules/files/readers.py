"""Files of named arrays. HDF5, `.npy` and `.pt` arrays stay on disk until they are indexed."""

import math
import pickle
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from lfno.errors import InputError

Arrays = dict[str, np.ndarray]
TABLES = (".csv", ".tsv", ".txt", ".dat")
HDF5 = (".h5", ".hdf5", ".hdf")
MAX_BYTES = 2**32  # Of a file that has to be read whole: a table, an .npz, or a .mat before v7.3.


@dataclass(frozen=True)
class TableOptions:
    """What a table leaves open. Whatever is None is found from the file."""

    separator: str | None = None
    decimal: str | None = None
    header_row: int | None = None
    encoding: str | None = None
    sheet: str | int | None = None


def check_size(path: Path, size: int) -> None:
    """Refuse to read so many bytes at once."""
    if size > MAX_BYTES:
        raise InputError(
            f"{path} holds {size / 2**30:.3g} GiB, and the limit is {MAX_BYTES >> 30} GiB. HDF5 "
            "and .npy files have no limit."
        )


def _read_npz(path: Path) -> Mapping[str, Any]:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        members = cast(zipfile.ZipFile, archive.zip).infolist()
        check_size(path, sum(member.file_size for member in members))
        return dict(archive)


def _read_npy(path: Path) -> Mapping[str, Any]:
    array = np.lib.format.open_memmap(path, mode="r")
    if array.dtype.names:
        return {name: array[name] for name in array.dtype.names}
    table = array.ndim == 2 and array.shape[1] <= 64 < len(array)
    return {path.stem: array} | {str(k): array[:, k] for k in range(table and array.shape[1])}


def _read_mat(path: Path) -> Mapping[str, Any]:
    import scipy.io

    try:
        if scipy.io.matlab.matfile_version(path)[0] == 2:
            return {name: _Reversed(x) for name, x in _read_hdf5(path).items() if name[0] != "#"}
        check_size(path, 8 * sum(math.prod(shape) for _, shape, _ in scipy.io.whosmat(path)))
        stored = scipy.io.loadmat(path)
    except scipy.io.matlab.MatReadError as error:
        raise ValueError(error) from error
    return dict(_leaves({name: x for name, x in stored.items() if not name.startswith("__")}))


def _read_hdf5(path: Path) -> Mapping[str, Any]:
    import h5py

    file, arrays = h5py.File(path, "r", locking=False), {}

    def visit(name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset):
            fields = node.dtype.names or ()
            arrays.update(
                {f"{name}/{field}": _Field(node, field) for field in fields} or {name: node}
            )

    file.visititems(visit)
    return {name: np.asarray(value) for name, value in file.attrs.items()} | arrays


def _read_torch(path: Path) -> Mapping[str, Any]:
    with warnings.catch_warnings(action="ignore"):  # About a pickle that it goes on to refuse.
        stored = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    return dict(_leaves(stored if isinstance(stored, dict) else {path.stem: stored}))


def _read_table(path: Path) -> Mapping[str, Any]:
    from datamodules.files.tables import Table

    check_size(path, path.stat().st_size)
    return Table(path)


READERS: dict[str, Callable[[Path], Mapping[str, Any]]] = {
    **dict.fromkeys(TABLES, _read_table),
    ".npy": _read_npy,
    ".npz": _read_npz,
    ".mat": _read_mat,
    **dict.fromkeys(HDF5, _read_hdf5),
    **dict.fromkeys((".pt", ".pth"), _read_torch),
}
_UNREADABLE = (
    OSError,
    EOFError,
    ValueError,
    LookupError,
    TypeError,
    RuntimeError,
    MemoryError,
    zipfile.BadZipFile,
    zlib.error,
    pickle.UnpicklingError,
)


class ArrayFile:
    """The arrays of one file, found by name in any letter case, and in groups by their own name."""

    def __init__(self, path: Path | str, arrays: Mapping[str, Any] | None = None) -> None:
        self.path, self.source = path, Path(path)
        self.arrays = _read(Path(path)) if arrays is None else arrays
        self.is_table = hasattr(self.arrays, "aliases")
        self.dialect = getattr(self.arrays, "dialect", None)
        self._aliases: dict[str, list[str]] = getattr(self.arrays, "aliases", None) or {
            key: [key.rpartition("/")[2], key.replace("/", ".")] for key in self.arrays
        }

    def find(self, names: Iterable[str]) -> str | None:
        """Return the file's spelling of the first of `names` that it has."""
        for name in names:
            spellings = {key: [key, *more] for key, more in self._aliases.items()}
            for same in (str, str.casefold):
                alike = [k for k, all_ in spellings.items() if same(name) in map(same, all_)]
                if len(alike) == 1 or (name in alike and not self.is_table):
                    return name if name in alike else alike[0]
            if alike:
                raise InputError(f"In {self.path}, {name!r} could be any of: {', '.join(alike)}.")
        return None

    def key(self, name: str) -> str:
        """Return the file's spelling of a name that it must have."""
        if (key := self.find([name])) is None:
            kind = "column" if self.is_table else "array"
            raise InputError(f"{self.path} has no {kind} {name!r}. It has: {self.listing}.")
        return key

    @property
    def listing(self) -> str:
        """The names, for a message."""
        names = list(self.arrays)
        return ", ".join(names[:40] + ["..."] * (len(names) > 40)) or "none"

    def __getitem__(self, name: str) -> Any:
        """Return an array of real numbers, or what indexes like one."""
        array = self.arrays[key := self.key(name)]
        if not math.prod(array.shape):
            raise InputError(f"`{key}` in {self.path} is empty.")
        if array.dtype.kind not in "biuf":
            raise InputError(f"`{key}` in {self.path} must hold real numbers; it is {array.dtype}.")
        return array

    def unit(self, name: str) -> str | None:
        """Return an array's unit, as its header or an attribute spells it."""
        key = self.key(name)
        if not self.is_table:
            return getattr(self.arrays[key], "attrs", {}).get("units")
        found = (re.search(r"[\[(]([^\])]+)[\])]$", text) for text in self._aliases[key])
        return next((match[1] for match in found if match), None)

    def times(self, name: str) -> list[np.ndarray]:
        """Return each way of reading an array as times: numbers, datetime64 or timedelta64."""
        key = self.key(name)
        if self.is_table:
            return self.arrays.readings(key)  # type: ignore[attr-defined]
        array = self[key]
        return [np.asarray(array[(slice(None),) * len(array.shape)]).ravel()]

    def as_written(self, name: str) -> np.ndarray:
        """Return a time column as the file spells it, to be written out again."""
        if self.is_table:
            return self.arrays.cells(self.key(name)).to_numpy()  # type: ignore[attr-defined]
        return self.times(name)[0]

    def place(self, index: int) -> str:
        """Say where an entry along time is."""
        return f"row {self.arrays.rows[index]}" if self.is_table else f"index {index}"  # type: ignore[attr-defined]


def _read(path: Path) -> Mapping[str, Any]:
    if not path.is_file():
        raise InputError(f"There is no file at {path}.")
    if (reader := READERS.get(path.suffix.lower())) is None:
        why = "a pickle can run code" if path.suffix in (".pkl", ".pickle") else "unknown format"
        raise InputError(f"Cannot read {path}: {why}. lfno reads {', '.join(READERS)}.")
    if not path.stat().st_size:
        raise InputError(f"Cannot read {path}: it is empty.")
    try:
        return reader(path)
    except InputError:
        raise
    except _UNREADABLE as error:
        raise InputError(
            f"Cannot read {path} as a {path.suffix} file: {_cause(path, error)}"
        ) from error


def _cause(path: Path, error: Exception) -> str:
    """Say why a reader failed. Its own words seldom do, for a pickle or a file cut short."""
    text = " ".join(str(error).split()).rstrip(".")
    with path.open("rb") as file:
        pickled = file.read(1) == pickle.PROTO or isinstance(error, pickle.UnpicklingError)
    if pickled or "allow_pickle" in text or "Python objects" in text:
        return "it holds pickled objects, which could run code. Save plain arrays or tensors."
    return f"{text}." + " Is it cut short or damaged?" * (path.suffix.lower() not in TABLES)


def _leaves(tree: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """Flatten nested dicts and MATLAB structs."""
    for name, value in tree.items():
        if isinstance(value, np.ndarray) and value.dtype.names and value.size == 1:
            value = {field: value[field].item() for field in value.dtype.names}
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{name}/")
        elif isinstance(value, torch.Tensor):
            narrow = value.dtype == torch.bfloat16
            yield f"{prefix}{name}", (value.float() if narrow else value).numpy(force=True)
        else:
            yield f"{prefix}{name}", np.asarray(value)


class _Reversed:
    """A v7.3 array, whose axes MATLAB stores in reverse."""

    def __init__(self, stored: Any) -> None:
        self.stored, self.shape, self.dtype = stored, stored.shape[::-1], stored.dtype

    def __getitem__(self, index: tuple[Any, ...]) -> np.ndarray:
        return self.stored[index[::-1]].T


class _Field:
    """One column of an HDF5 table."""

    def __init__(self, stored: Any, field: str) -> None:
        self.stored, self.shape, self.dtype = (
            stored.fields(field),
            stored.shape,
            stored.dtype[field],
        )

    def __getitem__(self, index: tuple[Any, ...]) -> np.ndarray:
        return self.stored[index]
