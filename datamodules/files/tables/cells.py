"""What a number looks like, and which mark a table uses for its decimals."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np
import pandas as pd

from datamodules.files.tables import stamps
from lfno.errors import InputError

MISSING = frozenset(
    ["nan", "NaN", "NAN", "-nan", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "None", "NaT"]
)
"""Words that declare a value missing. Any other word among numbers is an error."""

_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_SPACES = dict.fromkeys(map(ord, "\u00a0\u2009\u202f"), ord(" "))
_PLAIN = _FULL_WIDTH | _SPACES | {ord("−"): ord("-"), ord("’"): ord("'")}
_WORDS = {"true": "1", "false": "0", "inf": "inf", "+inf": "inf", "-inf": "-inf"}
_WORDS |= {"infinity": "inf", "+infinity": "inf", "-infinity": "-inf"}
_OTHER_MARK = {".": ",", ",": "."}
_UNGROUPED = {x: re.compile(rf"[-+]?(\d+[{x}]?\d*|[{x}]\d+)([eEdD][-+]?\d+)?") for x in ".,"}
_GROUPED = {
    x: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{other} ']\d{{3}})+([{x}]\d+)?")
    for x, other in _OTHER_MARK.items()
}
_MINUS_LAST = re.compile(r"\d[\d.,]*-")
_LONGEST = 400  # Characters in a number: `%f` gives the largest float 316.


def plain(cell: str) -> str:
    """Return a cell without its padding, and with its signs in ASCII and in their usual place."""
    cell = (cell if cell.isascii() else cell.translate(_PLAIN)).strip(" \t\r\n\ufffd\x1a")
    return f"-{cell[:-1]}" if cell.endswith("-") and _MINUS_LAST.fullmatch(cell) else cell


def marks_of(cell: str) -> str:
    """Return the decimal marks under which a plain cell is a number: neither, one or both."""
    if len(cell) > _LONGEST:
        return ""
    if cell.lower() in _WORDS:
        return ".,"
    return "".join(x for x in ".," if _UNGROUPED[x].fullmatch(cell) or _GROUPED[x].fullmatch(cell))


def is_value(cell: str) -> bool:
    """Whether a plain cell is a number or a time, in any dialect."""
    return bool(marks_of(cell)) or stamps.is_stamp(cell)


def decimal_mark(blocks: Iterable[list[list[str]]], separator: str, name: str) -> str:
    """Return the mark of the first block of rows that tells. 0,5 tells, and 1,500 does not."""
    doubtful: dict[int, str] = {}
    has_whole: set[int] = set()
    for rows in blocks:
        votes: Counter[str] = Counter()
        for row in rows:
            for column, cell in enumerate(row):
                if len(marks := marks_of(cell)) == 1:
                    votes[marks] += 1
                elif marks and ("." in cell or "," in cell):
                    doubtful.setdefault(column, cell)
                elif marks:
                    has_whole.add(column)
        if votes:
            return max(".,", key=votes.__getitem__)
    # Semicolons come from the countries that write decimal commas, and group with points.
    usual = "," if separator == ";" else "."
    for column, cell in doubtful.items():
        beside_whole = column in has_whole and separator != ","  # As 991 is beside 1.051.
        if usual not in cell or beside_whole:
            raise InputError(
                f"In {name}, the {'comma' if ',' in cell else 'point'} in {cell} could mark "
                f"decimals or thousands: it may be {re.sub('[.,]', '', cell)}. Give the decimal "
                "mark with `--data.decimal`."
            )
    return usual if doubtful else "."


def numbers(texts: pd.Series, decimal: str) -> tuple[np.ndarray, int | None]:
    """Return a column of text as numbers, and the index of the first cell that is none."""
    values = np.full(len(texts), np.nan)
    other, doubtful, marked, grouped = _OTHER_MARK[decimal], None, False, False
    for index, text in enumerate(texts.tolist()):
        if not isinstance(text, str) or not text.strip() or (cell := plain(text)) in MISSING:
            continue
        if decimal not in marks_of(cell) or "\ufffd" in text:
            return values, index
        marked |= decimal in cell
        grouped |= decimal in cell and other in cell
        if other in cell and doubtful is None:
            doubtful = index
        digits = re.sub(f"[{other} ']", "", cell).lower().replace(decimal, ".").replace("d", "e")
        values[index] = float(_WORDS.get(digits, digits))
    # Among numbers such as 1.5, a lone 1,250 is more likely a slip than a thousand times as much.
    return values, doubtful if marked and not grouped else None


def refusal(name: object, row: int, column: str, cell: str, decimal: str | None = None) -> str:
    """Say that a cell is not a number."""
    fault = f"In {name}, row {row} of `{column}` holds {cell[:40]!r}, which is not a number"
    if decimal and marks_of(plain(cell)) and "\ufffd" not in cell:
        return f"{fault} where {decimal!r} marks the decimals. `--data.decimal` gives the mark."
    if cell.startswith("(") and marks_of(cell.strip("()")):
        return f"{fault}. If the brackets mean that it is negative, write a minus sign."
    return f"{fault}."
