"""Workbooks of Excel and LibreOffice. A sheet is read as the table that it would be as text."""

import csv
import io
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from datamodules.files.formats import NoTableError
from datamodules.files.formats.contents import Contents, TableOptions, check_size
from datamodules.files.tables.table import Table
from datamodules.files.tables.text import Text
from lfno.errors import InputError


def read_excel(path: Path, options: TableOptions) -> Contents:
    """Columns by name, from the sheet that is named or else the only one with a table."""
    from python_calamine import CalamineWorkbook

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            check_size(path, sum(member.file_size for member in archive.infolist()))
    with CalamineWorkbook.from_path(path) as book:
        if options.sheet is not None:
            return _table(path, book, _sheet_name(path, book.sheet_names, options.sheet), options)
        found: dict[str, Table | InputError] = {}
        for name in book.sheet_names:
            try:
                found[name] = _table(path, book, name, options)
            except NoTableError:
                continue
            except InputError as error:
                found[name] = error
    # A sheet of notes or settings may hold a few numbers, but one row of them is no record.
    tables = {k: x for k, x in found.items() if isinstance(x, InputError) or x.length > 1} or found
    if not tables:
        raise NoTableError(f"No sheet of {path} has rows of numbers.")
    if len(tables) > 1:
        raise InputError(
            f"{path} has numbers on the sheets {', '.join(map(repr, tables))}. Choose one with "
            "`--data.sheet`."
        )
    if isinstance(only := next(iter(tables.values())), InputError):
        raise only
    return only


def _sheet_name(path: Path, names: list[str], sheet: str | int) -> str:
    numbered = {str(k + 1): name for k, name in enumerate(names)}
    if name := (numbered | {x.casefold(): x for x in names}).get(str(sheet).casefold()):
        return name
    raise InputError(f"{path} has no sheet {sheet!r}. It has: {', '.join(names)}.")


def _table(path: Path, book: Any, name: str, options: TableOptions) -> Table:
    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    check_size(path, 8 * (sheet.total_height + 1) * (sheet.total_width + 1))
    text = io.StringIO()
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    spelled = ([_spelled(cell, options.decimal) for cell in row] for row in rows)
    csv.writer(text, lineterminator="\n").writerows(spelled)
    source = Text(f"{path}, sheet {name!r}", lambda: io.StringIO(text.getvalue()))
    table = Table(source, replace(options, separator=","))
    table.dialect = None
    return table


def _spelled(cell: Any, decimal: str | None) -> str:
    if isinstance(cell, bool | int) or (isinstance(cell, float) and cell.is_integer()):
        return str(int(cell))
    if isinstance(cell, float):
        return repr(cell).replace(".", decimal or ".")
    # An error such as #DIV/0! has a `value`, and a line break would shift the rows' numbers.
    return " ".join(str(getattr(cell, "value", cell)).split())
