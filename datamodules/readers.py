"""Reading and writing files of named arrays."""

import zipfile
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import scipy.io
import torch
from scipy.io.matlab import MatReadError
from torch import Tensor

from lfno.data import check_finite
from lfno.errors import InputError
from lfno.files import atomic_write

Arrays = dict[str, np.ndarray]


def _read_npz(path: Path) -> Arrays:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        return dict(archive)


def _read_mat(path: Path) -> Arrays:
    if scipy.io.matlab.matfile_version(path)[0] == 2:
        raise ValueError("it is a v7.3 file; save it with MATLAB's -v7 option")
    return {
        name: array for name, array in scipy.io.loadmat(path).items() if not name.startswith("__")
    }


_READERS: dict[str, Callable[[Path], Arrays]] = {
    ".npz": _read_npz,
    ".mat": _read_mat,
}
_UNREADABLE = (
    OSError,
    EOFError,
    ValueError,
    IndexError,
    TypeError,
    MatReadError,
    zipfile.BadZipFile,
    zlib.error,
)


def check_output(path: Path) -> None:
    """Refuse a path that `write_arrays` cannot write, or that would replace a file."""
    if path.suffix.lower() not in _READERS:
        raise InputError(f"`--output` must end in {' or '.join(_READERS)}, got {path}.")
    if path.exists():
        raise InputError(f"{path} exists already. Choose another `--output`, or delete it.")


def write_arrays(path: Path, arrays: Arrays) -> None:
    """Write a `.mat` or `.npz` file atomically."""
    with atomic_write(path) as file:
        if path.suffix.lower() == ".mat":
            scipy.io.savemat(file, arrays)
        else:
            np.savez(file, allow_pickle=False, **arrays)


class ArrayFile:
    """The arrays of one file, found by name in any letter case."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.is_file():
            raise InputError(f"There is no file at {path}.")
        if (reader := _READERS.get(path.suffix.lower())) is None:
            raise InputError(f"Cannot read {path}: lfno reads {' and '.join(_READERS)} files.")
        try:
            self.arrays = reader(path)
        except _UNREADABLE as error:
            raise InputError(
                f"Cannot read {path} as a {path.suffix} file of numeric arrays: {error}"
            ) from error

    def find(self, names: Iterable[str]) -> str | None:
        """Return the file's spelling of the first of `names` that it has."""
        for name in names:
            alike = [key for key in self.arrays if key.casefold() == name.casefold()]
            if name in alike or len(alike) == 1:
                return name if name in alike else alike[0]
        return None

    def __getitem__(self, name: str) -> Tensor:
        if (key := self.find([name])) is None:
            raise InputError(
                f"{self.path} has no array {name!r}. It has: {', '.join(self.arrays) or 'none'}."
            )
        array = np.asarray(self.arrays[key])
        if array.dtype.kind not in "biuf" or not array.size:
            raise InputError(
                f"`{key}` in {self.path} must hold real numbers; it is {array.dtype}, shaped "
                f"{array.shape}."
            )
        values = torch.from_numpy(
            array.astype(
                np.float32 if array.dtype == np.float32 else np.float64, order="C", copy=False
            )
        )
        check_finite(key, values)
        return values
