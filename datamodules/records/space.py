"""A field's space axes: how many there are, and their coordinates, steps and units."""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from datamodules.files.readers import ArrayFile
from datamodules.records import time_axis, units
from datamodules.records.layout import parse_axes
from datamodules.records.reading import Reading, listed
from lfno.errors import InputError

_LETTERS = "x", "y", "z"


class Axis(NamedTuple):
    """One space axis. What the file and the options leave open is None."""

    step: float | None = None
    coordinate: tuple[str, int] | None = None
    """The name and the size of its array."""
    unit: str | None = None


def stored_spacing(file: ArrayFile) -> list[float]:
    """Return the steps that `lfno generate` and `lfno predict` write, or none."""
    return file.times("spacing")[0].tolist() if file.find(["spacing"]) else []


def find_axes(
    file: ArrayFile, reading: Reading, taken: Collection[str], sizes: Collection[int]
) -> list[Axis]:
    """Return the space axes that the options give, or else those of the file's coordinates.

    An array that is `taken` has another use, and a coordinate must have one of the `sizes`.
    """
    labels = [label.lower() for label in listed(reading.axes)]
    kinds = parse_axes(labels)
    timed = not kinds or "time" in kinds
    steps = reading.steps[timed:] if reading.steps else [*stored_spacing(file)[1:]]
    letters = [label for label, kind in zip(labels, kinds, strict=True) if kind == "space"]
    if steps and kinds and len(steps) != len(letters):
        raise InputError(
            f"`axes` has {'time and ' * timed}{len(letters)} space axes, so `spacing` needs "
            f"{timed + len(letters)} step(s){', time first' * timed}; got {timed + len(steps)}."
        )
    if not kinds and not steps and not reading.steps and not reading.model:
        found = (_coordinate(file, letter, taken, sizes) for letter in _LETTERS)
        return [_axis(file, key) for key in found if key]
    count = len(steps) or len(letters) or (len(reading.model.shape) - 1 if reading.model else 0)
    letters = letters or [*_LETTERS, *["space"] * count][:count]
    return [
        _axis(file, step or _coordinate(file, letter, taken, sizes))
        for step, letter in zip(steps or [None] * count, letters, strict=True)
    ]


def _coordinate(
    file: ArrayFile, letter: str, taken: Collection[str], sizes: Collection[int]
) -> str | None:
    key = None if file.is_table else file.find([letter, f"{letter}-coordinate"])
    if key is None or key in taken:
        return None
    shape = file.arrays[key].shape
    return key if 1 < math.prod(shape) == max(shape) and max(shape) in sizes else None


def _axis(file: ArrayFile, step: float | str | None) -> Axis:
    if not isinstance(step, str):
        return Axis(step)
    points, unit = file.times(step)[0].astype(float), units.unit_of(file, step)
    if (points == points[0]).all():
        return Axis(float(points[0]), unit=unit)
    if not time_axis.is_even(points):
        steps = np.diff(points)
        fault = "runs backwards" if (steps < 0).all() else "is not evenly spaced"
        raise InputError(
            f"`{step}` in {file.path} {fault}: its steps lie between {steps.min():.6g} and "
            f"{steps.max():.6g}. A field needs an even, rising grid."
        )
    return Axis(time_axis.mean_step(points), (step, len(points)), unit)
