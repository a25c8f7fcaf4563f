"""An array of any axis order, seen as (sample, channel, time, *space)."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from datamodules.records.units import Conversion
from lfno.data import channel_names

ORDER = ("sample", "channel", "time", "space")
_ROUNDING = 1e-5  # An imaginary part below this share of the real one is a solver's rounding.


@dataclass
class View:
    """Only what `read` asks for leaves the disk. Several sample or channel axes count as one."""

    name: str
    array: Any
    axes: list[str]
    unit: str | None = None
    conversion: Conversion = field(default_factory=Conversion)
    paired: bool = False
    """Whether each channel is read as two: its real and its imaginary part."""

    def sizes(self, axis: str) -> tuple[int, ...]:
        """Return the sizes of the array's axes of one kind."""
        return tuple(n for kind, n in zip(self.axes, self.array.shape, strict=True) if kind == axis)

    @property
    def samples(self) -> int:
        """How many samples it has."""
        return math.prod(self.sizes("sample"))

    @property
    def channels(self) -> int:
        """How many real channels it has."""
        return math.prod(self.sizes("channel")) * (2 if self.paired else 1)

    @property
    def length(self) -> int:
        """How many times it has: 0 with no time axis."""
        return sum(self.sizes("time"))

    @property
    def size(self) -> int:
        """How many entries the array has."""
        return math.prod(self.array.shape)

    def channel_names(self, name: str) -> list[str]:
        """Name its channels after the array."""
        names = channel_names(name, math.prod(self.sizes("channel")))
        return [f"{x}.{part}" for x in names for part in ("real", "imag")] if self.paired else names

    def has_imaginary_part(self) -> bool:
        """Say whether the values are truly complex, and not merely stored so."""
        if self.array.dtype.kind != "c":
            return False
        examined = slice(max(1, 2**24 * self.samples // self.size))
        values = replace(self, paired=True).read(examined)
        real, imaginary = (np.nanmax(np.abs(values[:, part::2])) for part in (0, 1))
        return bool(imaginary > _ROUNDING * real)

    def read(
        self, samples: np.ndarray | slice = slice(None), times: slice = slice(None)
    ) -> np.ndarray:
        """Return some samples at some times, in float32 if stored so and else in float64.

        The result has a sample and a channel axis, and those of time and space that the array has.
        """
        values = self._stored(samples, times)
        values = split_complex(values + 0j) if self.paired else values.real
        narrow = values.dtype.kind == "f" and values.itemsize <= 4
        values = np.require(values, np.float32 if narrow else np.float64, ["C", "E"])
        scale, offset = self.conversion
        return values if self.conversion == Conversion() else values * scale + offset

    def holding(self, values: np.ndarray) -> "View":
        """Return this view with other values, which are laid out and converted as `read` does."""
        axes = ["sample", "channel", "time", *["space"] * (values.ndim - 3)]
        if self.paired:
            values = values[:, ::2] + 1j * values[:, 1::2]
        return View(self.name, values, axes, self.unit, paired=self.paired)

    def restore(self, values: np.ndarray) -> np.ndarray:
        """Put standard values in this array's order. Axes that it lacks go first, if needed."""
        if self.axes.count("channel") > 1 or self.axes.count("space") != values.ndim - 3:
            return values
        samples = self.sizes("sample") or (len(values),)
        values = values.reshape(*samples, *values.shape[1:])
        absent = [axis for axis in ORDER[:3] if axis not in self.axes]
        ordered = values.transpose(np.argsort(_standard_order([*absent, *self.axes])))
        return ordered.squeeze(tuple(k for k in range(len(absent)) if ordered.shape[k] == 1))

    def _stored(self, samples: np.ndarray | slice, times: slice) -> np.ndarray:
        if len(sizes := self.sizes("sample")) > 1:
            places = zip(*np.unravel_index(np.arange(self.samples)[samples], sizes), strict=True)
            return np.concatenate(
                [self._block([slice(k, k + 1) for k in place], times) for place in places]
            )
        if not sizes or isinstance(samples, slice) or isinstance(self.array, np.ndarray):
            return self._block([samples], times)
        rising, back = np.unique(samples, return_inverse=True)  # HDF5 reads rising indices only.
        return self._block([rising], times)[back]

    def _block(self, samples: list[Any], times: slice) -> np.ndarray:
        chosen = iter(samples)
        index = tuple(
            next(chosen) if axis == "sample" else times if axis == "time" else slice(None)
            for axis in self.axes
        )
        values = np.asarray(self.array[index]).transpose(_standard_order(self.axes))
        grid = values.shape[self.axes.count("sample") + self.axes.count("channel") :]
        return values.reshape(-1, math.prod(self.sizes("channel")), *grid)


def split_complex(values: np.ndarray) -> np.ndarray:
    """Give each complex channel's real and imaginary part a channel of its own."""
    if not np.iscomplexobj(values):
        return values
    return np.stack([values.real, values.imag], 2).reshape(len(values), -1, *values.shape[2:])


def _standard_order(axes: list[str]) -> list[int]:
    return sorted(range(len(axes)), key=lambda at: ORDER.index(axes[at]))
