"""Data from a user's files."""

from dataclasses import replace
from itertools import chain
from pathlib import Path, PurePath
from typing import Any, Literal

from datamodules.files import finding
from datamodules.files.finding import NamesByRole
from datamodules.files.readers import ArrayFile, TableOptions
from datamodules.recorded import RecordedData
from datamodules.records import joining
from datamodules.records.parts import Part, Parts, by_record, segments_of
from datamodules.records.reading import Reading, listed, names_its_outputs
from datamodules.records.recording import Recording
from lfno.data import INPUTS, Score
from lfno.errors import InputError

Names = str | int | list[str | int] | None
Range = tuple[int, int]
_TRAIN, _VALIDATION, _TEST = range(3)


class FileData(RecordedData):
    """Named arrays or columns in files. With no names, those of `lfno generate`.

    Args:
        path: A file, a folder or a glob. Files named like `train` or `test` are those splits.
        inputs: Names of the forcing arrays. For ready-made splits give the stem `f`, or the
            pattern `f_*`, of `f_train`, `f_val` and `f_test`.
        outputs: Names of the response arrays.
        initial: Names of the arrays of initial states.
        parameters: Names of the arrays of constant parameters.
        spacing: The step in time and along each space axis: numbers, or the names of coordinates,
            steps or rates. By default the file's own.
        time: The array of times, where the file leaves it open. An empty name ignores all.
        time_unit: The unit of that array, such as `ms` or `day`, where the file gives none.
        time_zone: The zone of local timestamps, such as `Europe/Berlin`.
        resample: Interpolate irregular times onto an even grid, and change the step to `spacing`.
        units: With false, every number is taken as it is, and no unit is read or converted.
        separator: What stands between a table's cells.
        decimal: A table's decimal mark.
        header_row: The row that names a table's columns, from 1. With 0, there is none.
        encoding: A text file's encoding.
        sheet: A workbook's sheet.
        unpack: With false, HDF5's `scale_factor` and `add_offset` are not applied.
        axes: The arrays' axis order, such as `sample,x,time`. By default `sample,channel,time,...`.
        validation_path: Files to validate on.
        test_path: Files to test on.
        test_files: Patterns of the files under `path` to test on, by name. The first gives the
            headline errors.
        pattern: Which of a folder's files to read.
        join: Whether the files are consecutive pieces of one record, in the order of their times.
            With `by_name`, in the order of their names.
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
        time_unit: str | None = None,
        time_zone: str | None = None,
        resample: bool = False,
        units: bool = True,
        separator: str | None = None,
        decimal: str | None = None,
        header_row: int | None = None,
        encoding: str | None = None,
        sheet: str | int | None = None,
        unpack: bool = True,
        axes: str | list[str] | None = None,
        validation_path: Path | None = None,
        test_path: Path | None = None,
        test_files: dict[str, str] | None = None,
        pattern: str | None = None,
        join: bool | Literal["by_name"] = False,
        split_labels: tuple[str, str, str] | None = None,
        train_range: Range | None = None,
        test_ranges: dict[str, Range] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.path, self.pattern, self.join = Path(path), pattern, join
        self.held_out = {_VALIDATION: validation_path, _TEST: test_path}
        self.reading = Reading(spacing, axes, time, resample, time_unit, time_zone, units)
        self.table_options = TableOptions(separator, decimal, header_row, encoding, sheet, unpack)
        self.split_labels, self.test_files = split_labels, test_files or {}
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
        if names_its_outputs(self.names):
            del self.names["initial"]
            self._history = self._history or 1

    @property
    def score(self) -> Score:
        file = self._first.file
        generated = not self.names and file.find(["relative"]) and file["relative"][()].all()
        return self._score or ("rel_l2" if generated else self.default_score)

    def find_parts(self) -> Parts:
        splits, named = self._recordings()
        if not splits[_TRAIN]:
            raise InputError(f"{self.path} has nothing to train on besides the held-out files.")
        if self.join:
            splits[_TRAIN] = [joining.join(splits[_TRAIN], by_time=self.join != "by_name")]
        first = splits[_TRAIN][0]
        if same_grid := [x for x in splits[_TEST] if x.space == first.space]:
            for other in (x for x in splits[_TEST] if x.space != first.space):
                named.setdefault("x".join(map(str, other.space)), []).append(other)
            splits[_TEST] = same_grid
        tested = list(chain(*named.values()))
        joining.make_alike([*chain(*splits), *(x for x in tested if x.space == first.space)])
        for recording in tested:  # Those on another grid share only the units.
            recording.convert(first.units)
        train, validation, test = map(_segments, splits)
        tests = {name: _segments(recordings) for name, recordings in named.items()}
        return self._in_ranges(Parts(train, validation, test, tests))

    def _recordings(self) -> tuple[list[list[Recording]], dict[str, list[Recording]]]:
        """Return the recordings of each split, and those of each named test."""
        splits: list[list[Recording]] = [[], [], []]
        named: dict[str, list[Recording]] = {name: [] for name in self.test_files}
        reading = replace(self.reading, model=self.model_spec)
        for split, file in self._files():
            names = self._names_in(file)
            ready = finding.names_by_split(file, names, self.split_labels) or {split: names}
            tests = [k for k, x in self.test_files.items() if PurePath(file.path).match(x)]
            for own, spelled in ready.items():
                recording = Recording(file, spelled, reading)
                recording.names = names
                for group in [named[name] for name in tests] or [splits[own]]:
                    group.append(recording)
        for name, recordings in named.items():
            if not recordings:
                raise InputError(f"{self.path} has no file like {self.test_files[name]}.")
        splits[_TEST] = next(iter(named.values()), []) + splits[_TEST]
        return splits, named if len(named) > 1 else {}

    def _files(self) -> list[tuple[int, ArrayFile]]:
        """Return each file with its split."""
        wanted = [name for names in self.names.values() for name in names] or ["response"]
        files = finding.open_files(self.path, self.pattern, wanted, self.table_options)
        splits = list(map(finding.split_of, files))
        if _TRAIN not in splits:  # Files that are all called `test` are simply the data.
            splits = [_TRAIN] * len(files)
        apart = [
            (split, file)
            for split, path in self.held_out.items()
            if path
            for file in finding.open_files(Path(path), None, wanted, self.table_options)
        ]
        taken = {file.source.resolve() for _, file in apart}
        found = [x for x in zip(splits, files, strict=True) if x[1].source.resolve() not in taken]
        if self.join:  # The pieces of one record may be named after the splits.
            found = [(_TRAIN, file) for _, file in sorted(found, key=lambda x: x[0])]
        return found + apart

    def _names_in(self, file: ArrayFile) -> NamesByRole:
        """Return the names given for each role, or else those that `lfno generate` writes."""
        names = {"response": ["response"]} | self.names
        if len(names) == 1 and not self._history:
            names |= {role: [role] for role in INPUTS if file.find([role])}
        if "response" not in self.names and not file.find(["response", "response_train"]):
            raise InputError(
                f"Name the arrays with `--data.inputs` and `--data.outputs`. {file.path} has: "
                f"{file.listing}."
            )
        return names

    def _in_ranges(self, parts: Parts) -> Parts:
        if not (self.train_range or self.test_ranges) or self.test_share == 1:
            return parts
        if len(by_record(parts.train)) != 1 or not self.train_range:
            raise InputError("Ranges need a single record, and a `train_range` among them.")
        length, (first, last) = parts.train[0].recording.length, self.train_range

        def cut(name: str, steps: Range) -> Part:
            if not 0 <= steps[0] < steps[1] <= length:
                raise InputError(
                    f"The range {name} is {list(steps)}, but {self.path} has {length} steps."
                )
            if name != "train" and steps[0] < last and first < steps[1]:
                raise InputError(f"The test range {name} overlaps the training range.")
            pieces = [
                piece._replace(start=max(piece.start, steps[0]), stop=min(piece.stop, steps[1]))
                for piece in parts.train
            ]
            if not (pieces := [piece for piece in pieces if piece.length > 0]):
                raise InputError(f"The range {name} has no step with both inputs and an output.")
            return pieces

        tests = {name: cut(name, steps) for name, steps in self.test_ranges.items()}
        headline = parts.test or next(iter(tests.values()), [])
        named = parts.named | (tests if len(tests) > 1 else {})
        return Parts(cut("train", self.train_range), parts.validation, headline, named)


def _segments(recordings: list[Recording]) -> Part:
    return [segment for recording in recordings for segment in segments_of(recording)]
