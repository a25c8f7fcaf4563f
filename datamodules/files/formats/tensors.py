"""NumPy's and PyTorch's own files. Arrays in `.npy` and `.pt` stay on disk until indexed."""

import warnings
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np

from datamodules.files.formats.contents import (
    Contents,
    TableOptions,
    Unreadable,
    check_size,
    with_stored_units,
)


def read_npy(path: Path, _: TableOptions) -> Contents:
    """One array under the file's own name, or its fields."""
    array = np.lib.format.open_memmap(path, mode="r")
    return Contents({name: array[name] for name in array.dtype.names or ()} or {path.stem: array})


def read_npz(path: Path, _: TableOptions) -> Contents:
    """Arrays by their keys."""
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        members = cast(zipfile.ZipFile, archive.zip).infolist()
        check_size(path, sum(member.file_size for member in members))
        return with_stored_units(dict(archive))


def read_torch(path: Path, _: TableOptions) -> Contents:
    """One tensor under the file's own name, or nested dicts of tensors."""
    import torch

    def leaves(tree: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for name, value in tree.items():
            key = f"{prefix}{name}"
            if isinstance(value, Mapping):
                yield from leaves(value, f"{key}/")
            elif isinstance(value, torch.Tensor):
                narrow = value.dtype == torch.bfloat16
                yield key, (value.float() if narrow else value).numpy(force=True)
            else:
                yield key, _as_array(value)

    with warnings.catch_warnings(action="ignore"):  # About a pickle that it goes on to refuse.
        stored = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    tree = stored if isinstance(stored, dict) else {path.stem: stored}
    return with_stored_units(dict(leaves(tree, "")))


def _as_array(value: Any) -> Any:
    try:
        return np.asarray(value)
    except ValueError:
        return Unreadable("it is a list of things that differ in shape")
