"""A file of any format, as arrays that are found by the names that a user gives."""

import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.files import formats
from datamodules.files.formats.contents import Contents, Lazy, TableOptions, Unreadable, unmasked
from datamodules.files.labels import is_unit, split_unit
from lfno.errors import InputError

__all__ = ["TABLES", "ArrayFile", "Arrays", "TableOptions"]

Arrays = dict[str, np.ndarray]
TABLES = (*formats.TEXT, ".xlsx", ".parquet")  # What is written as columns.
_COLUMN = re.compile(r"(?:(?P<matrix>.+)[/.])?(?P<number>\d{1,9})")
_NARROW = 64  # A matrix with no more columns than this is likely to be a table.
_LISTED = 40  # Names in a message.


class ArrayFile:
    """The arrays of one file, found by name in any letter case, and in groups by their own name.

    `path` is for messages, and `source` is the file on disk. They differ for a part of a file.
    """

    def __init__(
        self,
        path: Path | str,
        arrays: Mapping[str, Any] | None = None,
        options: TableOptions | None = None,
        *,
        source: Path | None = None,
    ) -> None:
        self.path, self.source = path, source or Path(path)
        if arrays is None:
            arrays = formats.read(Path(path), options or TableOptions())
        if not isinstance(arrays, Contents):
            arrays = Contents({name: unmasked(x) for name, x in arrays.items()})
        self.arrays: Contents = arrays
        self.is_table, self.dialect, self.notes = arrays.is_table, arrays.dialect, arrays.notes
        self._columns: dict[str, tuple[str, int]] = {}
        self._exact: dict[str, list[str]] = {}
        self._folded: dict[str, list[str]] = {}
        for key in arrays:
            spellings = {key, *arrays.aliases.get(key, ())}
            if not self.is_table:
                spellings |= {key[cut.end() :] for cut in re.finditer("/", key)}
                spellings.add(key.replace("/", "."))
            for index, same in ((self._exact, str), (self._folded, str.casefold)):
                for spelling in set(map(same, spellings)):
                    index.setdefault(spelling, []).append(key)

    def matches(self, name: str) -> list[str]:
        """Return the file's spelling of every array that a name could mean."""
        if name in self.arrays and not self.is_table:
            return [name]
        if found := self._exact.get(name) or self._folded.get(name.casefold()):
            found = [key for key in found if key in self.arrays]
            # Links give one array several paths.
            stored = {id(self.arrays.arrays[key]) for key in found}
            return found[:1] if len(stored) == 1 and not self.is_table else found
        return self._in_another_unit(name) or self._matrix_column(name)

    def find(self, names: Iterable[str]) -> str | None:
        """Return the file's spelling of the first of `names` that it has."""
        for name in names:
            if len(found := self.matches(name)) > 1:
                raise InputError(f"In {self.path}, {name!r} could be any of: {_listed(found)}.")
            if found:
                return found[0]
        return None

    def key(self, name: str) -> str:
        """Return the file's spelling of a name that it must have."""
        if (key := self.find([name])) is None:
            kind = "column" if self.is_table else "array"
            hints = filter(None, [self.arrays.hint, self._matrix_hint()])
            raise InputError(
                " ".join([f"{self.path} has no {kind} {name!r}. It has: {self.listing}.", *hints])
            )
        return key

    @property
    def listing(self) -> str:
        """The names, for a message."""
        return _listed(list(self.arrays)) or "none"

    def __getitem__(self, name: str) -> Any:
        """Return an array of numbers, or what indexes like one. NaN is a missing value."""
        array = self._entry(key := self.key(name))
        if not math.prod(array.shape):
            raise InputError(f"`{key}` in {self.path} is empty.")
        if array.dtype.kind not in "biufc":
            raise InputError(f"`{key}` in {self.path} must hold numbers; it is {array.dtype}.")
        return array

    def unit(self, name: str) -> str | None:
        """Return an array's unit, as its header or an attribute spells it."""
        key = self.key(name)
        return self.arrays.units.get(self._columns.get(key, (key,))[0]) or None

    def is_stamped(self, name: str) -> bool:
        """Whether an array holds dates or clock times."""
        key = self.key(name)
        return key in self.arrays and self.arrays.is_stamped(key)

    def times(self, name: str) -> list[np.ndarray]:
        """Return each way of reading an array as times: numbers, datetime64 or timedelta64."""
        key = self.key(name)
        if self.is_stamped(key):
            return self.arrays.times(key)
        numbers = self[key]
        return (self.arrays if key in self.arrays else Contents({key: numbers})).times(key)

    def zoned(self, name: str) -> bool:
        """Whether timestamps had a time zone, and so cannot hide a change of the clocks."""
        self.times(name)
        return self.key(name) in self.arrays.zoned

    def as_written(self, name: str) -> np.ndarray:
        """Return a time axis as the file spells it, to be written out again."""
        key = self.key(name)
        return self.arrays.as_written(key) if key in self.arrays else self.times(key)[0]

    def place(self, index: int) -> str:
        """Say where an entry along time is."""
        return self.arrays.place(index)

    def _entry(self, key: str) -> Any:
        if key in self._columns:
            matrix, number = self._columns[key]
            return _column(self[matrix], number, f"`{key}` in {self.path}")
        if isinstance(array := self.arrays[key], Unreadable):
            raise InputError(f"Cannot read `{key}` in {self.path}: {array.reason}.")
        return array

    def _in_another_unit(self, name: str) -> list[str]:
        """Let `Force [N]` find `Force [kN]`, but not `Force (left)` find `Force (right)`."""
        bare, unit = split_unit(name)
        if not (unit and bare and (found := self.matches(bare)) and is_unit(unit)):
            return []
        return [key for key in found if is_unit(split_unit(key)[1] or "")]

    def _matrix_column(self, name: str) -> list[str]:
        """Find `data/2`, or plain `2` if the file has one narrow matrix."""
        if self.is_table or not (match := _COLUMN.fullmatch(name)):
            return []
        matrices = self.matches(match["matrix"]) if match["matrix"] else self._narrow_matrices()
        number = int(match["number"])
        if len(matrices) != 1 or matrices[0] not in self.arrays:
            return []
        shape = self.arrays[matrices[0]].shape
        if len(shape) != 2 or number >= min(shape):
            return []
        self._columns[key := f"{matrices[0]}/{number}"] = matrices[0], number
        return [key]

    def _narrow_matrices(self) -> list[str]:
        shapes = {key: getattr(x, "shape", ()) for key, x in self.arrays.arrays.items()}
        return [k for k, x in shapes.items() if len(x) == 2 and 1 < min(x) <= _NARROW < max(x)]

    def _matrix_hint(self) -> str:
        if not (matrices := self._narrow_matrices()):
            return ""
        return f"The columns of a matrix are {matrices[0]}/0, {matrices[0]}/1 and so on."


def _column(matrix: Any, number: int, where: str) -> Any:
    """Return one of the series that run along a matrix's longer axis."""
    tall = matrix.shape[0] >= matrix.shape[1]
    if isinstance(matrix, np.ndarray):
        return matrix[:, number] if tall else matrix[number]

    def read(index: Any) -> np.ndarray:
        (along,) = index if isinstance(index, tuple) else (index,)
        return matrix[along, number] if tall else matrix[number, along]

    return Lazy((max(matrix.shape),), matrix.dtype, read, where)


def _listed(names: list[str]) -> str:
    return ", ".join(names if len(names) <= _LISTED else [*names[:_LISTED], "..."])
