"""The columns of a table, read a block at a time so that only their numbers stay in memory."""

import io
import re
import warnings
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from datamodules.files.formats.contents import Contents, Dialect, TableOptions
from datamodules.files.tables import cells, rows, stamps
from datamodules.files.tables.names import name_columns
from datamodules.files.tables.outline import Outline
from datamodules.files.tables.text import Text, lines_of
from lfno.errors import InputError

_TAIL_LINES = 200  # A footer is looked for in these.
_VOTING_ROWS = 200  # Rows that vote on the decimal mark at a time.
_COMMENT_LINE = re.compile(r"^[#%](?=[ #%]|$).*", re.MULTILINE)
_FRACTION = re.compile(r"(?<![\d:.])\d*[.,]\d+(?![\d.]*[.:])")  # But not in a date or a time.
_QUOTED_FRACTION = re.compile(r'"[-+]?\d*,\d+"')
_EXACT = 2**53  # Above this, float64 rounds whole numbers.


class Table(Contents):
    """Columns by name, each up to its last value. An empty cell before that is NaN.

    A column with any other text is refused when it is asked for as numbers.
    """

    def __init__(self, text: Text, options: TableOptions) -> None:
        super().__init__({}, is_table=True)
        self._text = text
        self._separator = options.separator or rows.find_separator(text.head, options.decimal)
        head = list(rows.split(text.head, self._separator))
        self._outline = outline = Outline(text.name, head, self._separator, options.header_row)
        count, tail = self._count_lines()
        footer = outline.footer(tail)
        self._start, self._stop = outline.first.line, footer[0].line if footer else count
        self._decimal = options.decimal or cells.decimal_mark(
            self._voters(), self._separator, text.name
        )
        self.dialect = Dialect(self._separator, self._decimal)
        self._columns = name_columns(outline)
        self._numbers = {column.key: k for k, column in self._columns.items()}
        self._width = max(max(self._columns) + 1, outline.width)
        self._first_texts: dict[int, tuple[int, str]] = {}
        self._readings: dict[str, list[np.ndarray]] = {}
        self._read()
        self._set_aside(outline.labelled(footer))
        self.hint = self._origin_of_names()

    def __getitem__(self, key: str) -> Any:
        if (values := self.arrays[key]) is None:
            index, cell = self._first_texts[self._numbers[key]]
            raise InputError(
                cells.refusal(self._text.name, self._row(index), key, cell, self._decimal)
            )
        return values

    def place(self, index: int) -> str:
        return f"row {self._row(index)}"

    def is_stamped(self, key: str) -> bool:
        return any(self._stamp_parts(self._numbers.get(key, -1)))

    def times(self, key: str) -> list[np.ndarray]:
        if key not in self._readings:
            self._readings[key] = self._stamps(key) if self.is_stamped(key) else [self._exact(key)]
        return self._readings[key]

    def forget_times(self, key: str) -> None:
        self._readings.pop(key, None)

    def as_written(self, key: str) -> np.ndarray:
        if self.is_stamped(key):
            blocks = self._texts([self._numbers[key]])
            return np.concatenate([x.to_numpy(object, na_value="") for x in blocks])
        values = self.times(key)[0]
        is_whole = (np.abs(values) < _EXACT).all() and (values == values.round()).all()
        return values.astype(np.int64) if is_whole else values

    def _count_lines(self) -> tuple[int, list[rows.Row]]:
        """Return the number of lines, and the last rows."""
        count, last = 0, ["", ""]
        for block in self._text.blocks():
            count, last = count + block.count("\n"), [last[1], block]
        lines = lines_of("".join(last))
        blank = f' \t"{self._separator}'
        end = next((n for n in range(len(lines), 0, -1) if lines[n - 1].strip(blank)), 0)
        start = max(0, end - _TAIL_LINES)
        return count, list(
            rows.split(lines[start:end], self._separator, count - len(lines) + start)
        )

    def _voters(self) -> Iterator[list[list[str]]]:
        """Yield the first rows of data, and then any that may tell the decimal mark."""
        lines = (x for block in self._text.blocks(self._start, self._stop) for x in lines_of(block))
        # Where commas separate, only a cell in quotes can have a decimal comma.
        later = filter((_QUOTED_FRACTION if self._separator == "," else _FRACTION).search, lines)
        batch = list(islice(lines, _VOTING_ROWS))
        while batch:
            found = rows.split(batch, self._separator)
            yield [[row.at(k) for k in self._outline.columns] for row in found]
            batch = list(islice(later, _VOTING_ROWS))

    def _frames(self, as_text: list[int]) -> Iterator[pd.DataFrame]:
        """Yield rows by their place in the data. A row of empty cells is a lost sample."""
        marks = re.escape(f'"{self._separator}'.strip(" "))
        lost = re.compile(rf"^ *[{marks}][ {marks}]*$", re.MULTILINE)
        start = 0
        for block in self._text.blocks(self._start, self._stop):
            if "#" in block or "%" in block:
                block = _COMMENT_LINE.sub("", block)
            frame = self._parse(block, as_text, start)
            if not frame.notna().any(axis=1).all():
                frame = self._parse(lost.sub("nan", block), as_text, start)
            frame.index += start
            start += len(frame)
            filled = frame.notna().any(axis=1)
            yield frame if filled.all() else frame[filled]

    def _parse(self, block: str, as_text: list[int], start: int) -> pd.DataFrame:
        try:
            with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
                return pd.read_csv(
                    io.StringIO(block),
                    sep=r"\s+" if self._separator == " " else self._separator,
                    decimal=self._decimal,
                    names=range(self._width + 1),
                    index_col=False,
                    dtype=dict.fromkeys(as_text, str),
                    low_memory=False,
                    skip_blank_lines=False,
                    skipinitialspace=True,
                    keep_default_na=False,  # A row of NaN is a lost sample, and not a blank row.
                    na_values=[""],
                )
        except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
            for row in rows.split(lines_of(block), self._separator, self._start + start):
                if len(row.cells) > self._width + 1:
                    raise self._too_wide(row.line + 1) from error
            raise InputError(f"In {self._text.name}, a quote is never closed.") from error

    def _read(self) -> None:
        values = {k: np.empty(self._stop - self._start) for k in self._columns}
        ends = dict.fromkeys(values, 0)
        self.length, kept = 0, []
        for frame in self._frames([]):
            self._check_rows(frame)
            if not len(frame):
                continue
            rows_here = slice(self.length, self.length + len(frame))
            for k in list(values):
                numbers, unread = self._as_numbers(frame[k])
                if unread is not None:
                    self._first_texts[k] = self.length + unread, str(frame[k].iloc[unread])
                    del values[k]
                    continue
                values[k][rows_here] = numbers
                if len(known := np.flatnonzero(~np.isnan(numbers))):
                    ends[k] = self.length + known[-1] + 1
            # Each run of rows with no blank one among them: its first index, and its first row.
            positions = frame.index.to_numpy()
            firsts = np.flatnonzero(np.diff(positions, prepend=-2) > 1)
            kept.append([self.length + firsts, positions[firsts]])
            self.length = rows_here.stop
        self._runs = np.concatenate(kept, axis=1)
        for k, (key, aliases, unit, setting) in self._columns.items():
            self.arrays[key] = values[k][: ends[k]] if k in values else None
            if setting and k in values and not ends[k]:
                self.arrays[key] = cells.numbers(pd.Series([setting]), self._decimal)[0]
            self.aliases[key], self.units[key] = aliases, unit

    def _as_numbers(self, column: pd.Series) -> tuple[np.ndarray, int | None]:
        if column.dtype.kind in "biuf":
            return column.to_numpy(np.float64), None
        if column.dtype == object:  # pandas made booleans or long integers of some cells.
            column = column.map(str, na_action="ignore")
        return cells.numbers(column, self._decimal)

    def _check_rows(self, frame: pd.DataFrame) -> None:
        """Refuse a row whose cells cannot be matched to the columns."""
        columns, filled = self._outline.columns, frame.notna()
        named = max(self._columns) + 1
        # Text with no name, such as a remark, does no harm. A number there has been shifted.
        for k in range(named, self._width + 1):
            for position, cell in frame[k].dropna().items():
                if cells.marks_of(cells.plain(str(cell))):
                    raise self._too_wide(self._start + position + 1)
        if self._separator == " ":
            short = frame.index[~filled[columns[-1]]] + self._start + 1
            if len(short) and short[0] < self._stop:
                raise InputError(
                    f"In {self._text.name}, row {short[0]} has too few cells, and spaces do not "
                    "show which one is missing. Write nan in its place."
                )
        if len(columns) > 1:
            alone = frame[0][filled[0] & (filled.sum(axis=1) == 1)]
            for position, cell in alone.items() if alone.dtype.kind == "O" else ():
                if not cells.is_value(text := cells.plain(str(cell))) and text not in cells.MISSING:
                    raise InputError(
                        f"In {self._text.name}, row {self._start + position + 1} is {text[:40]!r}, "
                        "and no data. Delete it, or start it with '# '."
                    )

    def _too_wide(self, row: int) -> InputError:
        header = self._outline.header
        limit = f"the header in row {header[-1].line + 1}" if header else "the first rows"
        advice = "`--data.header_row` and `--data.separator` say how it is laid out."
        if self._separator == ",":
            advice = f"If a comma marks decimals, it cannot also separate. Or else {advice}"
        return InputError(f"In {self._text.name}, row {row} has more cells than {limit}. {advice}")

    def _set_aside(self, labelled: list[rows.Row]) -> None:
        """Say that rows such as `gain, 2, 5` were left out, or refuse them if they may be data."""
        first = self._outline.columns[0]
        leading = self.arrays[self._columns[first].key] if first in self._columns else None
        is_index = leading is None or not (leading[1:] < leading[:-1]).any()
        for row in labelled:
            label = next(filter(None, row.cells))
            if not is_index and not self._outline.is_summary(row):
                raise InputError(
                    f"In {self._text.name}, row {row.line + 1} starts with {label[:40]!r}, which "
                    "could be a label or a lost reading. Delete the row, or empty that cell."
                )
            self.notes.append(f"Row {row.line + 1}, {label!r}, is left out.")

    def _origin_of_names(self) -> str:
        if not self._outline.above:
            return "It has no header, so its columns are numbered."
        if not self._outline.header:
            return (
                "No row has a name for each column: see `--data.header_row` and `--data.separator`."
            )
        if len(self._outline.above) == 1:
            return ""
        return "If these are not its names, give their row with `--data.header_row`."

    def _row(self, index: int) -> int:
        """Return the number in the file, from 1, of a row of data."""
        first, position = self._runs[:, np.searchsorted(self._runs[0], index, "right") - 1]
        return int(self._start + position + index - first + 1)

    def _stamp_parts(self, column: int) -> tuple[bool, bool]:
        """Whether a column's first text has a date, and whether it has a clock time."""
        return stamps.parts_of(self._first_texts.get(column, (0, ""))[1].strip())

    def _stamps(self, key: str) -> list[np.ndarray]:
        """Read stamps. A column of dates and one of clock times are two halves of one."""
        own = self._numbers[key]
        dates = [k for k in self._columns if self._stamp_parts(k) == (True, False)]
        clocks = [k for k in self._columns if self._stamp_parts(k) == (False, True)]
        pairs = [
            [date, clock]
            for date in dates
            for clock in clocks
            if date + 1 == clock or self._columns[date].key.casefold() == "date"
        ]
        halves = next((pair for pair in pairs if own in pair), [own])
        where = f"`{key}` in {self._text.name}"
        readings = stamps.read_column(self, key, lambda: self._texts(halves), self.length, where)
        known = ~np.isnat(readings[0])
        return [times[: len(known) - known[::-1].argmax()] for times in readings]

    def _texts(self, columns: list[int]) -> Iterator[pd.Series]:
        """Read some columns again as text, joined by a space."""
        for frame in self._frames(columns):
            first, *others = (frame[k].mask(frame[k].isin(cells.MISSING)) for k in columns)
            yield first.str.strip() + " " + others[0].str.strip() if others else first

    def _exact(self, key: str) -> np.ndarray:
        """Return a column of numbers, as integers if they are too long for floats."""
        values = self[key]
        if not len(values) or not values.max() >= _EXACT:
            return values
        try:
            blocks = [x.to_numpy(np.int64) for x in self._texts([self._numbers[key]])]
        except (ValueError, OverflowError, TypeError):
            return values
        return np.concatenate(blocks)
