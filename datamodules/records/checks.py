"""Refusing arrays that were probably misread, or that hold values which cannot be used."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from datamodules.files.readers import ArrayFile
from datamodules.records.views import View
from lfno.errors import InputError

MAX_CHANNELS = 256
_MANY_SAMPLES = 32


def check_views(
    views: Mapping[str, Sequence[View]], length: int, *, axes_given: bool, shortest: int
) -> None:
    """Refuse shapes that show the axes to be in another order."""
    for role, own in views.items():
        for view in own:
            if view.channels > MAX_CHANNELS or (role == "response" and length < shortest):
                points = view.size // (view.samples * math.prod(view.sizes("channel")))
                raise InputError(
                    f"`{view.name}` reads as {view.channels} channels of {points} points, "
                    f"but lfno takes at most {MAX_CHANNELS} channels and needs 2 times. Give its "
                    "axis order with `--data.axes`."
                )
    series = [view for role in ("response", "forcing") for view in views.get(role, ())]
    if series and not axes_given and _looks_transposed(view := series[0], "forcing" in views):
        raise InputError(
            f"`{view.name}` is shaped {tuple(view.array.shape)}, which reads as {view.samples} "
            f"samples of {length} times, but it looks transposed. Give its order with "
            "`--data.axes`, such as time,sample or time,channel, or sample,time if it is not."
        )


def _looks_transposed(view: View, forced: bool) -> bool:
    """Say whether an array is a tall, thin matrix, or smooth across samples and not in time."""
    if view.samples < _MANY_SAMPLES or not 0 < view.length < view.samples:
        return False
    if forced and len(view.axes) == 2 and view.length <= 4:
        return True
    steps = min(view.length, 512)
    per_sample = view.size // (view.samples * view.length) * steps
    count = max(_MANY_SAMPLES, min(512, 2**22 // per_sample))
    middle = max(0, (view.samples - count) // 2)
    values = np.ma.masked_invalid(view.read(slice(middle, middle + count), slice(steps)))
    across, along = (np.square(np.diff(values, axis=axis)).mean() for axis in (0, 2))
    return bool(along > 0.5 * values.var() and across < 0.2 * along)


def check_values(
    file: ArrayFile, view: View, role: str, values: np.ndarray, samples: np.ndarray, start: int
) -> None:
    """Refuse infinity, and NaN in an input, among some `samples` read from the step `start` on."""
    if np.isfinite(values.sum()):
        return
    bad = np.isinf(values) if role == "response" else ~np.isfinite(values)
    if not bad.any():
        return
    index = [int(k) for k in np.unravel_index(bad.argmax(), bad.shape)]
    value = values[*index]
    index[0] = int(samples[index[0]])
    if view.length:
        index[2] += start
    one_series = view.samples == 1 and view.length and len(index) == 3
    place = file.place(index[2]) if one_series else f"index {tuple(index)}"
    allowed = "finite, or NaN where it was not measured" if role == "response" else "finite"
    raise InputError(
        f"`{view.name}` holds {value} at {place} in {file.path}; every value must be {allowed}."
    )


def check_constant(file: ArrayFile, name: str, column: np.ndarray) -> None:
    """Refuse a table's column that holds more than one value."""
    if (changes := (column != column[0]) & ~np.isnan(column)).any():
        raise InputError(
            f"`{name}` in {file.path} must hold one value, but it changes at "
            f"{file.place(int(changes.argmax()))}."
        )
