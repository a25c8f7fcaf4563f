"""Which rows of a table are data, and which are its header.

The columns of values are those that hold numbers or times in the bulk of the table. Every row is
judged by its cells in those columns: it is words, a label followed by values, or data.
"""

import re
from collections import Counter
from collections.abc import Callable
from itertools import islice, takewhile
from statistics import mode

from datamodules.files.formats import NoTableError
from datamodules.files.tables import cells
from datamodules.files.tables.rows import Row
from datamodules.files.tables.text import HEAD_LINES
from lfno.errors import InputError

_BULK_ROWS = 100
_LABEL = re.compile(r"[^\W\d_].*(?<![\d.])")  # Unlike a spoilt reading, such as "ca. 5" or "<0.1".
_SPOILT = re.compile(r"[^\w\[]*\d(?!/).*")  # Such as "(1.2)" or "5 V", but not the unit "1/s".
_SUMMARY = re.compile(
    r"(grand )?(totals?|sum|mean|average|avg|median|min(imum)?|max(imum)?|std|rms|count)\W*",
    re.IGNORECASE,
)


class Outline:
    """The rows at the two ends of a table."""

    def __init__(self, name: str, head: list[Row], separator: str, header_row: int | None) -> None:
        self.name, self.head, self.separator, self.header_row = name, head, separator, header_row
        rows = [row for row in head if row.line >= (header_row or 0) and not row.comment_mark]
        bulk = self._bulk(rows)
        counts = Counter(k for row in bulk for k in _columns_with_values(row))
        most = max(counts.values())
        self.columns = sorted(k for k, count in counts.items() if 2 * count >= most)
        """The columns of values."""
        self.width = mode(len(row.cells) for row in bulk)
        self._usual = mode(len(self._values(row)) for row in bulk)
        self._bulk_cells = {cell for row in bulk[: len(bulk) // 2] for cell in row.cells}
        self.first = self._first_of_data(rows) or bulk[0]
        self.above = [row for row in head if row.line < self.first.line]
        self.header = self._header()
        """The rows that name the columns, from the top."""

    def footer(self, tail: list[Row]) -> list[Row]:
        """Return the last rows that are no data."""
        footer: list[Row] = []
        for row in reversed(tail):
            if row.line <= self.first.line or self._is_data(row):
                break
            footer.insert(0, row)
        return footer

    def labelled(self, footer: list[Row]) -> list[Row]:
        """Return the rows next to the data that have a value for each column, after a label."""
        below = self.header[-1].line if self.header else -1

        def is_full(row: Row) -> bool:
            has_values = len(self._values(row)) >= max(1, self._usual - 1)
            return has_values and row.line > below and not row.comment_mark

        return _last_run(self.above, is_full) + list(filter(is_full, footer))

    def is_summary(self, row: Row) -> bool:
        """Whether a row is labelled as a total or the like."""
        return any(_SUMMARY.fullmatch(x) and x not in self._bulk_cells for x in row.cells)

    def _bulk(self, rows: list[Row]) -> list[Row]:
        """Return rows that are surely below any preamble: the later half of those with values."""
        valued = list(islice(filter(_columns_with_values, reversed(rows)), 2 * _BULK_ROWS))
        if not valued:
            below = f" below row {self.header_row}" if self.header_row else ""
            within = f" in its first {HEAD_LINES:,} lines" if len(rows) > HEAD_LINES / 2 else ""
            raise NoTableError(
                f"Cannot read {self.name}: it has no rows of numbers{below}{within}."
            )
        return valued[: (len(valued) + 1) // 2][::-1]

    def _values(self, row: Row) -> list[int]:
        return [k for k in self.columns if cells.is_value(row.at(k))]

    def _words(self, row: Row) -> list[int]:
        filled = [k for k in self.columns if row.at(k) and row.at(k) not in cells.MISSING]
        return [k for k in filled if not cells.is_value(row.at(k))]

    def _is_data(self, row: Row) -> bool:
        if row.comment_mark or self.is_summary(row):
            return False
        first = self.columns[0]
        if first in self._words(row) and _LABEL.fullmatch(row.at(first)):
            return False
        spoilt = all(_SPOILT.fullmatch(row.at(k)) for k in self.columns)
        return spoilt or bool(self._values(row)) or set(row.cells) <= {"", *cells.MISSING}

    def _first_of_data(self, rows: list[Row]) -> Row | None:
        """Return the first full row, or the first of the incomplete ones just above it."""
        for index, row in enumerate(rows):
            if not self._is_data(row) or self._words(row) or len(self._values(row)) < self._usual:
                continue
            after = rows[index + 1] if index + 1 < len(rows) else row
            if len(self._words(after)) < len(self.columns) or self.header_row is not None:
                break  # Or else names follow, and this row was a part of the preamble.
        else:
            return None
        while index and self._is_data(above := rows[index - 1]):
            if index == 1 and self.header_row is None and self._words(above):
                break  # The top row has a word in it, so it is the header.
            index -= 1
        if self.header_row is None and self._is_numbering(rows[index]):
            return self._below_numbering(rows, index)
        return rows[index]

    def _is_numbering(self, row: Row) -> bool:
        numbers = [int(x) for x in row.cells if x.isdecimal() and len(x) < 10]
        counted = len(numbers) == len(list(filter(None, row.cells))) > 1
        return counted and numbers == list(range(numbers[0], numbers[0] + len(numbers)))

    def _below_numbering(self, rows: list[Row], index: int) -> Row:
        """Judge a first row such as 1, 2, 3, which names the columns if nothing else does."""
        row = rows[index]
        if any(self._reach(x) for x in self.head if x.line < row.line) or row is rows[-1]:
            return row
        if not row.cells[0]:  # pandas leaves its index without a name.
            return rows[index + 1]
        raise InputError(
            f"In {self.name}, the row {', '.join(row.cells)} could be the columns' names or data. "
            f"Give `--data.header_row {row.line + 1}` for names, or `--data.header_row 0` for data."
        )

    def _reach(self, row: Row) -> int:
        """How many columns of values a row could name. A title fills the first alone."""
        if self.separator == " " and len(row.cells) != self.width:
            return 0  # With any other count, the words cannot be matched to the columns.
        return sum(bool(row.at(k)) for k in self.columns[1:] or self.columns)

    def _header(self) -> list[Row]:
        above = [self._without_mark(row) for row in self.above]
        if self.header_row is not None:
            above = [row for row in above if row.line + 1 >= self.header_row > 0]
            if self.header_row and not (above and above[0].line + 1 == self.header_row):
                raise InputError(f"Row {self.header_row} of {self.name} is blank, and no header.")
            if above and self.separator == " " and not self._reach(above[0]):
                raise InputError(
                    f"Row {self.header_row} of {self.name} has {len(above[0].cells)} words for "
                    f"{self.width} columns. Put names with spaces in quotes."
                )
            top = above[:1]
        else:
            top = self._naming_rows(above)
        if not top:
            return []
        more = [x for x in above if x.line > top[-1].line and self._is_below_names(x)]
        return top + more

    def _naming_rows(self, above: list[Row]) -> list[Row]:
        """Return the rows that name the most columns, in words if any do."""
        if self.separator == " ":  # Far up in prose, some line has the right count by chance.
            above = _last_run(above, lambda row: len(row.cells) in (1, self.width))
        most = max(map(self._reach, above), default=0)
        spanning = [row for row in above if self._reach(row) == most > 0]
        return [row for row in spanning if not self._values(row)] or spanning[-1:]

    def _is_below_names(self, row: Row) -> bool:
        """Whether a row between the names and the data adds to them, and is no line of prose."""
        if len(self._values(row)) >= max(1, len(self._words(row))):
            return False
        return bool(self._reach(row)) or (len(row.cells) == 1 and row.cells[0].isalpha())

    def _without_mark(self, row: Row) -> Row:
        """Drop the cell that held a comment's mark, unless `#` is a column's name."""
        if row.comment_mark and not row.cells[0] and sum(map(bool, row.cells)) >= self.width:
            return row._replace(cells=row.cells[1:])
        return row


def _last_run(rows: list[Row], holds: Callable[[Row], bool]) -> list[Row]:
    return list(takewhile(holds, reversed(rows)))[::-1]


def _columns_with_values(row: Row) -> list[int]:
    return [k for k, cell in enumerate(row.cells) if cell and cells.is_value(cell)]
