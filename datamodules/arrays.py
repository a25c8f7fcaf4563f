"""Data from arrays, tensors and DataFrames in memory."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from datamodules.base import Splits, TrajectoryData
from datamodules.files.formats.contents import unmasked
from datamodules.files.readers import ArrayFile
from datamodules.recorded import RecordedData
from datamodules.records import joining
from datamodules.records.parts import Parts, segments_of
from datamodules.records.reading import Reading
from datamodules.records.recording import Recording
from lfno.data import Score, channel_names
from lfno.errors import InputError

_INDEX = "index time"


class ArrayData(RecordedData):
    """What `lfno.fit` was given in Python: arrays, or a data module whose splits it takes."""

    source: tuple[Mapping[str, Any], Reading] | TrajectoryData | None = None

    @property
    def tags(self) -> set[str]:
        return self.source.tags if isinstance(self.source, TrajectoryData) else super().tags

    @property
    def score(self) -> Score:
        if isinstance(self.source, TrajectoryData):
            return self._score or self.source.score
        return super().score

    def load(self) -> Splits:
        return self.source.splits if isinstance(self.source, TrajectoryData) else super().load()

    def find_parts(self) -> Parts:
        if not isinstance(self.source, tuple):
            raise InputError(
                "This run was fitted on data in Python, which it does not keep. Name other data "
                "with `--task`."
            )
        given, reading = self.source
        if "response" not in given:
            raise InputError("Give a `response`, with any inputs that it has.")
        if isinstance(reading.spacing, np.ndarray | np.generic | Tensor):
            reading = replace(reading, spacing=reading.spacing.tolist())
        arrays = {role: _converted(role, values) for role, values in given.items()}
        lists = [values for values in arrays.values() if isinstance(values, list)]
        if not lists:
            recordings = [_recording("the data", arrays, reading)]
            _check_rows_are_records(recordings[0], reading)
        elif len({len(x) if isinstance(x, list) or x.ndim else 0 for x in arrays.values()}) > 1:
            raise InputError(f"{' and '.join(arrays)} differ in their number of records.")
        else:
            recordings = [
                _recording(f"record {k}", {x: _entry(arrays[x], k) for x in arrays}, reading)
                for k in range(len(lists[0]))
            ]
        joining.make_alike(recordings)
        return Parts([segment for recording in recordings for segment in segments_of(recording)])


def _converted(role: str, values: Any) -> Any:
    """Return an array or a DataFrame, or a list of them for records that cannot be stacked."""
    if isinstance(values, pd.Series | pd.DataFrame):
        return values.to_frame(values.name or 0) if isinstance(values, pd.Series) else values
    if isinstance(values, Tensor):
        narrow = values.is_floating_point() and values.element_size() < 4
        values = (values.float() if narrow else values).numpy(force=True)
    if isinstance(values, list | tuple) and values and hasattr(values[0], "__len__"):
        records = [_converted(role, record) for record in values]
        shapes = {x.shape if isinstance(x, np.ndarray) else None for x in records}
        return np.stack(records) if len(shapes) == 1 and None not in shapes else records
    if isinstance(values, np.ma.MaskedArray):
        return unmasked(values)
    try:
        array = np.asarray(values)
        return array.astype(float) if array.dtype.kind == "O" else array  # None becomes NaN.
    except (TypeError, ValueError) as error:
        raise InputError(f"`{role}` must hold numbers: {error}") from error


def _entry(records: Any, index: int) -> Any:
    """Return one record, as a DataFrame or with a sample axis."""
    if isinstance(records, pd.DataFrame):
        return records.iloc[[index]]
    record = records[index]
    return record if isinstance(record, pd.DataFrame) else np.asarray(record)[None]


def _recording(label: str, given: Mapping[str, Any], reading: Reading) -> Recording:
    """Read each array under its role's name, and each column of a DataFrame under its own."""
    arrays: dict[str, np.ndarray] = {}
    names: dict[str, list[str]] = {}
    for role, values in given.items():
        own = (
            _columns(role, values, [*arrays, *given])
            if hasattr(values, "columns")
            else {role: values}
        )
        arrays |= own
        names[role] = list(own)
    frames = [given.get(role) for role in ("forcing", "response")]
    indices = [frame.index for frame in frames if isinstance(frame, pd.DataFrame)]
    times = [index for index in indices if index.dtype.kind in "fMm"]
    if len(times) == 2 and not times[0].equals(times[1]):
        raise InputError("`forcing` and `response` have different times in their indices.")
    if times:
        arrays[_INDEX] = _times(times[0], as_numbers=reading.spacing is not None)
    elif reading.spacing is None and not reading.steady:
        raise InputError("Give the step in time, and along any space axis, as `spacing`.")
    return Recording(ArrayFile(label, arrays), names, replace(reading, time=_INDEX * bool(times)))


def _columns(role: str, frame: pd.DataFrame, taken: list[str]) -> dict[str, np.ndarray]:
    names = list(frame.columns)
    if not all(isinstance(x, str) and x not in taken and names.count(x) == 1 for x in names):
        names = channel_names(role, len(names))
    columns = {}
    for name, (_, column) in zip(names, frame.items(), strict=True):
        if column.dtype.kind not in "biufc":
            raise InputError(f"`{name}` in `{role}` must hold numbers; it is {column.dtype}.")
        kind = complex if column.dtype.kind == "c" else float
        columns[name] = column.to_numpy(kind, na_value=np.nan)
    return columns


def _times(index: pd.Index, *, as_numbers: bool) -> np.ndarray:
    """Return an index's times. As plain numbers, they leave their unit to `spacing`."""
    if index.dtype.kind == "f":
        return index.to_numpy(float)
    elapsed = (index - index.min()).to_numpy()
    return elapsed / np.timedelta64(1, "s") if as_numbers else elapsed


def _check_rows_are_records(recording: Recording, reading: Reading) -> None:
    """Refuse two rows that could as well be two channels. Of more, say how they were read."""
    response = recording.views["response"][0]
    if reading.axes or response.axes != ["sample", "time"] or "initial" in recording.views:
        return
    if response.samples == 2:
        raise InputError(
            f"`response` is shaped {tuple(response.array.shape)}: two channels, or two records? "
            'Give `axes="channel,time"` or `axes="sample,time"`.'
        )
    if 2 < response.samples < 8:
        recording.notes.append(
            f'{response.samples} rows are read as records. Channels need `axes="channel,time"`.'
        )
