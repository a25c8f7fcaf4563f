"""Reading a file for a fitted model: its inputs, in the model's units, piece by piece."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from datamodules.files.finding import stem
from datamodules.files.readers import ArrayFile
from datamodules.records import time_axis
from datamodules.records.reading import KNOWN_OUTPUTS, Reading, listed, names_its_outputs
from datamodules.records.recording import Recording
from datamodules.records.segments import starting_frames
from datamodules.records.views import split_complex
from lfno.data import INPUTS, MAX_VALUES, DataSpec
from lfno.errors import InputError

OPTIONS = {
    "forcing": "inputs",
    "initial": "initial",
    "parameters": "parameters",
    "response": "outputs",
}


@dataclass
class Request:
    """The keywords of each call to `predict`: one for all samples, or else one for each piece."""

    source: Recording
    calls: list[dict[str, Tensor]]
    pieces: list[tuple[int, int, int]] | None
    first: int
    """The step at which a response begins: the last of a history."""

    def gather(
        self, responses: Sequence[np.ndarray], ranges: Sequence[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Join the calls' responses, with NaN between pieces, and their range checks."""
        responses = [split_complex(response) for response in responses]
        if self.pieces is None:
            return responses[0], ranges[0]
        source, (_, channels, _, *space) = self.source, responses[0].shape
        whole = np.full((source.samples, channels, source.length, *space), np.nan)
        in_range = np.ones(source.samples, bool)
        for (sample, _, stop), response, inside in zip(self.pieces, responses, ranges, strict=True):
            whole[sample, :, stop - response.shape[2] : stop] = response[0]
            in_range[sample] &= inside[0]
        return whole[:, :, self.first :], in_range


class Query:
    """How to read files for a model: by the `fitted` options, but for those that are `given`."""

    def __init__(self, spec: DataSpec, fitted: Mapping[str, Any], given: Mapping[str, Any]) -> None:
        self.spec, self.given, self.options = spec, given, {**fitted, **given}
        self.names = {
            role: [stem(str(name)) for name in listed(self.options.get(option)) or [role]]
            for role, option in OPTIONS.items()
            if spec.channels(role)
        }
        self.outputs = self.names["response"]
        responses, starts = spec.names["response"], spec.names.get("initial", [])
        self.history = (spec.history or 1) if starts[: len(responses)] == responses else 0
        """Frames of the outputs that start a prediction."""
        if self.history and len(starts) == len(responses):
            if "initial" not in given or names_its_outputs(self.names) or self.history > 1:
                frames = self.names.pop("initial")
                self.names["response"] = frames if "initial" in given else self.outputs
            else:
                self.history = 0  # The one frame is an array of its own.

    @property
    def needed(self) -> list[str]:
        """The names that a file must have."""
        roles = (*INPUTS, "response") if self.history else INPUTS
        return [name for role in roles for name in self.names.get(role, ())]

    @property
    def channel_names(self) -> list[str]:
        """The names to write the outputs under."""
        stored = self.spec.names["response"]
        if self.outputs != ["response"] and len(self.outputs) == len(stored):
            return self.outputs
        return stored

    def read(self, file: ArrayFile, *, with_measured: bool) -> Request:
        """Read a file's inputs, and `with_measured` the outputs that it holds at their start."""
        known = self.history
        if with_measured and "forcing" in self.names and not known:
            has_outputs = all(_has_values(file, name) for name in self.outputs)
            known = self.options.get("known_outputs", KNOWN_OUTPUTS) if has_outputs else 0
        source, measured = self._recordings(file, with_outputs=known > 0)
        self._check(source)
        if measured.length < self.history:
            raise InputError(
                f"The model starts from {self.history} frames, and {file.path} has "
                f"{measured.length}."
            )
        first = max(self.history - 1, 0)

        def call(samples: slice, start: int, stop: int) -> dict[str, Tensor]:
            inputs = source.read(samples, slice(start + first, stop), INPUTS)
            if self.history:
                frames = measured.read(samples, slice(start, start + known), ["response"])
                inputs["initial"] = starting_frames(frames["response"], inputs.get("initial"))
            elif known and start < measured.length:
                values = measured.read(samples, slice(start, stop), ["response"])["response"]
                if not (values := _without_placeholders(values)[:, :, :known]).isnan().all():
                    inputs["measured"] = values
            return inputs

        whole = [(sample, 0, source.length) for sample in range(source.samples)]
        if "forcing" not in self.names or source.pieces == whole:
            return Request(source, [call(slice(None), 0, source.length)], None, first)
        if not (pieces := [piece for piece in source.pieces if piece[2] - piece[1] > first]):
            raise InputError(f"{file.path} has no step with all of its inputs.")
        calls = [call(slice(sample, sample + 1), start, stop) for sample, start, stop in pieces]
        return Request(source, calls, pieces, first)

    def _recordings(self, file: ArrayFile, *, with_outputs: bool) -> tuple[Recording, Recording]:
        """Return the recording of the inputs and that of the outputs, which may be the same."""
        inputs = {role: self.names[role] for role in INPUTS if role in self.names}
        outputs, reading = {"response": self.names["response"]}, self._reading(file)
        if file.source.suffix == ".npy" and len(self.needed) == 1 and not file.find(self.needed):
            # Its one array is called after the file.
            needed = inputs or outputs
            needed[next(iter(needed))] = [file.source.stem]
        source = Recording(file, inputs or outputs, reading, outputs["response"])
        if not (with_outputs and inputs):
            return source, source
        sizes = {size for name in outputs["response"] for size in file[name].shape}
        if file.is_table or source.rows in sizes or not source.rows:
            source = Recording(file, inputs | outputs, reading)
            return source, source
        # An array may hold the first outputs alone.
        return source, Recording(file, outputs, replace(reading, spacing=source.spacing, time=""))

    def _reading(self, file: ArrayFile) -> Reading:
        """Return the fit's way of reading, but for what belonged to the fit's own files."""
        options, given = self.options, self.given
        reading = Reading(
            options.get("spacing"),
            options.get("axes"),
            options.get("time"),
            options.get("resample", False),
            options.get("time_unit"),
            options.get("time_zone"),
            options.get("units", True),
            self.spec,
        )
        if "time" not in given and reading.time:
            reading = replace(reading, time=file.find([reading.time]))
        if "spacing" in given:
            return reading
        # A file's own steps come first. The model has the fit's numbers, for a file with none.
        steps: list[float | str | None] = [
            file.find([step]) if isinstance(step, str) else None for step in reading.steps
        ]
        if reading.time_step and (reading.resample or reading.time == ""):
            steps[0] = reading.time_step
        return replace(reading, spacing=steps)

    def _check(self, source: Recording) -> None:
        if source.size > MAX_VALUES:
            raise InputError(
                f"{source.file.path} has {source.size:,} values, and the limit is {MAX_VALUES:,}."
            )
        if "spacing" in self.given or source.steady:
            return
        # A number that the fit was given may have stood for another unit than the file's.
        fitted = Reading(self.options.get("spacing")).steps
        for axis, (step, own) in enumerate(zip(fitted, source.spacing, strict=False)):
            if not isinstance(step, float) or self.spec.unit("axes", axis):
                continue
            if not time_axis.agree(own, step):
                raise InputError(
                    f"The fit was given the spacing {tuple(fitted)}, but this file holds "
                    f"{source.spacing}. Choose with `--data.spacing`."
                )


def _has_values(file: ArrayFile, name: str) -> bool:
    key = file.find([name])
    return key is not None and all(file.arrays[key].shape)


def _without_placeholders(outputs: Tensor) -> Tensor:
    """Blank each series of (sample, channel, time) that never changes, and zeros that end one."""
    constant = (outputs == outputs[:, :, :1]).all(2, keepdim=True)
    padding = (outputs.nan_to_num() == 0).flip(2).cummin(2).values.flip(2)
    return outputs.masked_fill(constant | padding, torch.nan)
