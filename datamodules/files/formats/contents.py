"""What every format's reader returns: named arrays, with their units."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lfno.errors import InputError

MAX_BYTES = 2**32  # Of a file that has to be read whole.
UNITS_SUFFIX = "_units"  # A format with no attributes keeps the unit of `x` as the text `x_units`.


class Dialect(NamedTuple):
    """How a text table spells its cells."""

    separator: str = ","
    decimal: str = "."


@dataclass(frozen=True)
class TableOptions:
    """What a file leaves open. Whatever is None is found from the file."""

    separator: str | None = None
    decimal: str | None = None
    header_row: int | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    unpack: bool = True

    def __post_init__(self) -> None:
        if self.separator is not None:
            spelled = {"tab": "\t", r"\t": "\t", "space": " "}.get(self.separator, self.separator)
            object.__setattr__(self, "separator", spelled)
            if len(spelled) != 1 or spelled.isalnum() or spelled in '".-\r\n':
                raise InputError(
                    f"`separator` must be one mark, such as ';', or tab or space; got {spelled!r}."
                )
        if self.decimal not in (None, ".", ","):
            raise InputError(f"`decimal` must be '.' or ','; got {self.decimal!r}.")
        if self.header_row is not None and self.header_row < 0:
            raise InputError(f"`header_row` counts from 1, and 0 is none; got {self.header_row}.")
        if self.encoding is not None:
            try:
                "".encode(self.encoding)
            except LookupError:
                raise InputError(
                    f"`encoding` must be a name such as utf-8 or cp1251; got {self.encoding!r}."
                ) from None


@dataclass(frozen=True)
class Lazy:
    """An array that stays in its file until it is indexed."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[Any], Any]
    where: str

    def __getitem__(self, index: Any) -> np.ndarray:
        try:
            return np.asarray(self.read(index))
        except (OSError, RuntimeError) as error:
            raise InputError(f"Cannot read {self.where}: {error}") from error


@dataclass(frozen=True)
class Unreadable:
    """An entry that is refused if it is asked for, and does not stand in the way of the others."""

    reason: str
    shape: tuple[int, ...] = ()
    dtype: np.dtype = np.dtype(object)  # noqa: RUF009


class Contents(Mapping[str, Any]):
    """A file's arrays by name. A name with slashes is a path through groups."""

    dialect: Dialect | None = None

    def __init__(
        self,
        arrays: Mapping[str, Any],
        units: Mapping[str, str | None] | None = None,
        *,
        is_table: bool = False,
    ) -> None:
        self.arrays, self.units, self.is_table = dict(arrays), dict(units or {}), is_table
        self.aliases: dict[str, list[str]] = {}
        """Other names that an array answers to."""
        self.zoned: set[str] = set()
        """The arrays whose timestamps had a time zone."""
        self.notes: list[str] = []
        """What the user should know about how the file was read."""
        self.hint = ""
        """Why a name may be missing."""

    def __iter__(self) -> Iterator[str]:
        return iter(self.arrays)

    def __len__(self) -> int:
        return len(self.arrays)

    def __contains__(self, key: object) -> bool:
        return key in self.arrays

    def __getitem__(self, key: str) -> Any:
        return self.arrays[key]

    def choose(self, keys: Sequence[str]) -> None:
        """Learn which arrays will be used, in a format where the time axis depends on that."""

    def is_stamped(self, key: str) -> bool:
        """Whether an array holds dates or clock times."""
        return self[key].dtype.kind in "Mm"

    def times(self, key: str) -> list[np.ndarray]:
        """Return each way of reading an array as times."""
        values = whole(self[key]).ravel()
        if values.dtype.kind in "Mm":
            return [values.astype(f"{values.dtype.kind}8[ns]")]
        return [values.astype(np.int64) if values.dtype.kind in "biu" else values]

    def forget_times(self, key: str) -> None:
        """Free the memory of any times that had to be parsed."""

    def as_written(self, key: str) -> np.ndarray:
        """Return a time axis as the file spells it."""
        return self.times(key)[0]

    def place(self, index: int) -> str:
        """Say where an entry along time is."""
        return f"row {index + 1}" if self.is_table else f"index {index}"


def whole(array: Any) -> np.ndarray:
    """Read all of an array, or of what indexes like one."""
    if (
        isinstance(array, Lazy)
        and array.dtype.itemsize * np.prod(array.shape, 0, float) > MAX_BYTES
    ):
        raise InputError(f"{array.where} is too large to be read whole.")
    return np.asarray(array[(slice(None),) * len(array.shape)])


def unmasked(array: Any) -> Any:
    """Put NaN where a masked array has its mask."""
    if not isinstance(array, np.ma.MaskedArray):
        return array
    if array.dtype.kind not in "biufc":
        return array.data
    return np.where(np.ma.getmaskarray(array), np.nan, array.data)


def with_stored_units(arrays: Mapping[str, Any]) -> Contents:
    """Take each text `x_units` as the unit of `x`."""
    units = {}
    for key in arrays:
        stored = arrays.get(key + UNITS_SUFFIX)
        if isinstance(stored, np.ndarray) and stored.dtype.kind in "UT" and stored.size == 1:
            units[key] = stored.item()
    spent = {key + UNITS_SUFFIX for key in units}
    return Contents({key: x for key, x in arrays.items() if key not in spent}, units)


def distinct(names: Sequence[str], word: str) -> list[str]:
    """Number the names that occur twice, as in `force (column 2)`."""
    counts = Counter(names)
    return [
        f"{name} ({word} {k + 1})" if counts[name] > 1 else name for k, name in enumerate(names)
    ]


def check_size(path: Path, size: int) -> None:
    """Refuse to read so many bytes at once."""
    if size > MAX_BYTES:
        raise InputError(
            f"{path} holds {size / 2**30:.3g} GiB or more, and the limit is {MAX_BYTES >> 30} GiB. "
            "HDF5, netCDF and .npy files have no limit."
        )
