"""Laying a prediction out like the file that it answers: its rows, times, names and axis order."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from datamodules.files.readers import Arrays
from datamodules.records import resampling, units
from datamodules.records.recording import Recording
from lfno.errors import InputError


@dataclass
class Prediction:
    """A response, (sample, channel, time, *space), on the steps of its `source` from `first` on."""

    source: Recording
    response: np.ndarray
    names: Sequence[str]
    """Of the channels."""
    channel_units: Sequence[str | None]
    first: int = 0

    def __post_init__(self) -> None:
        source, steps = self.source, self.response.shape[2]
        self.follows_rows = bool(
            source.clock
            and len(source.clock.times) > 1
            and "forcing" in source.views
            and not source.resampled
            and self.first + steps == source.length
        )
        if self.follows_rows and source.grid.stretches:
            self.response, self.first = self._at_rows(), 0

    def as_table(self) -> tuple[Arrays, dict[str, str | None]]:
        """Return the columns and their units: any sample number, the time and the outputs."""
        if self.response.ndim > 3:
            raise InputError("A field does not fit a table. Write an .npz, .mat or HDF5 file.")
        samples, _, steps = self.response.shape
        name, times, unit = self._times(as_written=self.source.file.is_table)
        columns: Arrays = {"sample": np.arange(samples).repeat(steps)} if samples > 1 else {}
        columns[name] = np.tile(times, samples) if samples > 1 else times
        columns |= {output: self.response[:, k].ravel() for k, output in enumerate(self.names)}
        known = {name: unit, **dict(zip(self.names, self.channel_units, strict=True))}
        return columns, {k: x for k, x in known.items() if x and not _names_its_unit(k, x)}

    def as_arrays(self, outputs: Sequence[str]) -> tuple[Arrays, dict[str, str | None]]:
        """Return the `outputs` in the input's axis order and its time axis, and their units."""
        source, arrays, known = self.source, {}, {}
        for output in outputs:
            own = [k for k, name in enumerate(self.names) if _is_channel_of(name, output)]
            if not own:
                continue
            values, key = self.response[:, own], output.replace("/", "_")
            if self.names[own[0]].endswith(".real"):
                values = values[:, ::2] + 1j * values[:, 1::2]
            laid_out = source.leader.length or source.steady
            arrays[key] = source.leader.restore(values) if laid_out else values
            known[key] = self.channel_units[own[0]]
        if source.clock and len(source.clock.times) > 1:
            name, times, unit = self._times(as_written=False)
            arrays[name.replace("/", "_")], known[name.replace("/", "_")] = times, unit
        if len(set(self.channel_units)) == 1:
            known["response"] = self.channel_units[0]
        return arrays, known

    def _at_rows(self) -> np.ndarray:
        """Return the response at the times of the file's own rows, and NaN at those left out."""
        source = self.source
        values = np.moveaxis(self.response, 2, -1)
        series = values.reshape(-1, values.shape[-1])
        steps = self.first + np.arange(series.shape[1])
        rows = np.full((len(series), source.rows), np.nan, series.dtype)
        for stretch, start in zip(source.grid.stretches, source.edges, strict=False):
            positions = start + stretch.positions.clip(max=stretch.length - 1)
            rows[:, stretch.rows] = resampling.interpolate(series, steps, positions, longest=1)
        return np.moveaxis(rows.reshape(*values.shape[:-1], -1), -1, 2)

    def _times(self, *, as_written: bool) -> tuple[str, np.ndarray, str | None]:
        """Return the name, the values and the unit of the time."""
        source, clock, steps = self.source, self.source.clock, self.response.shape[2]
        rows, step = slice(self.first, self.first + steps), source.spacing[0]
        if clock is None or len(clock.times) == 1:
            times = step * np.arange(rows.start, rows.stop)
            return "time", times.round(12 - int(np.log10(step * rows.stop))), source.axis_units[0]
        unit = "s" if clock.stamped else source.file.unit(clock.name)
        if self.follows_rows and (as_written or not clock.stamped):
            stored = source.file.as_written(clock.name)
            missing = np.full(max(0, rows.stop - len(stored)), np.nan)
            stored = np.concatenate([stored, missing]) if len(missing) else stored
            return clock.name, stored[rows], None if clock.stamped else unit
        own_step = step / clock.scale
        starts = [x.start for x in source.grid.stretches] or [clock.times[0]]
        lengths = [stop - start for start, stop in pairwise(source.edges)]
        lengths[-1] += max(0, rows.stop - source.length)
        times = np.concatenate(
            [start + own_step * np.arange(n) for start, n in zip(starts, lengths, strict=False)]
        )
        return clock.name, times[rows] + (0 if clock.stamped else clock.origin), unit


def _is_channel_of(channel: str, array: str) -> bool:
    return channel == array or channel.startswith((f"{array}[", f"{array}.real", f"{array}.imag"))


def _names_its_unit(name: str, unit: str) -> bool:
    return units.unit_in_name(name) == unit or name.endswith((f"({unit})", f"[{unit}]"))
