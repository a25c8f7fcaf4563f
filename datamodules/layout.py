"""From the axis order of a user's arrays to (sample, channel, time, *space)."""

from torch import Tensor

from lfno.errors import InputError

_ORDER = ("sample", "channel", "time", "space")
_SPELLINGS = {"batch": "sample", "t": "time", "x": "space", "y": "space", "z": "space"}
_ABSENT = {"initial": {"time"}, "parameters": {"time", "space"}}


class Layout:
    """An axis order, such as `sample,x,time`. An array with one channel may omit that axis."""

    def __init__(self, axes: list[str], space_axes: int) -> None:
        named = [_SPELLINGS.get(axis.lower(), axis.lower()) for axis in axes]
        self.axes = named or [*_ORDER[:3], *["space"] * space_axes]
        counts = [self.axes.count(axis) for axis in _ORDER]
        if sum(counts) != len(self.axes) or counts[0] != 1 or counts[1] > 1 or counts[2] != 1:
            raise InputError(
                f"`axes` must name `sample` and `time` once, and may name `channel` and space axes "
                f"(`x`, `y`, `z` or `space`); got {','.join(axes)}."
            )
        if counts[3] != space_axes:
            raise InputError(
                f"`axes` has time and {counts[3]} space axes, so `spacing` needs {1 + counts[3]} "
                "steps, "
                f"time first; got {1 + space_axes}."
            )

    def arrange(self, name: str, role: str, values: Tensor, *, one_sample: bool = False) -> Tensor:
        """Put one array in the standard order."""
        axes = [axis for axis in self.axes if axis not in _ABSENT.get(role, ())]
        vector = values.ndim == 2 and len(values) == 1 and not one_sample
        if vector and axes in (["sample"], ["sample", "channel"]):
            values = values.T  # MATLAB stores a vector as a matrix of one row.
        if axes == ["sample"] and values.ndim == 2:
            axes = ["sample", "channel"]
        bare = [axis for axis in axes if axis != "channel"]
        if values.ndim == len(bare):
            axes, values = [*bare, "channel"], values[..., None]
        elif values.ndim != len(axes):
            raise InputError(
                f"`{name}` is shaped {tuple(values.shape)}, which does not fit the axes "
                f"({', '.join(axes)}). "
                "Give its order with `--data.axes`, and one `--data.spacing` for time and each "
                "space axis."
            )
        return values.permute(sorted(range(len(axes)), key=lambda at: _ORDER.index(axes[at])))
