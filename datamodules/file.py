"""Data from a user's file."""

from pathlib import Path
from typing import Any

from datamodules.base import Splits, TrajectoryData
from datamodules.named import NamedArrays, NamesByRole, listed, stem
from datamodules.readers import ArrayFile
from lfno.data import INPUTS, Trajectories, channel_names
from lfno.errors import InputError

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
        self.path, self.spacing, self.axes, self.split_labels = (
            Path(path),
            spacing,
            axes,
            split_labels,
        )
        given = {
            "forcing": inputs,
            "initial": initial,
            "parameters": parameters,
            "response": outputs,
        }
        self.names = {role: listed(names) for role, names in given.items() if names}

    def load(self) -> Splits:
        source = NamedArrays(self.path, self.spacing, self.axes)
        names = self._names_in(source.file)

        def read(names: NamesByRole) -> Trajectories:
            tensors: dict[str, Any] = source.read(names)
            return Trajectories(**tensors)

        found = [self._ready_made(source.file, names, split) for split in range(3)]
        train = read(found[0] or names)
        validation, test = (read(split) if split and found[0] else None for split in found[1:])
        if self.folds and validation and test:
            raise InputError(f"{self.path} has ready-made splits, so `folds` would do nothing.")
        if validation is None or test is None:
            whole, (kept, validated, tested) = train, self.split(len(train), test=test is None)
            train = whole[kept if validation is None else [*kept, *validated]]
            validation, test = validation or whole[validated], test or whole[tested]
        _check_alike(train, validation, test)
        channels = {
            role: _channel_names(names[role], x.shape[1]) for role, x in train.tensors().items()
        }
        return Splits(train, validation, test, source.spacing, channels)

    def _names_in(self, file: ArrayFile) -> NamesByRole:
        """Return the names given for each role, or else those that `lfno generate` writes."""
        names = {"response": ["response"]} | self.names
        if len(names) == 1:
            names |= {role: [role] for role in INPUTS if file.find([role])}
        if len(names) == 1:
            raise InputError(
                f"Name the arrays with `--data.inputs` and `--data.outputs`. {file.path} has: "
                f"{', '.join(file.arrays)}."
            )
        return names

    def _ready_made(self, file: ArrayFile, names: NamesByRole, split: int) -> NamesByRole | None:
        """Return the training (0), validation (1) or test (2) arrays' names, if it has them."""
        labels = [self.split_labels[split]] if self.split_labels else _SPLIT_LABELS[split]

        def spellings(name: str) -> list[str]:
            patterns = [name] if "*" in name else [f"{name}_*", f"*_{name}", f"{name}*"]
            return [pattern.replace("*", label) for label in labels for pattern in patterns]

        first = names["response"][0]
        if not self.split_labels and (file.find([first]) or not file.find(spellings(first))):
            return None
        return {
            role: [file.find(spellings(name)) or spellings(name)[0] for name in names[role]]
            for role in names
        }


def _channel_names(arrays: list[str], channels: int) -> list[str]:
    stems = list(map(stem, arrays))
    return stems if len(stems) == channels else channel_names("+".join(stems), channels)


def _check_alike(*splits: Trajectories) -> None:
    shapes = [{role: tuple(x.shape[1:]) for role, x in split.tensors().items()} for split in splits]
    for name, shape in zip(("validation", "test"), shapes[1:], strict=True):
        if shape != shapes[0]:
            raise InputError(
                f"A {name} sample is shaped {shape}, but a training sample {shapes[0]}."
            )
