"""Channels that each carry their own times, as measuring instruments store them."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from datamodules.files.formats.contents import Contents, Unreadable
from datamodules.files.labels import split_unit

Samples = tuple[np.ndarray, np.ndarray | None]  # A channel's values, and its times if it has any.
TIME = "time"
_SAME_INSTANT = 1e-3  # Times that differ by less than this share of a step differ by rounding.


class Signals(Contents):
    """Channels on one `time` axis, which holds the instants of all those that were chosen.

    A channel is NaN at an instant when only others were sampled.
    """

    def __init__(
        self,
        channels: Mapping[str, Callable[[], Samples]],
        units: Mapping[str, str | None],
        time_unit: str | None = "s",
    ) -> None:
        super().__init__({key: cache(load) for key, load in channels.items()}, units)
        self.aliases = {key: [split_unit(key)[0]] for key in channels}
        self._chosen: Sequence[str] = list(channels)
        self._time: np.ndarray | None = None
        # A channel of times that the user logged comes before the format's own.
        self._has_axis = not any(key.rpartition("/")[2].casefold() == TIME for key in channels)
        if self._has_axis:
            self.arrays[TIME], self.units[TIME] = None, time_unit

    def choose(self, keys: Sequence[str]) -> None:
        self._chosen, self._time = [key for key in keys if key != TIME] or self._chosen, None
        if self._has_axis and not len(self._axis()):
            self._has_axis = False
            del self.arrays[TIME]

    def __getitem__(self, key: str) -> Any:
        if key == TIME and self._has_axis:
            return self._axis()
        values, times = self.arrays[key]()
        if times is None or values.ndim != 1 or values.dtype.kind not in "biufc":
            return values
        axis = self._axis()
        if not len(axis) or np.array_equal(times, axis):
            return values
        if (np.diff(times) <= 0).any():
            return Unreadable("its times do not rise, and differ from those of other channels")
        tolerance = _tolerance([axis])
        at = np.searchsorted(axis, times - tolerance).clip(max=len(axis) - 1)
        shared = np.abs(axis[at] - times) <= tolerance
        spread = np.full(len(axis), np.nan, np.result_type(values, np.float32))
        spread[at[shared]] = values[shared]
        return spread

    def _axis(self) -> np.ndarray:
        if self._time is None:
            clocks = [self.arrays[key]()[1] for key in self._chosen]
            self._time = _union([times for times in clocks if times is not None and len(times)])
        return self._time


def _union(clocks: list[np.ndarray]) -> np.ndarray:
    if all(np.array_equal(times, clocks[0]) for times in clocks):
        return clocks[0] if clocks else np.empty(0)
    every = np.sort(np.concatenate(clocks))
    return every[np.diff(every, prepend=-np.inf) > _tolerance(clocks)]


def _tolerance(clocks: list[np.ndarray]) -> float:
    steps = [float(np.median(np.diff(times))) for times in clocks if len(times) > 1]
    return _SAME_INSTANT * min(steps, default=0.0)
