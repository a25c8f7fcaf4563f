"""Writing named arrays in any format that can be read."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from datamodules.files.readers import HDF5, READERS, TABLES, Arrays
from lfno.errors import InputError
from lfno.files import atomic_write, inert

_ROWS = 2**16  # Of a table, formatted at a time.


def check_output(path: Path) -> None:
    """Refuse a path that `write_arrays` cannot write, or that would replace a file."""
    if path.suffix.lower() not in READERS:
        raise InputError(f"`--output` must end in one of {', '.join(READERS)}; got {path}.")
    if path.exists():
        raise InputError(f"{path} exists already. Choose another `--output`, or delete it.")


def write_arrays(
    path: Path, arrays: Arrays, dialect: Any = None, units: Mapping[str, str | None] | None = None
) -> None:
    """Write a file atomically. A table takes columns, and an `.npy` file the first array alone."""
    suffix = path.suffix.lower()
    known = {name: unit for name, unit in (units or {}).items() if unit}
    with atomic_write(path) as file:
        if suffix in TABLES:
            arrays = {f"{k} [{known[k]}]" if k in known else k: x for k, x in arrays.items()}
            import pandas as pd

            separator, decimal = dialect or ("\t" if suffix == ".tsv" else ",", ".")
            for start in range(0, len(next(iter(arrays.values()))), _ROWS):
                block = {name: column[start : start + _ROWS] for name, column in arrays.items()}
                cells = {
                    inert(name): list(map(inert, column)) if column.dtype.kind in "OU" else column
                    for name, column in block.items()
                }
                pd.DataFrame(cells).to_csv(
                    file, sep=separator, decimal=decimal, index=False, header=not start
                )
        elif suffix in HDF5:
            import h5py

            with h5py.File(file, "w") as stored:
                stored.update(arrays)
        elif suffix == ".mat":
            import scipy.io

            scipy.io.savemat(file, arrays)
        elif suffix == ".npy":
            np.save(file, next(iter(arrays.values())))
        elif suffix == ".npz":
            np.savez(file, allow_pickle=False, **arrays)
        else:
            torch.save({name: torch.tensor(x) for name, x in arrays.items()}, file)
