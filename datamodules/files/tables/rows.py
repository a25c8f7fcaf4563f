"""Lines into rows of cells, and the separator that does it best."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from datamodules.files.tables import cells

_SEPARATORS = "\t", ";", "|", ",", " "  # The first wins a tie.
_LINES_SCORED = 50
_WRAPPED_LINES = 20  # The most that a name in quotes may span.
_COMMENT = re.compile(r"\s*(#+(?![#\d]|N/A|[A-Z/0]+[!?])|%+|//) ?")  # Not #1, or #DIV/0!.
# Between spaces, a cell keeps its quotes and brackets together, and a name keeps its unit.
_WORD = re.compile(r'"[^"]*"|(?:\[[^\]\[]*\]|\([^()]*\)|\S|(?<![\s\])]) (?=[\[(][^\d]))+')


class Row(NamedTuple):
    """The cells of one line, or of several if a cell in quotes runs over them."""

    line: int
    """From 0."""
    cells: list[str]
    comment_mark: str = ""
    """What stood before the first cell, if the row is a comment."""

    def at(self, column: int) -> str:
        """Return a cell, or nothing if the row is shorter."""
        return self.cells[column] if column < len(self.cells) else ""


def split(lines: list[str], separator: str, first_line: int = 0) -> Iterator[Row]:
    """Yield the rows that are not blank."""
    index = 0
    while index < len(lines):
        comment = _COMMENT.match(lines[index])
        line = lines[index][comment.end() :] if comment else lines[index]
        if separator == " ":
            found, spanned = [word.strip('"') for word in _WORD.findall(line)], 1
        elif '"' not in line:
            found, spanned = line.split(separator), 1
        else:
            found, spanned = _record([line, *lines[index + 1 : index + _WRAPPED_LINES]], separator)
        row = [" ".join(cells.plain(cell).split()) for cell in found]
        if any(row):
            yield Row(first_line + index, row, comment[0] if comment else "")
        index += spanned


def find_separator(lines: list[str], decimal: str | None) -> str:
    """Return the separator that makes the most of the last lines into numbers and times."""
    numeric = (line for line in reversed(lines) if re.search(r"\d", line))
    sample = list(islice(numeric, _LINES_SCORED))
    sample = sample[: max(2, min(len(sample), len(lines) // 2))]  # The rest may be a preamble.

    def score(separator: str) -> tuple[bool, bool, int]:
        rows = [[x for x in row.cells if x] for row in split(sample, separator)]
        values = [[x for x in row if x in cells.MISSING or cells.is_value(x)] for row in rows]
        clean = sum(len(own) == len(row) for own, row in zip(values, rows, strict=True))
        # Text has spaces too, so they separate only if nothing else does.
        divides = separator != " " and sum(separator in line for line in sample) > len(sample) / 2
        covered = sum(len(value) + 1 for own in values for value in own)
        return clean > len(rows) / 2, divides and covered > 0, covered

    # A comma may be both marks if the numbers are in quotes.
    quoted = any('"' in line for line in sample)
    best = max((x for x in _SEPARATORS if x != decimal or quoted), key=score)
    return best if any(best in line for line in lines) or decimal == "," else ","


def _record(lines: list[str], separator: str) -> tuple[list[str], int]:
    """Return the cells of the first row, and how many lines it takes."""
    dialect = {"delimiter": separator, "skipinitialspace": True}
    reader = csv.reader([f"{line}\n" for line in lines], strict=True, **dialect)  # type: ignore[arg-type]
    try:
        return next(reader), reader.line_num
    except csv.Error:  # A stray quote, as in a title, must not swallow the lines below.
        return next(csv.reader(lines[:1], **dialect)), 1  # type: ignore[arg-type]
