"""What the numbers or stamps of a file's time mean, in seconds."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from datamodules.files.readers import ArrayFile
from datamodules.records import time_axis, units
from datamodules.records.reading import Reading
from datamodules.records.time_names import UNIT_WORDS, in_hertz, time_unit, words
from lfno.data import MAX_VALUES
from lfno.errors import InputError

_HOUR, DAY = 3600, 86_400
# The years 2000 to 2100: in seconds from 1970, and in a spreadsheet's days from 1900.
_UNIX_TIMES, _SERIAL_DATES = (9.46e8, 4.11e9), (36_526, 73_051)
_LOGGING_INTERVALS = 0.01, 0.02, 0.05, 0.1, 0.2, 0.25, 0.5, 1, 2, 5, 10, 15, 20, 30
_CLOCK_CHANGE_MONTHS, _LAST_CLOCK_CHANGE_HOUR = (3, 4, 9, 10, 11), 3


@dataclass
class Clock:
    """An array of times, or one stored step. `scale` turns its numbers into the `unit`."""

    name: str
    times: np.ndarray
    scale: float = 1.0
    unit: str | None = None
    origin: float = 0.0
    """What was subtracted from the times, to keep their digits."""
    stamped: bool = False
    notes: list[str] = field(default_factory=list)

    @property
    def usual_step(self) -> float:
        """About the step, in the `unit`."""
        head = self.times[: time_axis.HEAD]
        return self.scale * float(head[0] if len(head) == 1 else time_axis.usual_step(head))

    def keep_only_its_ends(self, rows: int) -> None:
        """Let go of the times, which take as much memory as a signal, once their grid is known."""
        if len(self.times) > 1:
            used = self.times[: rows or None]
            self.times = np.array([np.nanmin(used), np.nanmax(used)])


def readings_of(file: ArrayFile, key: str) -> list[np.ndarray]:
    """Return each way of reading an array as times, unless it is too large."""
    if not file.is_table and (size := math.prod(file.arrays[key].shape)) > MAX_VALUES:
        raise InputError(
            f"`{key}` has {size:,} values, and the limit is {MAX_VALUES:,}. Give `--data.spacing` "
            "as numbers, with `--data.time ''`."
        )
    return file.times(key)


def as_floats(times: np.ndarray) -> tuple[np.ndarray, float]:
    """Return times as floats, stamps in seconds, and what was subtracted from them."""
    if times.dtype.kind in "Mm":
        first = times[np.isnat(times).argmin()]
        second, seconds = np.timedelta64(1, "s"), np.empty(len(times))
        for rows in time_axis.blocks(len(times)):
            seconds[rows] = (times[rows] - first) / second
        return seconds, (first - np.zeros((), times.dtype)) / second
    if times.dtype.kind in "iu" and len(times) > 1 and abs(int(times[0])) > 2**40:
        return np.subtract(times, times[0], dtype=np.int64).astype(float), float(times[0])
    return times.astype(float, copy=False), 0.0


def read_clock(file: ArrayFile, key: str, reading: Reading) -> Clock:
    """Return an array as times, or as a stored step or rate."""
    stored = _one_reading(file, key)
    if stored.dtype.kind == "M" and not file.zoned(key):
        stored = _in_utc(file, key, stored, reading.time_zone)
    times, origin = as_floats(stored)
    file.arrays.forget_times(key)
    if stored.dtype.kind in "Mm":
        return Clock(key, times, 1.0, "s" if reading.units else None, origin, stamped=True)
    if len(times) > 1 and (times == times[0]).all():
        times, origin = times[:1] + origin, 0.0
    clock = Clock(key, times, origin=origin)
    if not reading.units:
        return clock
    if len(times) == 1 and (rate := in_hertz(file, key, float(times[0]))):
        return Clock(key, np.array([1 / rate]), unit="s")
    unit = time_unit(file, key) or reading.time_unit or _unit_of_dates(clock)
    if unit is not None:
        scale = units.conversion(UNIT_WORDS.get(unit, unit), "s", f"`{key}` in {file.path}").scale
        clock = replace(clock, scale=scale, unit="s")
    return _for_model(clock, reading)


def _for_model(clock: Clock, reading: Reading) -> Clock:
    """Say how a time was taken, where only one of it and a model's time has a unit."""
    if reading.model is None:
        return clock
    trained, step = reading.model.spacing[0], clock.usual_step
    if clock.unit is None and reading.model.unit("axes", 0) and not time_axis.agree(step, trained):
        clock.notes.append(
            f"`{clock.name}` has no unit, and is taken as seconds. `--data.time_unit` gives one."
        )
    if clock.scale == 1 or not step > 0 or reading.model.unit("axes", 0):
        return clock
    if abs(math.log(step / trained)) < abs(math.log(step / clock.scale / trained)):
        clock.notes.append(
            f"The model's time has no unit, and is taken as seconds: in those, `{clock.name}` has "
            "the nearer step."
        )
        return clock
    clock.notes.append(f"The model's time has no unit, so `{clock.name}` is not converted.")
    return replace(clock, scale=1.0, unit=None)


def _one_reading(file: ArrayFile, key: str) -> np.ndarray:
    """Choose between the day first and the month first: by which of them is even."""
    readings = readings_of(file, key)
    if len(readings) == 1:
        return readings[0]
    seconds = [as_floats(times)[0] for times in readings]
    spans = [np.nanmax(times) - np.nanmin(times) for times in seconds]
    even = [k for k, times in enumerate(seconds) if time_axis.is_even(times)]
    within_days = [k for k, span in enumerate(spans) if span < 27 * DAY < max(spans)]
    likely = even or within_days or range(len(readings))
    if not np.allclose(seconds[likely[0]], seconds[likely[-1]], equal_nan=True):
        raise InputError(
            f"The dates in `{key}` of {file.path} could have the day or the month first. Write "
            "them as YYYY-MM-DD, or give `--data.spacing` with `--data.time ''`."
        )
    return readings[likely[0]]


def _in_utc(file: ArrayFile, key: str, stamps: np.ndarray, zone: str | None) -> np.ndarray:
    """Convert local times. With no zone, refuse a jump that may be a change of the clocks."""
    import pandas as pd

    if zone is not None:
        try:
            local = pd.DatetimeIndex(stamps).tz_localize(zone, ambiguous="infer")
        except (KeyError, ValueError) as error:
            raise InputError(f"`{key}` in {file.path} is no time in {zone}: {error}") from error
        return local.tz_convert(None).to_numpy()
    if (row := _clock_change(stamps)) is not None:
        before, after = map(pd.Timestamp, stamps[row - 1 : row + 1])
        raise InputError(
            f"`{key}` in {file.path} goes from {before} to {after} at {file.place(row)}, as local "
            "time does at a clock change. Give its zone, as in `--data.time_zone Europe/Berlin`, "
            "or `UTC` if no clock changed."
        )
    return stamps


def _clock_change(stamps: np.ndarray) -> int | None:
    """Return the first row that is an hour early or late, on a night in spring or autumn."""
    step = time_axis.usual_step(as_floats(stamps[: time_axis.HEAD])[0])
    for rows in time_axis.blocks(len(stamps)) if step <= _HOUR else ():
        jumps = np.abs(np.diff(stamps[rows]) / np.timedelta64(1, "s") - step)
        for row in rows.start + np.flatnonzero(np.abs(jumps - _HOUR) <= min(step / 2, 60)):
            before, after = stamps[row : row + 2].astype("datetime64[s]").tolist()
            at_night = min(before.hour, after.hour) <= _LAST_CLOCK_CHANGE_HOUR
            if at_night and after.month in _CLOCK_CHANGE_MONTHS:
                return int(row) + 1
    return None


def _unit_of_dates(clock: Clock) -> str | None:
    """Recognise plain numbers that are dates: Unix times, or a spreadsheet's serial days."""
    if len(clock.times) == 1:
        return None
    first = clock.origin + np.nanmin(clock.times[: time_axis.HEAD])
    for unit, per_second in (("s", 1), ("ms", 1e3), ("us", 1e6), ("ns", 1e9)):
        if _UNIX_TIMES[0] < first / per_second < _UNIX_TIMES[1]:
            clock.notes.append(f"`{clock.name}` is read as Unix time, in {unit}.")
            return unit
    if not _SERIAL_DATES[0] < first < _SERIAL_DATES[1]:
        return None
    # Seconds since midnight lie in the same range, but their step is no round part of a day.
    seconds = clock.usual_step * DAY
    intervals = [*_LOGGING_INTERVALS, *(60 * x for x in _LOGGING_INTERVALS if x >= 1), _HOUR]
    if "dat" in words(clock.name) or any(time_axis.agree(seconds, x) for x in intervals):
        clock.notes.append(
            f"`{clock.name}` is read as a spreadsheet's dates, in days. `--data.time_unit` gives "
            "another unit."
        )
        return "day"
    return None
