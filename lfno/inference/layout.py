"""The arrays that a surrogate is given: their types, their axes, and the grid that they span."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lfno.data import INPUTS, DataSpec, are_complex, check_finite
from lfno.errors import InputError

_SAME_EXTENT = 1e-3  # Spacings read from files agree to about this share.


def as_tensor(name: str, values: Any, channel_names: list[str]) -> Tensor:
    """Return a real tensor. Only `measured` may have gaps, as NaN or as a masked array's mask."""
    array = values.numpy(force=True) if isinstance(values, Tensor) else np.asanyarray(values)
    if array.dtype.kind == "c" and array.ndim > 1 and are_complex(channel_names):
        pairs = np.ma.stack([array.real, array.imag], axis=2)
        array = pairs.reshape(len(array), -1, *array.shape[2:])
    if array.dtype.kind not in "biuf":
        raise InputError(f"`{name}` must hold real numbers, got {array.dtype}.")
    dtype = np.float32 if array.dtype == np.float32 else np.float64
    filled = np.ma.filled(array.astype(dtype, copy=False), np.nan)
    tensor = torch.from_numpy(np.require(filled, dtype, ["C", "W", "E"]))
    check_finite(name, torch.where(tensor.isnan(), 0, tensor) if name == "measured" else tensor)
    return tensor


def as_array(response: Tensor, channel_names: list[str]) -> np.ndarray:
    """Return a response as an array, which is complex if the training data's was."""
    array = response.cpu().numpy()
    return array[:, ::2] + 1j * array[:, 1::2] if are_complex(channel_names) else array


def check_layout(spec: DataSpec, given: dict[str, Tensor]) -> None:
    """Refuse inputs that are not those of the training data, or are shaped otherwise."""
    needed = [role for role in INPUTS if spec.channels(role)]
    if list(given) != needed:
        raise InputError(
            f"This surrogate takes {' and '.join(needed)}, but got "
            f"{' and '.join(given) or 'nothing'}."
        )
    for role, values in given.items():
        axes, channels = spec.axes(role), spec.channels(role)
        has_its_axes = values.ndim == 2 + len(axes) or _is_uniform(role, values)
        if not has_its_axes or values.shape[1] != channels or not values.numel():
            layout = ", ".join(["batch", f"channel={channels}", *axes])
            raise InputError(f"`{role}` must be shaped ({layout}), got {tuple(values.shape)}.")
        if "history" in axes and values.shape[2] != spec.history:
            raise InputError(
                f"`initial` must hold a history of {spec.history} frames along its third axis, "
                f"got {values.shape[2]}."
            )
    if len(sizes := {len(values) for values in given.values()}) > 1:
        raise InputError(
            f"{' and '.join(given)} differ in their number of samples: {sorted(sizes)}."
        )


def grid_of(spec: DataSpec, given: dict[str, Tensor], steps: int | None) -> tuple[int, ...]:
    """Return the grid that the inputs share. What they leave open is the training grid's."""
    length = given["forcing"].shape[2] if "forcing" in given else steps
    if length is None:
        length = spec.shape[0]
    if length < 1 or steps not in (None, length):
        raise InputError(f"`steps` is {steps}; it must be positive and match any forcing.")
    spaces = {
        role: tuple(values.shape[1 - len(spec.shape) :])
        for role, values in given.items()
        if "space" in spec.axes(role) and not _is_uniform(role, values)
    }
    if len(set(spaces.values())) > 1:
        roles = " and ".join(f"`{role}`" for role in spaces)
        raise InputError(f"{roles} differ in space: {' and '.join(map(str, spaces.values()))}.")
    return (length, *next(iter(spaces.values()), spec.shape[1:]))


def check_extent(spec: DataSpec, axis: int, points: int, step: float, operator: str) -> None:
    """Refuse an axis that spans another length than it did in training.

    n points span n - 1, n or n + 1 steps, by where the ends lie. Two grids of one length therefore
    differ in n × step by at most the difference of their steps.
    """
    asked, trained = points * step, spec.extent[axis]
    if abs(asked - trained) > abs(step - spec.spacing[axis]) + _SAME_EXTENT * trained:
        what = f"space axis {axis}" if axis else "time"
        hint = "" if axis else " `lfno`, `lno` and `picard` serve any duration."
        raise InputError(
            f"{operator} is tied to its training window, which spans {trained:g} in {what}, but "
            f"{points} points {step:g} apart span {asked:g}. If they sample the same window "
            f"differently, give their `spacing`.{hint}"
        )


def spread(role: str, values: Tensor, grid: tuple[int, ...]) -> Tensor:
    """Repeat an input along whichever of time and space it lacks."""
    if role != "forcing":
        values = values.unsqueeze(2)
    while values.ndim < 2 + len(grid):
        values = values.unsqueeze(-1)
    return values.expand(-1, -1, *grid)


def _is_uniform(role: str, values: Tensor) -> bool:
    """Whether a forcing or parameters have no space axes, and so are the same everywhere."""
    return (role, values.ndim) in (("forcing", 3), ("parameters", 2))
