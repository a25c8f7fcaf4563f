"""CSV and its kin, as people save them: any separator, decimal commas, titles and units rows."""

import csv
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from lfno.errors import InputError

_SEPARATORS = ",", ";", "\t", "|", " "
_LINES_INSPECTED = 400
_NUMBER = re.compile(r"[-+−]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
_DATE = re.compile(
    r"(?=.*\d[-/.:]\d+[-/.: ]\d|.*\d:\d\d|.*[A-Za-z]{3}.*\d{4})[\w ,.:/+-]*\d[\w ]{0,4}"
)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_UNIT = re.compile(r"\s*[\[(][^\])]*[\])]$")
_BEFORE_UNIT = re.compile(r"(?<=[^\s\])])\s+(?=[\[(])")
_MISSING = "nan", "NaN", "NAN", "-nan", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "None"
_SUMMARIES = "total", "sum", "mean", "average"
_DAY = 86_400


class Dialect(NamedTuple):
    """How a table spells its cells."""

    separator: str = ","
    decimal: str = "."


class Table(Mapping[str, np.ndarray]):
    """Columns of numbers by name, each up to its last value. An empty cell before that is NaN.

    A column also answers to its text in any other row above the data, with or without a unit in
    brackets. With no header the names are 0, 1 and so on.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            lines = [line.rstrip("\n") for line in islice(file, _LINES_INSPECTED)]
            if any("\0" in line for line in lines):
                raise ValueError("it is not UTF-8 text. If it is UTF-16, save it again as UTF-8")
            separator = max(_SEPARATORS, key=lambda candidate: _fit(_split(lines, candidate)))
            rows = _split(lines, separator)
            first, columns = _find_data(rows)
            self.dialect = Dialect(separator, _decimal_mark(rows[first:], separator))
            width = max(map(len, rows[first:]))
            headers = _headers(rows[: first + 1], columns, width, separator)
            self._columns, self.aliases = _names(headers)
            named = max(self._columns.values()) + 1
            file.seek(0)
            list(islice(file, first))  # pandas would misread a title with a stray quote.
            with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
                frame = pd.read_csv(
                    file,
                    sep=r"\s+" if separator == " " else separator,
                    decimal=self.dialect.decimal,
                    names=range(max(width, named)),
                    skip_blank_lines=False,
                    skipinitialspace=True,
                    keep_default_na=False,  # A row of NaN is a lost sample, and not a blank row.
                    na_values=[""],
                )
        filled = frame.notna().any(axis=1)
        self._frame = frame if filled.all() else frame[filled]
        self.rows = self._frame.index + first + 1
        """The number of each row in the file, from 1."""
        self._readings: dict[str, list[np.ndarray]] = {}
        self._check_rows(named)

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __getitem__(self, name: str) -> np.ndarray:
        cells = self.cells(name)
        numbers = self._as_numbers(cells)
        if (unread := np.isnan(numbers) & cells.notna().to_numpy()).any():
            raise self._refusal(name, int(unread.argmax()), "a number")
        return numbers

    def cells(self, name: str) -> pd.Series:
        """Return a column as it was read."""
        cells = self._frame[self._columns[name]]
        if cells.dtype.kind == "O" and (missing := cells.isin(_MISSING)).any():
            cells = cells.mask(missing)
        present = cells.notna().to_numpy()
        return cells.iloc[: len(cells) - present[::-1].argmax() if present.any() else 0]

    def readings(self, name: str) -> list[np.ndarray]:
        """Return a time column as numbers, or as seconds for each way of reading its dates."""
        if name not in self._readings:
            cells = self.cells(name)
            first = str(cells[cells.first_valid_index()]).strip() if len(cells) else ""
            dated = _DATE.fullmatch(first)
            self._readings[name] = self._seconds(name, first) if dated else [self[name]]
        return self._readings[name]

    def _seconds(self, name: str, first: str) -> list[np.ndarray]:
        text, undated = self.cells(name).str.strip(), False
        if "," in first:
            text = text.str.replace(r"(?<=:\d\d),(?=\d)", ".", regex=True)
        if ":" in first[:3]:  # A time of day.
            dates = [self.cells(x).astype("string") for x in self if x.casefold() == "date"]
            text, undated = (dates[0] if dates else "2000-01-01") + " " + text, not dates
        readings = []
        for options in ({"format": "ISO8601"}, {}, {"dayfirst": True}, {"format": "mixed"}):
            with warnings.catch_warnings(action="ignore"):
                stamps = pd.to_datetime(text, errors="coerce", utc=True, cache=False, **options)
            if not (unread := stamps.isna() & text.notna()).any():
                seconds = (stamps - stamps.min()).dt.total_seconds()
                if undated:
                    seconds += _DAY * (seconds.ffill().diff() < -_DAY / 2).cumsum()
                readings.append(seconds.to_numpy())
            if readings and options:  # Month first goes on to day first, which may fit too.
                return readings
        raise self._refusal(name, int(unread.argmax()), "a time")

    def _as_numbers(self, cells: pd.Series) -> np.ndarray:
        if cells.dtype.kind not in "biuf":
            # Beside a decimal comma, a point is no decimal mark and must not parse.
            marks = str.maketrans("−,.", "-.," if self.dialect.decimal == "," else "-,.")
            text = cells.map(lambda x: x.strip().translate(marks) if isinstance(x, str) else x)
            cells = pd.to_numeric(text, errors="coerce")
        return cells.to_numpy(np.float64)

    def _refusal(self, name: str, index: int, wanted: str) -> InputError:
        return InputError(
            f"In {self.path}, row {self.rows[index]} of `{name}` holds "
            f"{str(self.cells(name).iloc[index])[:40]!r}, which is not {wanted}."
        )

    def _check_rows(self, width: int) -> None:
        if (beyond := self._frame.iloc[:, width:].notna().any(axis=1)).any():
            raise ValueError(
                f"row {self.rows[beyond.argmax()]} has more cells than the header's {width}. A "
                "comma cannot be both the separator and the decimal mark"
            )
        for cell in self._frame.iloc[-1]:
            if str(cell).strip(" :").casefold() in _SUMMARIES:
                raise ValueError(f"row {self.rows[-1]} is a summary, {cell!r}. Delete it")


Rows = list[list[str]]


def _split(lines: list[str], separator: str) -> Rows:
    if separator == " ":
        lines = [_BEFORE_UNIT.sub("", line.strip()) for line in lines]
    try:
        parsed = [next(csv.reader([x], delimiter=separator, skipinitialspace=True)) for x in lines]
    except csv.Error as error:
        raise ValueError(error) from error
    return [[cell.strip() for cell in row] for row in parsed]


def _is_value(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or (len(cell) < 40 and _DATE.fullmatch(cell)))


def _fit(rows: Rows) -> tuple[bool, int]:
    """Score a separator: it leaves no other between numbers, and gives the most values."""
    cells = [cell for row in rows[len(rows) // 2 :] for cell in row if cell]
    joined = sum(bool(re.fullmatch(r"[-+\deE.,]+([;\t|] *[-+\deE.,]*)+", x)) for x in cells)
    return not joined, sum(map(_is_value, cells))


def _find_data(rows: Rows) -> tuple[int, list[int]]:
    """Return the first row of data, and the columns that hold values."""
    bulk = [row for row in rows[len(rows) // 2 :] if any(map(_is_value, row))]
    counts = Counter(k for row in bulk for k, cell in enumerate(row) if _is_value(cell))
    columns = [k for k, count in counts.items() if 2 * count > len(bulk)]
    if not columns:
        raise ValueError("it has no rows of numbers")

    def values(row: list[str]) -> int:
        return sum(k < len(row) and _is_value(row[k]) for k in columns)

    def is_data(row: list[str]) -> bool:
        return bool(values(row)) or set(row) <= {"", *_MISSING}

    first = next((n for n, row in enumerate(rows) if values(row) == len(columns)), len(rows) // 2)
    # Rows with some values just above belong to the data, if a header is above them in turn.
    above = [n for n in range(first) if any(rows[n])]
    while len(above) > 1 and is_data(rows[above[-1]]) and not all(is_data(rows[n]) for n in above):
        first = above.pop()
    return first, sorted(columns)


def _spans(row: list[str], columns: list[int]) -> bool:
    return sum(k < len(row) and bool(row[k]) for k in columns) >= max(
        1, len(columns) - 1, min(2, len(columns))
    )


def _headers(rows: Rows, columns: list[int], width: int, separator: str) -> Rows:
    """Return the rows that name the columns, of those up to and including the first of data."""
    *above, first = rows
    above = [row[1:] if row[0] in ("#", "%") else row for row in above if any(row)]
    above = [[cell.lstrip("# ") for cell in row] for row in above]
    if separator == " ":  # With any other count, the words cannot be matched to the columns.
        above = [row for row in above if len(row) == width]
    numbers = [str(k) for k in range(width)]
    if not above and first == numbers and width > 1:
        raise ValueError(
            f"the row {', '.join(first)} could be the columns' names or data. Give it a header in "
            "words"
        )
    return [row for row in above if _spans(row, columns)][-3:] or above[-1:] or [numbers]


def _names(headers: Rows) -> tuple[dict[str, int], dict[str, list[str]]]:
    """Return each column's number by its name, and its other names."""
    main = max(
        headers,
        key=lambda row: (len(set(filter(None, row))), not any(_UNIT.fullmatch(x) for x in row)),
    )
    numbers: dict[str, int] = {}
    aliases: dict[str, list[str]] = {}
    for k, name in enumerate(main):
        if texts := [row[k] for row in headers if k < len(row) and row[k]]:
            name = name or texts[0]
            name = f"{name} (column {k + 1})" if main.count(name) > 1 or name in numbers else name
            numbers[name], aliases[name] = k, [*texts, *(_UNIT.sub("", text) for text in texts)]
    return numbers, aliases


def _decimal_mark(rows: Rows, separator: str) -> str:
    numbers = [
        cell
        for row in rows
        for cell in row
        if _NUMBER.fullmatch(cell) and not _DATE.fullmatch(cell)
    ]
    with_comma = [cell for cell in numbers if "," in cell]
    if with_comma and separator != ";" and all(map(_GROUPED.fullmatch, with_comma)):
        raise ValueError(
            f"the comma in {with_comma[0]} could mark decimals or thousands. Save it with decimal "
            "points, and no grouping"
        )
    return "," if 2 * len(with_comma) > sum("." in cell for cell in numbers) else "."
