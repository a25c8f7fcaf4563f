"""Data from a user's files, and from arrays in memory."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.base import Splits, TrajectoryData
from datamodules.files import finding
from datamodules.files.readers import ArrayFile
from datamodules.files.recording import NamesByRole, Reading, Recording, listed
from datamodules.files.segments import Segment
from datamodules.recorded import Parts, RecordedData, check_alike, whole_samples
from lfno.data import INPUTS, Score
from lfno.errors import InputError

Names = str | int | list[str | int] | None
Range = tuple[int, int]


class FileData(RecordedData):
    """Named arrays or columns in files. With no names, those of `lfno generate`.

    Args:
        path: A file, a folder or a glob. Files named like `train` or `test` are those splits.
        inputs: Names of the forcing arrays. For ready-made splits give the stem `f`, or the
            pattern `f_*`, of `f_train`, `f_val` and `f_test`.
        outputs: Names of the response arrays.
        initial: Names of the arrays of initial states.
        parameters: Names of the arrays of constant parameters.
        spacing: The step in time and along each space axis: numbers, or coordinate arrays' names.
        time: The column of times or timestamps, if it is not called `time`, `t` or the like.
            An empty name ignores such a column.
        resample: Interpolate a record with uneven times or missing values onto an even grid.
        axes: The arrays' axis order, such as `sample,x,time`. By default `sample,channel,time,...`.
        validation_path: Files to validate on.
        test_path: Files to test on.
        pattern: Which of a folder's files to read.
        join: Whether the files are consecutive pieces of one record.
        split_labels: What stands for `*` in the training, validation and test arrays' names.
        train_range: The steps of a single record to fit and validate on, as [start, stop].
        test_ranges: The steps to test on, by name. The first gives the headline errors.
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
        time: str | None = None,
        resample: bool = False,
        axes: str | list[str] | None = None,
        validation_path: Path | None = None,
        test_path: Path | None = None,
        pattern: str | None = None,
        join: bool = False,
        split_labels: tuple[str, str, str] | None = None,
        train_range: Range | None = None,
        test_ranges: dict[str, Range] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.path, self.pattern, self.join = Path(path), pattern, join
        self.held_out = {1: validation_path, 2: test_path}
        self.reading, self.split_labels = Reading(spacing, axes, time, resample), split_labels
        self.train_range, self.test_ranges = train_range, test_ranges or {}
        given = {
            "forcing": inputs,
            "initial": initial,
            "parameters": parameters,
            "response": outputs,
        }
        self.names = {role: list(map(str, listed(x))) for role, x in given.items() if listed(x)}
        if both := set(self.names.get("forcing", ())) & set(self.names.get("response", ())):
            raise InputError(f"`{both.pop()}` cannot be both an input and an output.")

    def find_parts(self) -> tuple[Parts, dict[str, Segment]]:
        wanted = self.names.get("response", ["response"])
        files = finding.open_files(self.path, self.pattern, wanted)
        splits = list(map(finding.split_of, files))
        labelled = 0 in splits  # Files that are all called `test` are simply the data.
        sources = [(split * labelled, file) for split, file in zip(splits, files, strict=True)]
        apart = [
            (split, file)
            for split, path in self.held_out.items()
            if path
            for file in finding.open_files(Path(path), None, wanted)
        ]
        taken = {Path(file.path).resolve() for _, file in apart}
        sources = [x for x in sources if Path(x[1].path).resolve() not in taken]
        parts: Parts = [[], [], []]
        if self.join and sources:
            pieces = [file for _, file in sorted(sources, key=lambda x: x[0])]
            parts[0], sources = whole_samples(self._joined(pieces)), []
        for split, file in sources + apart:
            names = self._names_in(file)
            ready = finding.names_by_split(file, names, self.split_labels) or {split: names}
            for own, spelled in ready.items():
                recording = Recording(file, spelled, self.reading)
                recording.names = names
                parts[own] += whole_samples(recording)
        if not parts[0]:
            raise InputError(f"{self.path} has nothing to train on besides the held-out files.")
        return self._in_ranges(parts)

    def _names_in(self, file: ArrayFile) -> NamesByRole:
        """Return the names given for each role, or else those that `lfno generate` writes."""
        names = {"response": ["response"]} | self.names
        if len(names) == 1:
            names |= {role: [role] for role in INPUTS if file.find([role])}
        if len(names) == 1:
            raise InputError(
                f"Name the arrays with `--data.inputs` and `--data.outputs`. {file.path} has: "
                f"{file.listing}."
            )
        return names

    def _joined(self, files: list[ArrayFile]) -> Recording:
        names = self._names_in(files[0])
        pieces = [Recording(file, names, self.reading) for file in files]
        if any(
            piece.samples > 1 or piece.values_per_step > sum(map(len, names.values()))
            for piece in pieces
        ):
            raise InputError(
                "`join` is for files that each hold one record, in columns or vectors."
            )
        check_alike(pieces)
        read = [piece.read() for piece in pieces]
        arrays = {
            name: np.concatenate([x[role][0, channel].numpy() for x in read])
            for role in ("forcing", "response")
            for channel, name in enumerate(names.get(role, ()))
        }
        return Recording(ArrayFile(self.path, arrays), names, Reading(pieces[0].spacing))

    def _in_ranges(self, parts: Parts) -> tuple[Parts, dict[str, Segment]]:
        if not (self.train_range or self.test_ranges) or self.test_share == 1:
            return parts, {}
        if len(parts[0]) != 1 or not self.train_range:
            raise InputError("Ranges need a single record, and a `train_range` among them.")
        record, (first, last) = parts[0][0], self.train_range

        def cut(name: str, steps: Range) -> Segment:
            if not 0 <= steps[0] < steps[1] <= record.length:
                raise InputError(
                    f"The range {name} is {list(steps)}, but {self.path} has {record.length} steps."
                )
            if name != "train" and steps[0] < last and first < steps[1]:
                raise InputError(f"The test range {name} overlaps the training range.")
            return record._replace(start=steps[0], stop=steps[1])

        tests = {name: cut(name, steps) for name, steps in self.test_ranges.items()}
        headline = parts[2] or list(tests.values())[:1]
        named = tests if len(tests) > 1 else {}
        return [[cut("train", self.train_range)], parts[1], headline], named


class ArrayData(RecordedData):
    """What `lfno.fit` was given in Python: arrays, or a data module whose splits it takes."""

    source: tuple[Mapping[str, Any], Reading] | TrajectoryData | None = None

    @property
    def tags(self) -> set[str]:
        return self.source.tags if isinstance(self.source, TrajectoryData) else super().tags

    @property
    def score(self) -> Score:
        if isinstance(self.source, TrajectoryData):
            return self._score or self.source.score
        return super().score

    def load(self) -> Splits:
        return self.source.splits if isinstance(self.source, TrajectoryData) else super().load()

    def find_parts(self) -> tuple[Parts, dict[str, Segment]]:
        if not isinstance(self.source, tuple):
            raise InputError(
                "This run was fitted on data in Python, which it does not keep. Name other data "
                "with `--task`."
            )
        arrays, reading = self.source
        # Records of unequal length come as a list, with an array for each.
        ragged = isinstance(arrays["response"], list)
        count = len(arrays["response"]) if ragged else 1
        if ragged and any(len(values) != count for values in arrays.values()):
            raise InputError(f"{' and '.join(arrays)} differ in their number of records.")
        segments = []
        for index in range(count):
            own = {k: np.asarray(x[index])[None] if ragged else x for k, x in arrays.items()}
            file = ArrayFile(f"record {index}" if ragged else "the data", own)
            segments += whole_samples(Recording(file, {role: [role] for role in own}, reading))
        return [segments, [], []], {}
