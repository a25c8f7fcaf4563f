"""MATLAB's files. Structs and cells become groups, and so do tables where mat-io is installed."""

import math
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from datamodules.files.formats import hdf5, how_to_install
from datamodules.files.formats.contents import (
    Contents,
    Lazy,
    TableOptions,
    Unreadable,
    check_size,
    with_stored_units,
)

_HDF5_VERSION = 2  # What SciPy calls v7.3.


def read_mat(path: Path, _: TableOptions) -> Contents:
    """Variables, and their fields and cells by paths such as `out/signals/0/values`."""
    is_hdf5 = scipy.io.matlab.matfile_version(path)[0] == _HDF5_VERSION
    with warnings.catch_warnings(action="ignore"):  # About objects, which `hint` speaks of.
        tree = _Tree(_read_v73(path) if is_hdf5 else _read_v7(path))
        hint = ""
        if tree.objects:
            # SciPy does not learn the names of objects, so a v7 file is read again in full.
            hint = _add_objects(tree, path, sorted(tree.objects) if is_hdf5 else None)
    contents = with_stored_units(tree.arrays)
    contents.units |= tree.units
    contents.aliases, contents.hint = tree.aliases, hint
    return contents


class _Object:
    """Stands for a table, a datetime or the like, which only mat-io decodes."""


class _Tree:
    """Nested variables, flattened."""

    def __init__(self, variables: Mapping[str, Any]) -> None:
        self.arrays: dict[str, Any] = {}
        self.units: dict[str, str] = {}
        self.aliases: dict[str, list[str]] = {}
        self.objects: set[str] = set()
        self.add_all(variables)

    def add_all(self, variables: Mapping[str, Any]) -> None:
        for name, value in variables.items():
            if not name.startswith(("__", "#")):
                self._add(name, value)

    def _add(self, key: str, value: Any) -> None:
        if isinstance(value, _Object | scipy.io.matlab.MatlabOpaque):
            self.objects.add(key.partition("/")[0])
        elif isinstance(value, Lazy | Unreadable):
            self.arrays[key] = value
        elif hasattr(value, "columns"):
            self._add_table(key, value)
        elif not isinstance(value, np.ndarray):
            self.arrays[key] = Unreadable("it is a sparse matrix or an object, and no plain array")
        elif value.dtype.names:
            for k, element in enumerate(value.ravel(order="F")):
                self._add_struct(key if value.size == 1 else f"{key}/{k}", element)
        elif value.dtype == object:
            for k, cell in enumerate(value.ravel(order="F")):
                self._add(f"{key}/{k}", cell)
        else:
            self.arrays[key] = value

    def _add_struct(self, key: str, struct: np.void) -> None:
        fields = set(struct.dtype.names or ())
        for field in struct.dtype.names or ():
            self._add(f"{key}/{field}", struct[field])
        # Simulink's "structure with time" is in seconds, and keeps a signal's name beside it.
        if fields >= {"time", "signals"}:
            self.units[f"{key}/time"] = "s"
        if fields >= {"values", "label"} and np.size(struct["label"]) == 1:
            self.aliases[f"{key}/values"] = [str(np.ravel(struct["label"])[0])]

    def _add_table(self, key: str, frame: Any) -> None:
        if frame.index.dtype.kind in "Mm":
            self.arrays[f"{key}/{frame.index.name or 'Time'}"] = frame.index.to_numpy()
        self.arrays |= {f"{key}/{name}": frame[name].to_numpy() for name in frame}
        units = frame.attrs.get("VariableUnits") or frame.attrs.get("varUnits") or []
        if len(units) == len(frame.columns):  # Or else a variable has several columns.
            self.units |= {f"{key}/{name}": x for name, x in zip(frame, units, strict=True)}


def _read_v7(path: Path) -> dict[str, Any]:
    check_size(path, path.stat().st_size)
    with suppress(TypeError):  # SciPy cannot list a file that holds an object.
        check_size(path, 8 * sum(math.prod(shape) for _, shape, _ in scipy.io.whosmat(path)))
    return scipy.io.loadmat(path)


def _read_v73(path: Path) -> dict[str, Any]:
    file = hdf5.open_hdf5(path)
    return {key: _from_hdf5(x, f"`{key}` in {path}") for key, x in hdf5.entries(file, path)}


def _from_hdf5(node: Any, where: str) -> Any:
    """Return a lazy array, whose axes MATLAB stores in reverse."""
    if isinstance(node, Unreadable):
        return node
    if "MATLAB_empty" in node.attrs:
        return np.empty(0)
    if "MATLAB_object_decode" in node.attrs or node.dtype == object:
        return _Object()
    if node.attrs.get("MATLAB_class") == b"char":
        return np.array("".join(map(chr, node[()].T.ravel())))
    is_complex = node.dtype.names == ("real", "imag")

    def read(index: Any) -> np.ndarray:
        given = index if isinstance(index, tuple) else (index,)
        padded = given if any(x is ... for x in given) else (*given, ...)
        stored = node[padded[::-1]].T
        return stored["real"] + 1j * stored["imag"] if is_complex else stored

    return Lazy(node.shape[::-1], np.dtype(complex) if is_complex else node.dtype, read, where)


def _add_objects(tree: _Tree, path: Path, names: list[str] | None) -> str:
    """Decode what SciPy cannot, or else say why not. The plain arrays do not depend on it."""
    try:
        from matio import load_from_mat

        tree.add_all(load_from_mat(path, variable_names=names, add_table_attrs=True))
    except ImportError:
        return f"Its tables, datetimes and other objects need {how_to_install('mat-io')}"
    except Exception as error:
        return f"It also holds objects that cannot be decoded ({error}). Save them as arrays."
    return ""
