"""The step of a coordinate array or a time column, and resampling where it is uneven."""

import math
from typing import Any

import numpy as np

from datamodules.files.readers import ArrayFile
from lfno.data import MAX_VALUES
from lfno.errors import InputError

_UNITS = "s", "sec", "ms", "us", "min", "h"
_WITH_UNITS = [f"{name}{mark}{unit}" for name in ("time", "t") for mark in "_/" for unit in _UNITS]
_TIME_NAMES = "time", "timestamp", "datetime", "seconds", *_WITH_UNITS, "t", "date"
_JITTER = 0.01
_SPARSEST = 100  # Resampling may multiply the number of samples by this at most.


def read_all(array: Any) -> np.ndarray:
    """Return an array, or what indexes like one, flat and in float64."""
    if (size := math.prod(array.shape)) > MAX_VALUES:
        raise InputError(
            f"A coordinate, or a series to resample, has {size:,} values, and the limit is "
            f"{MAX_VALUES:,}. Give `--data.spacing` as numbers."
        )
    return np.asarray(array[(slice(None),) * len(array.shape)], np.float64).ravel()


def coordinates(file: ArrayFile, name: str) -> np.ndarray:
    """Return a coordinate's values. Timestamps become seconds from the first."""
    key = file.key(name)
    if not file.is_table:
        return read_all(file[key])
    readings = [
        (x - x[~np.isnat(x)].min()) / np.timedelta64(1, "s") if x.dtype.kind in "Mm" else x
        for x in file.times(key)
    ]
    if len(readings) == 1:
        return readings[0]
    even = [times for times in readings if _first_uneven(times) is None] or readings[:1]
    if not np.allclose(even[0], even[-1], equal_nan=True):
        raise InputError(
            f"The dates in `{key}` of {file.path} could have the day or the month first. Write "
            "them as YYYY-MM-DD, or give `--data.spacing` with `--data.time ''`."
        )
    return even[0]


def find_time(file: ArrayFile, taken: list[str]) -> str | None:
    """Return a table's time column: one that is named like it, varies, and has no other use."""
    used = {None, *map(file.key, taken)}
    for name in _TIME_NAMES if file.is_table else ():
        if (key := file.find([name])) in used:
            continue
        cells = file.times(key)[0]
        if len(cells) < 2 or (cells == cells[0]).all():
            continue
        if name != "t":
            return key
        steps = np.diff(cells).astype(float)
        if max((steps >= 0).mean(), (steps <= 0).mean()) > 0.9:  # Or else it is a temperature.
            return key
    return None


def even_step(file: ArrayFile, name: str, points: np.ndarray) -> float:
    """Return a stored number, or the step of evenly spaced points."""
    if len(points) == 1 or (points == points[0]).all():
        return float(points[0])
    if (index := _first_uneven(points)) is not None:
        before, here, usual = points[index - 1], points[index], np.median(np.diff(points))
        if not np.isfinite(here):
            fault = f"has no value at {file.place(index)}"
        elif abs(here - before - usual) <= _JITTER * abs(usual):
            fault = f"drifts off an even grid, furthest at {file.place(index)}"
        else:
            fault = (
                f"is not evenly spaced: it goes from {before:.10g} to {here:.10g} at "
                f"{file.place(index)}, where the usual step is {usual:.6g}"
            )
        raise InputError(
            f"`{name}` in {file.path} {fault}. `--data.resample true` interpolates a record"
            + ", and `--data.time ''` ignores its time column" * file.is_table
            + "."
        )
    if points[-1] < points[0]:
        raise InputError(f"`{name}` in {file.path} runs backwards. Sort the data by it.")
    return float(f"{(points[-1] - points[0]) / (len(points) - 1):.12g}")


def even_times(file: ArrayFile, name: str, times: np.ndarray, step: float | None) -> np.ndarray:
    """Return the even grid that spans some times, at a `step` or else their usual one."""
    known = np.flatnonzero(np.isfinite(times))
    if len(backwards := np.flatnonzero(np.diff(times[known]) <= 0)) or len(known) < 2:
        place = file.place(known[backwards[0] + 1] if len(backwards) else 0)
        raise InputError(
            f"`{name}` in {file.path} does not rise at {place}, so it cannot be resampled."
        )
    first, last = times[known[[0, -1]]]
    step = step or float(f"{np.median(np.diff(times[known])):.9g}")
    if (count := int((last - first) / step + 1e-6) + 1) > _SPARSEST * len(times):
        raise InputError(
            f"Resampling `{name}` at {step:g} would make {count:,} samples of {len(times):,}."
        )
    return first + step * np.arange(count)


def resampled(values: np.ndarray, times: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Interpolate one series through its finite values, without a cubic spline's overshoot."""
    from scipy.interpolate import Akima1DInterpolator

    known = np.isfinite(values) & np.isfinite(times[: len(values)])
    x, y = times[: len(values)][known], values[known]
    if len(x) < 3:
        return np.full(len(grid), np.nan)
    return Akima1DInterpolator(x, y, method="makima")(np.clip(grid, x[0], x[-1]))


def _first_uneven(points: np.ndarray) -> int | None:
    """Return the first point that is missing or off the grid by more than its rounding."""
    if not np.isfinite(points).all():
        return int(np.isfinite(points).argmin())
    if len(points) < 2:
        return None
    steps, mean = np.diff(points), (points[-1] - points[0]) / (len(points) - 1)
    usual, head = np.median(steps), points[:1000]
    units = (10.0**-k for k in range(10))
    unit = next((x for x in units if np.abs(head / x - np.round(head / x)).max() < 1e-4), 0.0)
    unit = max(
        unit, 2 * float(np.spacing(np.float32(points[-1]))) * (head == np.float32(head)).all()
    )
    rounding = 1.001 * unit if unit < 0.7 * abs(mean) else 0.0
    if (uneven := np.abs(steps - usual) > max(_JITTER * abs(usual), rounding)).any():
        return int(uneven.argmax()) + 1
    drift = np.abs(points - points[0] - mean * np.arange(len(points)))
    return max(1, int(drift.argmax())) if drift.max() > max(0.25 * abs(mean), rounding) else None
