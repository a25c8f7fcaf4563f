"""A file's arrays, by the roles that a user gives them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from datamodules.files import time_axis
from datamodules.files.layout import Layout, View
from datamodules.files.readers import ArrayFile
from lfno.core.grid import check_spacing
from lfno.errors import InputError

MAX_CHANNELS = 256
NamesByRole = dict[str, list[str]]
_TIMED = ("forcing", "response")


@dataclass(frozen=True)
class Reading:
    """How to read a file: the options `spacing`, `axes`, `time` and `resample`.

    With no spacing, a time column serves, then the file's own `spacing`, and then the `fallback`.
    An empty `time` says that no column is the time.
    """

    spacing: Any = None
    axes: Any = None
    time: str | None = None
    resample: bool = False
    fallback: Sequence[float] = ()


class Recording:
    """Samples on one grid, checked against each other. A table, or a vector, is one record."""

    def __init__(
        self,
        file: ArrayFile,
        names: NamesByRole,
        reading: Reading,
        channels: Mapping[str, int] | None = None,
    ) -> None:
        self.file, self.names = file, names
        arrays = {(role, name): file[name] for role in names for name in names[role]}
        for (_, name), array in arrays.items():
            if array.dtype.kind == "c":
                raise InputError(f"`{name}` in {file.path} must hold real numbers.")
        steps = [_number_or_name(step) for step in listed(reading.spacing)]
        named = steps[0] if steps and isinstance(steps[0], str) else None
        self.time = reading.time or named
        if self.time is None and reading.time is None:
            self.time = time_axis.find_time(file, [name for _, name in arrays])
        self.times = time_axis.coordinates(file, self.time) if self.time else None
        self.resampled = reading.resample
        if reading.resample:
            arrays = self._resampled(arrays, None if named or not steps else float(steps[0]))
        self.spacing = self._spacing(steps, reading.fallback)
        layout = Layout(listed(reading.axes), len(self.spacing) - 1)
        several = {role for role, count in (channels or {}).items() if count > len(names[role])}
        self.views: dict[str, list[View]] = {role: [] for role in names}
        for (role, name), array in arrays.items():
            if file.is_table and role not in _TIMED:
                array = self._constant(name, array)
            self.views[role].append(layout.view(name, role, array, one_sample=role in several))
        self.leader = max(self._every_view, key=lambda view: len(view.shape))
        self.samples, _, *grid = self.leader.shape
        self.length = grid[0] if "time" in self.leader.axes else 0
        self._check_shapes(steps)
        if not layout.given and self.length and self.samples > 1:
            self._check_orientation()

    @property
    def values_per_step(self) -> int:
        """How many numbers one sample has at one time."""
        return sum(view.shape[1] * math.prod(view.shape[3:]) for view in self._every_view)

    @property
    def size(self) -> int:
        """How many numbers it has in all."""
        return sum(math.prod(view.shape) for view in self._every_view)

    def read(
        self, samples: np.ndarray | slice = slice(None), times: slice = slice(None)
    ) -> dict[str, Tensor]:
        """Return each role's arrays, joined along the channels."""
        tensors = {}
        for role, views in self.views.items():
            parts = [torch.from_numpy(view.read(samples, times)) for view in views]
            for view, values in zip(views, parts, strict=True):
                if not values.sum().isfinite() and not (finite := values.isfinite()).all():
                    index = (~finite).nonzero()[0].tolist()
                    raise self._missing(view, values[*index].item(), index, samples, times)
            tensors[role] = torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]
        return tensors

    @property
    def _every_view(self) -> list[View]:
        return [view for views in self.views.values() for view in views]

    def _spacing(self, steps: list[float | str], fallback: Sequence[float]) -> tuple[float, ...]:
        file = self.file
        numbers = [
            time_axis.even_step(file, x, time_axis.coordinates(file, x))
            if isinstance(x, str)
            else x
            for x in steps[1:]
        ]
        if self.time and self.times is not None:
            step = time_axis.even_step(file, self.time, self.times)
            numbers.insert(0, step if not steps or isinstance(steps[0], str) else steps[0])
        elif steps:
            numbers.insert(0, float(steps[0]))
        elif file.find(["spacing"]):
            numbers = time_axis.read_all(file["spacing"]).tolist()
        if not (numbers := numbers or list(fallback)):
            raise InputError(
                "Give the step in time, and along any space axis, with `--data.spacing`: numbers, "
                f"or names from {file.path}, which has: {file.listing}."
            )
        return check_spacing(numbers, len(numbers))

    def _resampled(self, arrays: dict[Any, Any], step: float | None) -> dict[Any, Any]:
        series = {key: array for key, array in arrays.items() if key[0] in _TIMED}
        longest = max(max(array.shape) for array in series.values()) if series else 0
        if not series or any(math.prod(x.shape) != max(x.shape) for x in series.values()):
            raise InputError("`resample` is for one record: columns of a table, or vectors.")
        times = grid = np.arange(longest, dtype=float)
        if self.time and self.times is not None and len(self.times) > 1:
            if len(self.times) < longest:
                raise InputError(
                    f"`{self.time}` has {len(self.times)} values, and the record {longest}."
                )
            times, grid = self.times, time_axis.even_times(self.file, self.time, self.times, step)
            self.times = grid
        return arrays | {
            key: time_axis.resampled(time_axis.read_all(x), times, grid)
            for key, x in series.items()
        }

    def _constant(self, name: str, column: np.ndarray) -> np.ndarray:
        if (changes := column != column[0]).any():
            raise InputError(
                f"`{name}` in {self.file.path} must hold one value, but it changes at "
                f"{self.file.place(int(changes.argmax()))}."
            )
        return column[:1]

    def _check_shapes(self, steps: list[float | str]) -> None:
        leader = self.leader
        for view in self._every_view:
            grid = leader.shape[len(leader.shape) + 2 - len(view.shape) :]
            if view.shape[0] != self.samples or view.shape[2:] != grid:
                raise self._mismatch(view)
            if view.shape[1] > MAX_CHANNELS or (
                view in self.views.get("response", ()) and grid[0] < 2
            ):
                raise InputError(
                    f"`{view.name}` reads as {view.shape[1]} channels of {math.prod(grid)} points, "
                    f"but lfno takes at most {MAX_CHANNELS} channels and needs 2 times. Give its "
                    "axis order with `--data.axes`."
                )
        if not self.length:
            return
        counts = [(self.time, 1 if self.times is None else len(self.times))]
        counts += [
            (x, math.prod(self.file[x].shape)) if isinstance(x, str) else (None, 1)
            for x in steps[1:]
        ]
        for axis, ((name, count), size) in enumerate(zip(counts, leader.shape[2:], strict=False)):
            if self.file.is_table and 1 < count < size:
                raise InputError(
                    f"`{name}` in {self.file.path} has no value at {self.file.place(count)}."
                )
            if count not in (1, size) and not self.file.is_table:
                raise InputError(
                    f"`{name}` has {count} points, but `{leader.name}` has {size} along "
                    f"{'space' if axis else 'time'}. Give its axis order with `--data.axes`."
                )

    def _mismatch(self, view: View) -> InputError:
        if self.file.is_table:
            short, long = sorted((view, self.leader), key=lambda x: x.shape[2])
            return InputError(
                f"In {self.file.path}, `{short.name}` has {short.shape[2]} values and "
                f"`{long.name}` {long.shape[2]}: {self.file.place(short.shape[2])} is the first "
                "without both. Is the file cut short?"
            )
        one, other = (tuple(x.array.shape) for x in (view, self.leader))
        hint = " One of them looks transposed." if sorted(one) == sorted(other) else ""
        return InputError(
            f"`{view.name}` is shaped {one} and `{self.leader.name}` {other}: they must have the "
            f"same samples and the same grid.{hint}"
        )

    def _check_orientation(self) -> None:
        """Refuse a response, or else a forcing, that is smooth across samples and not in time."""
        if self.samples < 32:
            return
        view = self.views.get("response", [self.leader])[0]
        count = max(32, min(512, 2**22 // (self.values_per_step * min(self.length, 512))))
        middle = max(0, (self.samples - count) // 2)
        values = view.read(slice(middle, middle + count), slice(512))
        across, along = (np.square(np.diff(values, axis=axis)).mean() for axis in (0, 2))
        if along > 0.5 * values.var() and across < 0.2 * along and self.samples > self.length:
            raise InputError(
                f"`{view.name}` is shaped {tuple(view.array.shape)}, which reads as {self.samples} "
                f"samples of {self.length} times, but it looks transposed. Give its order with "
                "`--data.axes`, such as time,sample or time,channel, or sample,time if it is not."
            )

    def _missing(
        self, view: View, value: float, index: list[int], samples: Any, times: slice
    ) -> InputError:
        index[0] = int(np.arange(self.samples)[samples][index[0]])
        if "time" in view.axes:
            index[2] += times.start or 0
        if self.samples > 1 or len(index) != 3:
            return InputError(
                f"`{view.name}` holds {value} at index {tuple(index)} in {self.file.path}; every "
                "value must be finite."
            )
        return InputError(
            f"`{view.name}` in {self.file.path} has {'no value' if math.isnan(value) else value} "
            f"at {self.file.place(index[2])}. `--data.resample true` fills gaps in."
        )


def listed(option: Any) -> list[Any]:
    """Read one value, a list or a comma-separated string."""
    if isinstance(option, str):
        text = option[1:-1] if option[:1] + option[-1:] in ("[]", "()") else option
        return [part.strip() for part in text.split(",") if part.strip()]
    if isinstance(option, list | tuple):
        return list(option)
    return [] if option is None else [option]


def stem(name: str) -> str:
    """Return an array's name without the `*` that stands for its split."""
    return name.replace("*", "").strip("_") if "*" in name else name


def _number_or_name(step: float | str) -> float | str:
    try:
        return float(step)
    except ValueError:
        return step
