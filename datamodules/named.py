"""A file's arrays, by the roles that a user gives them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from datamodules.layout import Layout
from datamodules.readers import ArrayFile
from lfno.core.grid import check_spacing
from lfno.errors import InputError

MAX_CHANNELS = 256
NamesByRole = dict[str, list[str]]


class NamedArrays:
    """Reads arrays into the standard axis order, and checks them against each other.

    `spacing` holds numbers or the names of coordinate arrays. Without it the file's own `spacing`
    array serves, and then the `fallback`.
    """

    def __init__(self, path: Path, spacing: Any, axes: Any, fallback: Sequence[float] = ()) -> None:
        self.file, self.steps = ArrayFile(path), list(map(_number_or_name, listed(spacing)))
        steps = [self._step(step) for step in self.steps]
        if not steps and self.file.find(["spacing"]):
            steps = self.file["spacing"].flatten().tolist()
        if not (steps := steps or list(fallback)):
            raise InputError(
                "Give the step in time, and along any space axis, with `--data.spacing`."
            )
        self.spacing = check_spacing(steps, len(steps))
        self.layout = Layout(listed(axes), len(steps) - 1)

    def read(
        self, names: NamesByRole, channels: Mapping[str, int] | None = None
    ) -> dict[str, Tensor]:
        """Return each role's arrays, joined along the `channels`, which may be known already."""
        file = self.file
        several = {role for role, count in (channels or {}).items() if count > len(names[role])}
        arranged = {
            (role, name): self.layout.arrange(name, role, file[name], one_sample=role in several)
            for role in names
            for name in names[role]
        }
        (leading_role, leader), most = max(arranged.items(), key=lambda item: item[1].ndim)
        for (role, name), values in arranged.items():
            grid = most.shape[most.ndim + 2 - values.ndim :]
            if len(values) != len(most) or values.shape[2:] != grid:
                raise InputError(
                    f"`{name}` is shaped {tuple(file[name].shape)} and `{leader}` "
                    f"{tuple(file[leader].shape)}: they must have the same samples and the same "
                    "grid."
                )
            if values.shape[1] > MAX_CHANNELS or (role == "response" and grid[0] < 2):
                raise InputError(
                    f"`{name}` reads as {values.shape[1]} channels of {grid.numel()} points, but "
                    f"lfno takes at most {MAX_CHANNELS} channels and needs 2 times. Give its axis "
                    "order with `--data.axes`."
                )
        if leading_role in ("forcing", "response"):
            self._check_coordinates(leader, most.shape[2:])
        return {
            role: torch.cat([arranged[role, name] for name in names[role]], dim=1) for role in names
        }

    def _check_coordinates(self, name: str, grid: Sequence[int]) -> None:
        for axis, (step, size) in enumerate(zip(self.steps, grid, strict=False)):
            if isinstance(step, str) and (points := self.file[step].numel()) not in (1, size):
                raise InputError(
                    f"`{step}` has {points} points, but `{name}` has {size} along "
                    f"{'space' if axis else 'time'}. Give its axis order with `--data.axes`."
                )

    def _step(self, step: float | str) -> float:
        """Return a number, a stored number, or the even step of a coordinate array."""
        if not isinstance(step, str):
            return step
        points = self.file[step].flatten().double()
        if len(points) == 1:
            return float(points)
        mean = float(points[-1] - points[0]) / (len(points) - 1)
        departure = (points.diff() - mean).abs()
        if departure[worst := int(departure.argmax())] > 0.01 * abs(mean):
            raise InputError(
                f"`{step}` is not evenly spaced: it goes from {points[worst]:g} to "
                f"{points[worst + 1]:g} at index {worst + 1}."
            )
        return mean


def listed(option: Any) -> list[Any]:
    """Read one value, a list or a comma-separated string."""
    if isinstance(option, str):
        return [part.strip() for part in option.strip("[]()").split(",") if part.strip()]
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
