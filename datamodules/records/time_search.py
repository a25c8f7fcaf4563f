"""Which array of a file is its time."""

import math
from collections.abc import Collection

import numpy as np

from datamodules.files.readers import ArrayFile
from datamodules.records import time_axis
from datamodules.records.clock import Clock, as_floats, read_clock, readings_of
from datamodules.records.reading import Reading
from datamodules.records.time_names import LETTER, RATE, STEP, TIME, time_unit, without_unit, words
from lfno.data import DataSpec
from lfno.errors import InputError

_DATES = "date", "datum"  # Beside a time of day, these are only its first half.
# How many times a model's step a time with no unit may have, or be a part of, and be believed.
_NEAR_IF_UNNAMED = 5  # Any ramp, such as a setpoint, looks like a time.
_NEAR_IF_NAMED = 50  # Minutes are 60 times as far off, and milliseconds 1,000.


def find_clock(
    file: ArrayFile, reading: Reading, taken: Collection[str], lengths: Collection[int]
) -> Clock | None:
    """Return the time that the options name, or else the file's one plausible time.

    An array that is `taken` has another use, and a time array must have one of the `lengths`.
    """
    if reading.time_name:
        return read_clock(file, file.key(reading.time_name), reading)
    given = reading.time_step
    if reading.time == "" or (given and not reading.units and not file.is_table):
        return None
    free = [key for key in file.arrays if key not in taken]
    if given and reading.units:
        _check_is_no_column(file, given, free)
    vectors = [key for key in free if file.is_table or _fits(file.arrays[key].shape, lengths)]
    keys, unnamed = _named_times(file, vectors), []
    if not keys and not given and reading.units:
        unnamed = [key for key in vectors if _is_unnamed_time(file, key)]
        keys = unnamed or [key for key in free if _is_stored_step(file, key)]
    clocks = [read_clock(file, key, reading) for key in keys]
    if given:
        clocks = [x for x in clocks if time_axis.agree(x.usual_step, given)] or clocks
    if not clocks:
        return None
    if reading.units and not all(
        time_axis.agree(x.usual_step, clocks[0].usual_step) for x in clocks[1:]
    ):
        raise InputError(
            f"In {file.path}, the time could be {' or '.join(f'`{x.name}`' for x in clocks)}, "
            "and their steps differ. Choose with `--data.time`."
        )
    clock = max(clocks, key=lambda x: x.unit is not None)
    if reading.model and clock.unit is None and not given:
        _check_suits_the_model(file, clock, reading.model, is_named=not unnamed)
    if without_unit(clock.name) not in ("time", "t", "timestamp", "t coordinate"):
        clock.notes.append(f"`{clock.name}` gives the time. `--data.time` chooses another.")
    return clock


def _check_suits_the_model(
    file: ArrayFile, clock: Clock, model: DataSpec, *, is_named: bool
) -> None:
    """Question a time with no unit whose step is far from the one that a model was fitted at."""
    step, trained, unit = abs(clock.usual_step), model.spacing[0], model.unit("axes", 0)
    near = _NEAR_IF_NAMED if is_named else _NEAR_IF_UNNAMED
    if trained / near <= step <= trained * near or (is_named and not unit):
        return
    advice = (
        "Give its unit, as in `--data.time_unit ms`."
        if is_named
        else f"If it is the time, give `--data.time {clock.name}`, and if not, `--data.time ''`."
    )
    raise InputError(
        f"`{clock.name}` in {file.path} has no unit, and its step of {step:g} is far from the "
        f"model's, {trained:g}{f' {unit}' if unit else ''}. {advice}"
    )


def _fits(shape: tuple[int, ...], lengths: Collection[int]) -> bool:
    size = math.prod(shape)
    return size > 1 and size == max(shape) and (not lengths or size in lengths)


def _named_times(file: ArrayFile, keys: list[str]) -> list[str]:
    """Return the arrays whose names are most like a time's, and whose values run like one."""
    named = [key for key in keys if TIME.search(words(key)) or file.is_stamped(key)]
    dates = [key for key in named if words(key) in _DATES]
    lettered = [key for key in keys if LETTER.fullmatch(without_unit(key))]
    for group in ([key for key in named if key not in dates], lettered, dates):
        if found := [key for key in group if _runs_like_time(file, key)]:
            return found
    return []


def _head(file: ArrayFile, key: str) -> np.ndarray:
    """Return the start of an array as floats, or nothing if it holds neither numbers nor times."""
    try:
        return as_floats(readings_of(file, key)[0][: time_axis.HEAD])[0]
    except InputError:
        plainly_time = TIME.fullmatch(without_unit(key)) and words(key) not in _DATES
        if plainly_time and (file.is_stamped(key) or all(file.arrays[key].shape)):
            raise  # Its own fault says more than that no time was found.
        return np.zeros(0)


def _runs_like_time(file: ArrayFile, key: str) -> bool:
    steps = np.diff((head := _head(file, key))[np.isfinite(head)])
    if not steps.any() or (file.unit(key) and words(key) == "t" and not time_unit(file, key)):
        return False  # A constant, or a temperature.
    return words(key) == "time" or bool(max((steps >= 0).mean(), (steps <= 0).mean()) > 0.9)


def _is_unnamed_time(file: ArrayFile, key: str) -> bool:
    head = _head(file, key)
    if len(head) < 3 or not head[-1] > head[0]:
        return False
    if time_unit(file, key):
        return _runs_like_time(file, key)
    counts_rows = head[1] - head[0] == 1
    is_space = words(key) in ("x", "y", "z", "x coordinate") and not file.is_table
    return not (counts_rows or is_space or file.unit(key)) and time_axis.is_even(head)


def _is_stored_step(file: ArrayFile, key: str) -> bool:
    if not (RATE.fullmatch(without_unit(key)) or STEP.fullmatch(without_unit(key))):
        return False
    if not file.is_table and math.prod(file.arrays[key].shape) != 1:
        return False
    head = _head(file, key)
    return len(head) > 0 and head.min() == head.max() > 0


def _check_is_no_column(file: ArrayFile, step: float, free: list[str]) -> None:
    if (key := f"{step:g}") not in free or not file.is_table:
        return
    head = _head(file, key)
    if len(head) > 2 and time_axis.is_even(head) and not time_axis.agree(head[1] - head[0], step):
        raise InputError(
            f"`--data.spacing {key}` is a step of {key}, but column {key} of {file.path} looks "
            f"like a time. Give `--data.time {key}` for the column, or add `--data.time ''`."
        )
