"""Data from a user's file."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from datamodules.base import Splits, TrajectoryData
from datamodules.layout import Layout
from datamodules.readers import ArrayFile
from lfno.core.grid import check_spacing
from lfno.data import INPUTS, Trajectories, channel_names
from lfno.errors import InputError

MAX_CHANNELS = 256
Names = str | list[str] | None
_SPLIT_LABELS = (["train", "training"], ["val", "vali", "valid", "validation"], ["test", "testing"])


class FileData(TrajectoryData):
    """Named arrays in an `.npz` or `.mat` file. With no names, those of `lfno generate`.

    Args:
        path: The file.
        inputs: Names of the forcing arrays. For ready-made splits give the stem `f`, or the
            pattern `f_*`, of `f_train`, `f_val` and `f_test`.
        outputs: Names of the response arrays.
        initial: Names of the arrays of initial states.
        parameters: Names of the arrays of constant parameters.
        spacing: The step in time and along each space axis: numbers, or coordinate arrays' names.
        axes: The arrays' axis order, such as `sample,x,time`. By default `sample,channel,time,...`.
        split_labels: What stands for `*` in the training, validation and test arrays' names.
    """

    def __init__(
        self,
        path: Path,
        *,
        inputs: Names = None,
        outputs: Names = None,
        initial: Names = None,
        parameters: Names = None,
        spacing: float | str | list[float | str] | None = None,
        axes: Names = None,
        split_labels: tuple[str, str, str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.path, self.steps, self.axes = (
            Path(path),
            list(map(_number_or_name, _listed(spacing))),
            _listed(axes),
        )
        given = {
            "forcing": inputs,
            "initial": initial,
            "parameters": parameters,
            "response": outputs,
        }
        self.arrays = {role: _listed(names) for role, names in given.items() if names}
        self.labels = [[label] for label in split_labels] if split_labels else _SPLIT_LABELS

    def load(self) -> Splits:
        file = ArrayFile(self.path)
        arrays = self.names_in(file)
        spacing = self.spacing_in(file)
        layout = Layout(self.axes, len(spacing) - 1)
        parts: list[Trajectories | None] = []
        for found in self._ready_made_splits(file, arrays):
            tensors: Any = self.read(file, layout, found) if found else None
            parts.append(tensors and Trajectories(**tensors))
        train, validation, test = parts
        assert train is not None
        if validation is None or test is None:
            whole, (kept, validated, tested) = train, self.split(len(train), test=test is None)
            train = whole[kept if validation is None else [*kept, *validated]]
            validation, test = validation or whole[validated], test or whole[tested]
        _check_alike(train, validation, test)
        names = {
            role: stems
            if len(stems) == values.shape[1]
            else channel_names("+".join(stems), values.shape[1])
            for role, values in train.tensors().items()
            if (stems := [name.replace("*", "").strip("_") for name in arrays[role]])
        }
        return Splits(train, validation, test, spacing, names)

    def names_in(self, file: ArrayFile) -> dict[str, list[str]]:
        """Return the names given for each role, or else those that `lfno generate` writes."""
        arrays = {"response": ["response"]} | self.arrays
        if len(arrays) == 1:
            arrays |= {role: [role] for role in INPUTS if file.find([role])}
        if len(arrays) == 1:
            raise InputError(
                f"Name the arrays with `--data.inputs` and `--data.outputs`. {file.path} has: {', '.join(file.arrays)}."
            )
        return arrays

    def spacing_in(self, file: ArrayFile) -> tuple[float, ...]:
        """Return the step of each axis, from numbers, coordinate arrays or the file's `spacing`."""
        if not self.steps and not file.find(["spacing"]):
            raise InputError(
                "Give the step in time, and along any space axis, with `--data.spacing`."
            )
        steps = [_step(file, step) for step in self.steps] or file["spacing"].flatten().tolist()
        return check_spacing(steps, len(steps))

    def read(
        self, file: ArrayFile, layout: Layout, arrays: dict[str, list[str]]
    ) -> dict[str, Tensor]:
        """Return each role's arrays in the standard order, joined along the channels."""
        arranged = {
            (role, name): layout.arrange(name, role, file[name])
            for role in arrays
            for name in arrays[role]
        }
        (_, leader), most = max(arranged.items(), key=lambda item: item[1].ndim)
        grid = tuple(most.shape[2:])
        for (role, name), values in arranged.items():
            expected = {"initial": grid[len(grid) + 2 - values.ndim :], "parameters": ()}.get(
                role, grid
            )
            if (len(values), *values.shape[2:]) != (len(most), *expected):
                raise InputError(
                    f"`{name}` is shaped {tuple(file[name].shape)} and `{leader}` {tuple(file[leader].shape)}: "
                    "they must have the same samples and the same grid."
                )
            if values.shape[1] > MAX_CHANNELS or (role == "response" and grid[0] < 2):
                raise InputError(
                    f"`{name}` reads as {values.shape[1]} channels of {values.shape[2:].numel()} points, but lfno takes at "
                    f"most {MAX_CHANNELS} channels and needs 2 times. Give its axis order with `--data.axes`."
                )
        for axis, (step, size) in enumerate(zip(self.steps, grid, strict=False)):
            if isinstance(step, str) and (points := file[step].numel()) not in (1, size):
                raise InputError(
                    f"`{step}` has {points} points, but `{leader}` has {size} along "
                    f"{'space' if axis else 'time'}. Give its axis order with `--data.axes`."
                )
        return {
            role: torch.cat([arranged[role, name] for name in names], dim=1)
            for role, names in arrays.items()
        }

    def _ready_made_splits(
        self, file: ArrayFile, arrays: dict[str, list[str]]
    ) -> list[dict[str, list[str]] | None]:
        """Return the names of the training, validation and test arrays, or None for a split to make."""

        def spellings(name: str, labels: list[str]) -> list[str]:
            patterns = [name] if "*" in name else [f"{name}_*", f"*_{name}", f"{name}*"]
            return [pattern.replace("*", label) for label in labels for pattern in patterns]

        first = arrays["response"][0]
        if file.find([first]) or not file.find(spellings(first, self.labels[0])):
            return [arrays, None, None]
        return [
            {
                role: [
                    file.find(spellings(name, labels)) or spellings(name, labels)[0]
                    for name in names
                ]
                for role, names in arrays.items()
            }
            if file.find(spellings(first, labels)) or self.labels is not _SPLIT_LABELS
            else None
            for labels in self.labels
        ]


def _listed(option: Any) -> list[Any]:
    """Read one value, a list or a comma-separated string."""
    if isinstance(option, str):
        return [part.strip() for part in option.split(",")]
    return [] if option is None else list(option) if isinstance(option, list | tuple) else [option]


def _number_or_name(step: float | str) -> float | str:
    try:
        return float(step)
    except ValueError:
        return step


def _step(file: ArrayFile, step: float | str) -> float:
    """Return a number, a stored number, or the even step of a coordinate array."""
    if not isinstance(step, str):
        return step
    points = file[step].flatten().double()
    if len(points) == 1:
        return float(points)
    mean = float(points[-1] - points[0]) / (len(points) - 1)
    departure = (points.diff() - mean).abs()
    if departure[worst := int(departure.argmax())] > 0.01 * abs(mean):
        raise InputError(
            f"`{step}` is not evenly spaced: it goes from {points[worst]:g} to {points[worst + 1]:g} at index {worst + 1}."
        )
    return mean


def _check_alike(*splits: Trajectories) -> None:
    shapes = [{role: tuple(x.shape[1:]) for role, x in split.tensors().items()} for split in splits]
    for name, shape in zip(("validation", "test"), shapes[1:], strict=True):
        if shape != shapes[0]:
            raise InputError(
                f"A {name} sample is shaped {shape}, but a training sample {shapes[0]}."
            )
