"""Settling a record's step between its own time and the options."""

from dataclasses import replace
from typing import NamedTuple

from datamodules.files.readers import ArrayFile
from datamodules.records import time_axis
from datamodules.records.clock import DAY, Clock
from datamodules.records.mending import padded
from datamodules.records.reading import Reading
from datamodules.records.space import stored_spacing
from datamodules.records.time_axis import Grid
from lfno.errors import InputError


class Timing(NamedTuple):
    """The `grid` that a record's rows lie on, and the `step` that it is to have."""

    grid: Grid
    step: float
    unit: str | None = None


def settle(file: ArrayFile, reading: Reading, clock: Clock | None, length: int) -> Timing:
    """Return the timing of a record of `length` rows, with its steps in the clock's unit."""
    number = reading.time_step
    if clock is None:
        return _with_no_clock(file, reading, number)
    subject = f"`{clock.name}` in {file.path}"
    if len(clock.times) == 1:
        grid = Grid(float(clock.times[0]))
    else:
        grid = time_axis.find_grid(
            padded(clock.times, length),
            subject,
            file.place,
            number and number / clock.scale,
            resample=reading.resample,
        )
    clock.keep_only_its_ends(length)
    own = float(f"{grid.step * clock.scale:.12g}")
    if clock.scale == DAY:
        own = float(f"{own:.5g}")  # Days have too few digits to give a step in seconds exactly.
    grid = replace(grid, step=own, notes=[*clock.notes, *grid.notes])
    if number is None or reading.resample:
        return Timing(grid, number or own, clock.unit)
    if not time_axis.agree(own, number):
        if clock.unit:
            raise InputError(
                f"{subject} has a step of {own:g} s, but `--data.spacing` is {number:g}. Add "
                "`--data.resample true` to resample it, or `--data.time ''` to ignore it."
            )
        clock.scale *= number / own
        grid.notes.append(
            f"The step of `{clock.name}` is {own:g}, and is taken to mean {number:g}. "
            "`--data.resample true` would resample it instead."
        )
    return Timing(replace(grid, step=number), number, clock.unit)


def _with_no_clock(file: ArrayFile, reading: Reading, number: float | None) -> Timing:
    stored = stored_spacing(file)
    if number is not None:
        return Timing(Grid(stored[0] if stored and reading.resample else number), number)
    if stored:
        return Timing(Grid(stored[0]), stored[0])
    if reading.model is None:
        raise InputError(
            "Give the step in time, and along any space axis, with `--data.spacing`: numbers, "
            f"or names from {file.path}, which has: {file.listing}."
        )
    step, unit = reading.model.spacing[0], reading.model.unit("axes", 0)
    note = f"It has no time, so the training step is used: {step:g} {unit or ''}".rstrip() + "."
    return Timing(Grid(step, notes=[note]), step, unit)
