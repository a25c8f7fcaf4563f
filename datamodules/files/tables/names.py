"""What a table's header calls each column, and in which unit."""

from collections import Counter
from typing import NamedTuple

from datamodules.files.formats.contents import distinct
from datamodules.files.labels import is_unit, split_unit
from datamodules.files.tables import cells
from datamodules.files.tables.outline import Outline
from datamodules.files.tables.rows import Row

_NO_ROW = Row(-1, [])


class Column(NamedTuple):
    """A column's name in messages, all that it answers to, and any value stored in the header."""

    key: str
    aliases: list[str]
    unit: str | None = None
    setting: str = ""


def name_columns(outline: Outline) -> dict[int, Column]:
    """Return the columns by their number. With no header they are named 0, 1 and so on.

    A column answers to its text in each row above the units. Its key is the lowest of these that
    no other column shares.
    """
    if not (header := outline.header):
        data = [row for row in outline.head if row.line >= outline.first.line]
        last = max(k for row in data for k, cell in enumerate(row.cells) if cell)
        return {k: Column(str(k), []) for k in range(last + 1)}
    units = next((row for row in header[1:] if _is_units(row, outline.columns)), _NO_ROW)
    naming = header if units is _NO_ROW else header[: header.index(units)]
    counts = [Counter(row.cells) for row in naming]
    named = max(k for row in naming for k, cell in enumerate(row.cells) if cell)
    columns = []
    for k in range(max(named + 1, min(len(row.cells) for row in naming))):
        # A number under a name, to the right of the data, is one of the instrument's settings.
        lowest = header[-1].at(k) if len(header) > 1 and k > outline.columns[-1] else ""
        setting = lowest if cells.marks_of(lowest) else ""
        texts = [row.at(k) for row in naming if row.at(k) not in ("", setting)]
        unique = [
            row.at(k)
            for row, count in zip(naming, counts, strict=True)
            if row.at(k) in texts and count[row.at(k)] == 1
        ]
        stated = "" if setting else (split_unit(units.at(k))[1] or units.at(k)).strip("-")
        bracketed = [split_unit(text)[1] for text in reversed(texts)]
        columns.append(
            Column(
                (unique or texts or [f"column {k + 1}"])[-1],
                [*texts, *(split_unit(text)[0] for text in texts)],
                next(filter(None, [stated, *bracketed]), None),
                setting,
            )
        )
    columns[0].aliases.extend(row.comment_mark + row.at(0) for row in naming)  # As in `%strain`.
    keys = distinct([column.key for column in columns], "column")
    last = max(named, outline.columns[-1])  # A separator that ends each row makes no column.
    return {k: column._replace(key=keys[k]) for k, column in enumerate(columns) if k <= last}


def _is_units(row: Row, columns: list[int]) -> bool:
    """Whether at least half of a row's cells above values are units, or are in brackets."""
    texts = [row.at(k) for k in columns if row.at(k)]
    found = sum(not split_unit(text)[0] or is_unit(text) for text in texts)
    return 2 * found >= len(texts) > 0
