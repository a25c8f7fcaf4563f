"""From the axis order of a user's arrays to (sample, channel, time, *space)."""

from typing import Any

import numpy as np

from lfno.errors import InputError

_ORDER = ("sample", "channel", "time", "space")
_SPELLINGS = {"batch": "sample", "t": "time", "x": "space", "y": "space", "z": "space"}
_ABSENT = {"initial": {"time"}, "parameters": {"time", "space"}}


class View:
    """An array seen in the standard order. Only what `read` asks for leaves the disk."""

    def __init__(self, name: str, array: Any, axes: list[str]) -> None:
        self.name, self.array, self.axes = name, array, axes
        self._absent = [axis for axis in _ORDER[:2] if axis not in axes]
        every = [*axes, *self._absent]
        self._order = sorted(range(len(every)), key=lambda at: _ORDER.index(every[at]))
        sizes = [*array.shape, *[1] * len(self._absent)]
        self.shape = tuple(sizes[at] for at in self._order)

    def read(
        self, samples: np.ndarray | slice = slice(None), times: slice = slice(None)
    ) -> np.ndarray:
        """Return some samples at some times, in float32 if stored so and else in float64."""
        back: Any = slice(None)
        if isinstance(samples, np.ndarray) and not isinstance(self.array, np.ndarray):
            samples, back = np.unique(samples, return_inverse=True)  # HDF5 reads rising indices.
        index = tuple({"sample": samples, "time": times}.get(x, slice(None)) for x in self.axes)
        values = np.asarray(self.array[index])
        ordered = values.reshape(*values.shape, *[1] * len(self._absent)).transpose(self._order)
        narrow = values.dtype.kind == "f" and values.itemsize <= 4
        kept = ordered[back] if "sample" in self.axes else ordered
        return np.require(kept, np.float32 if narrow else np.float64, ["C", "W", "E"])

    def restore(self, values: np.ndarray) -> np.ndarray:
        """Put standard values in this array's order. Axes that it lacks go first, if needed."""
        ordered = values.transpose(np.argsort(self._order))
        extra = range(len(self.axes), values.ndim)
        moved = np.moveaxis(ordered, extra, range(len(extra)))
        return moved.squeeze(tuple(at for at in range(len(extra)) if moved.shape[at] == 1))


class Layout:
    """An axis order, such as `sample,x,time`. One channel, or one record, needs no axis."""

    def __init__(self, axes: list[str], space_axes: int) -> None:
        named = [_SPELLINGS.get(axis.lower(), axis.lower()) for axis in axes]
        self.given, self.axes = bool(axes), named or [*_ORDER[:3], *["space"] * space_axes]
        counts = [self.axes.count(axis) for axis in _ORDER]
        if sum(counts) != len(self.axes) or max(counts[:2]) > 1 or counts[2] != 1:
            raise InputError(
                "`axes` must name `time` once, and may name `sample`, `channel` and space axes "
                f"(`x`, `y`, `z` or `space`); got {','.join(axes)}."
            )
        if counts[3] != space_axes:
            raise InputError(
                f"`axes` has time and {counts[3]} space axes, so `spacing` needs {1 + counts[3]} "
                f"steps, time first; got {1 + space_axes}."
            )

    def view(self, name: str, role: str, array: Any, *, one_sample: bool = False) -> View:
        """Say which axis of an array is which."""
        axes = [axis for axis in self.axes if axis not in _ABSENT.get(role, ())]
        shape = array.shape
        vector = len(shape) == 1 or (len(shape) == 2 and 1 in shape)  # As MATLAB stores one.
        if vector and "time" in axes and "space" not in axes:
            other = ["channel"] * (len(shape) - 1)
            return View(name, array, [*other, "time"] if shape[0] == 1 else ["time", *other])
        if len(shape) == 2 and axes in (["sample"], ["sample", "channel"]):
            row = shape[0] == 1 and not one_sample
            return View(name, array, ["channel", "sample"] if row else ["sample", "channel"])
        for candidate in ([axis for axis in axes if axis != "channel"], axes or ["channel"]):
            if len(candidate) == len(shape):
                return View(name, array, candidate)
        raise InputError(
            f"`{name}` is shaped {tuple(shape)}, which does not fit the axes ({', '.join(axes)}). "
            "Give its order with `--data.axes`, and one `--data.spacing` for time and each space "
            "axis."
        )
