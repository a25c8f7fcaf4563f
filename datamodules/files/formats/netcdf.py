"""netCDF of every version, read lazily. The library unpacks values and masks the missing ones."""

from pathlib import Path
from typing import Any

import numpy as np

from datamodules.files.formats.contents import Contents, Lazy, TableOptions, unmasked
from datamodules.files.formats.hdf5 import unit_in


def read_netcdf(path: Path, _: TableOptions) -> Contents:
    """Variables by their paths, and the file's attributes."""
    import netCDF4

    file = netCDF4.Dataset(path)
    contents = Contents({name: np.asarray(file.getncattr(name)) for name in file.ncattrs()})
    groups: list[Any] = [file]
    while groups:
        group = groups.pop(0)
        groups += group.groups.values()
        for name, variable in group.variables.items():
            key = f"{group.path}/{name}".lstrip("/")
            contents.arrays[key] = _lazy(variable, f"`{key}` in {path}")
            contents.units[key] = unit_in({x: variable.getncattr(x) for x in variable.ncattrs()})
    return contents


def _lazy(variable: Any, where: str) -> Lazy:
    stored = np.dtype(variable.dtype)
    dtype = np.dtype(np.float64) if stored.kind in "iu" else stored

    def read(index: Any) -> np.ndarray:
        values = variable[index]
        return unmasked(values) if np.ma.is_masked(values) else np.asarray(values)

    return Lazy(variable.shape, dtype, read, where)
