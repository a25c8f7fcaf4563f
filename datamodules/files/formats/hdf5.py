"""HDF5, read lazily. Packed and missing values follow the attributes of the CF conventions."""

import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from datamodules.files.formats.contents import Contents, Lazy, TableOptions, Unreadable
from lfno.errors import InputError

_MAX_ENTRIES = 10**6  # Links can make the paths through a small file all but endless.
_MISSING = "_FillValue", "missing_value"
_PACKING = "scale_factor", "add_offset"
_UNIT_NAMES = "units", "unit"


def read_hdf5(path: Path, options: TableOptions) -> Contents:
    """Datasets by their paths, the fields of tables, and the file's attributes."""
    file = open_hdf5(path)
    contents = Contents({name: np.asarray(value) for name, value in file.attrs.items()})
    opened: dict[Any, dict[str, Any]] = {}  # Two paths to one dataset give the same array.
    for key, node in entries(file, path):
        if isinstance(node, Unreadable):
            contents.arrays[key] = node
            continue
        attributes = {k: x for k, x in node.attrs.items() if options.unpack or k not in _PACKING}
        if node.id not in opened:
            opened[node.id] = _arrays(node, attributes, f"`{key}` in {path}")
        contents.arrays.update({key + field: x for field, x in opened[node.id].items()})
        contents.units[key] = unit_in(attributes)
    return contents


def open_hdf5(path: Path) -> h5py.File:
    """Open a file even if it is open elsewhere."""
    try:
        return h5py.File(path, "r")  # Within one process, every opening must lock alike.
    except OSError:
        return h5py.File(path, "r", locking=False)


def entries(group: h5py.Group, path: Path) -> list[tuple[str, Any]]:
    """Return every dataset below a group by its path, through soft and external links."""
    found = list(itertools.islice(_walk(group, "", {group.id}), _MAX_ENTRIES + 1))
    if len(found) > _MAX_ENTRIES:
        raise InputError(f"{path} has more than {_MAX_ENTRIES:,} entries, which is the limit.")
    return [(key, node) for key, node in found if isinstance(node, h5py.Dataset | Unreadable)]


def unit_in(attributes: Mapping[str, Any]) -> str | None:
    """Return the unit among some attributes, without the epoch of `days since 2020-01-01`."""
    for name, value in attributes.items():
        if name.casefold() in _UNIT_NAMES and np.size(value) == 1:
            text = np.asarray(value).item()
            text = text.decode(errors="replace") if isinstance(text, bytes) else str(text)
            return text.partition(" since ")[0].strip() or None
    return None


def _walk(group: h5py.Group, prefix: str, ancestors: set[Any]) -> Iterator[tuple[str, Any]]:
    for name in group:
        try:
            node = group[name]
        except (KeyError, RuntimeError):
            link = group.get(name, getlink=True)
            if isinstance(link, h5py.HardLink):
                raise
            target = f"{link.path} in {getattr(link, 'filename', 'this file')}"
            node = Unreadable(f"it is a link to {target}, which cannot be opened")
        yield prefix + name, node
        if isinstance(node, h5py.Group) and node.id not in ancestors:
            yield from _walk(node, f"{prefix}{name}/", ancestors | {node.id})


def _arrays(dataset: h5py.Dataset, attributes: Mapping[str, Any], where: str) -> dict[str, Any]:
    """Return a dataset's array, or one for each of its fields, by what follows its path."""
    if dataset.shape is None:
        return {"": np.empty(0)}
    if dataset.is_virtual and (fault := _virtual_fault(dataset, attributes)):
        return {"": Unreadable(fault)}
    if fields := dataset.dtype.names:
        return {
            f"/{x}": Lazy(dataset.shape, dataset.dtype[x], dataset.fields(x).__getitem__, where)
            for x in fields
        }
    packed = {*_MISSING, *_PACKING} & attributes.keys()
    if not packed or dataset.dtype.kind not in "iuf":
        return {"": Lazy(dataset.shape, dataset.dtype, dataset.__getitem__, where)}
    dtype = dataset.dtype if dataset.dtype.kind == "f" else np.dtype(np.float64)
    missing = _missing_values(dataset, attributes)
    scale = np.asarray(attributes.get("scale_factor", 1), dtype).reshape(())
    offset = np.asarray(attributes.get("add_offset", 0), dtype).reshape(())

    def unpack(index: Any) -> np.ndarray:
        stored = np.asarray(dataset[index])
        return np.where(np.isin(stored, missing), np.nan, stored.astype(dtype) * scale + offset)

    return {"": Lazy(dataset.shape, dtype, unpack, where)}


def _missing_values(dataset: h5py.Dataset, attributes: Mapping[str, Any]) -> np.ndarray:
    values = np.array([x for name in _MISSING for x in np.ravel(attributes.get(name, []))])
    # An attribute in float64 must equal the same number as the data round it.
    return values.astype(dataset.dtype if dataset.dtype.kind == "f" else np.float64)


def _virtual_fault(dataset: h5py.Dataset, attributes: Mapping[str, Any]) -> str | None:
    """Say why HDF5 would pass off a virtual dataset's fill value as data."""
    folder, mapped = Path(dataset.file.filename).parent, 0
    for source in dataset.virtual_sources():
        name = Path(dataset.file.filename if source.file_name == "." else source.file_name)
        places = (folder / name, name, folder / name.name)  # Where HDF5 looks.
        found = next((x for x in places if x.is_file()), None)
        if found is None or source.dset_name not in open_hdf5(found):
            return (
                f"it is a virtual dataset, and its source {source.dset_name} in {name} is missing"
            )
        mapped += source.vspace.get_select_npoints()
    if mapped >= dataset.size or dataset.dtype.kind not in "iuf":
        return None
    if np.isnan(dataset.fillvalue) or dataset.fillvalue in _missing_values(dataset, attributes):
        return None
    return "it is a virtual dataset, and a part of it has no source"
