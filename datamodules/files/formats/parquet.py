"""Parquet. A unit is in a column's metadata, or in brackets after its name."""

from pathlib import Path
from typing import Any

import numpy as np

from datamodules.files.formats.contents import Contents, TableOptions, check_size, distinct
from datamodules.files.formats.hdf5 import unit_in
from datamodules.files.labels import split_unit
from datamodules.files.tables import stamps

_PANDAS_INDEX = "__index_level_0__"


class _Columns(Contents):
    """Typed columns, of which some may be timestamps kept as text."""

    path: Path

    def is_stamped(self, key: str) -> bool:
        if self[key].dtype != object:
            return super().is_stamped(key)
        return stamps.is_stamp(next((x for x in self[key] if isinstance(x, str)), ""))

    def times(self, key: str) -> list[np.ndarray]:
        if self[key].dtype != object:
            return super().times(key)
        texts, where = self[key], f"`{key}` in {self.path}"
        return stamps.read_column(self, key, lambda: [texts], len(texts), where)

    def as_written(self, key: str) -> np.ndarray:
        return self[key]


def read_parquet(path: Path, _: TableOptions) -> Contents:
    """Columns by name. A null is a missing value."""
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        check_size(path, 8 * file.metadata.num_rows * file.metadata.num_columns)
        table = file.read()
    contents = _Columns({}, is_table=True)
    contents.path = path
    keys = distinct(table.column_names, "column")
    for key, field, column in zip(keys, table.schema, table.columns, strict=True):
        bare, unit = split_unit(field.name)
        contents.arrays[key] = _values(column)
        contents.aliases[key] = [field.name, bare]
        attributes = {k.decode(errors="replace"): x for k, x in (field.metadata or {}).items()}
        contents.units[key] = unit_in(attributes) or unit
        if getattr(field.type, "tz", None):
            contents.zoned.add(key)
    if _PANDAS_INDEX in contents and contents.is_stamped(_PANDAS_INDEX):
        contents.aliases[_PANDAS_INDEX] = ["timestamp"]
    return contents


def _values(column: Any) -> np.ndarray:
    import pyarrow as pa

    if pa.types.is_decimal(column.type) or pa.types.is_boolean(column.type):
        column = column.cast(pa.float64())
    elif pa.types.is_time(column.type):
        column = column.cast(pa.string())
    return column.to_numpy()
