"""What files and arrays in memory share: from recordings to the three splits."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch

from datamodules.base import Splits, TrajectoryData
from datamodules.files import windows
from datamodules.files.recording import Recording, stem
from datamodules.files.segments import Segment, Segments
from lfno.core.grid import check_at_least
from lfno.data import MAX_VALUES, Samples, Trajectories, channel_names
from lfno.errors import InputError

IN_MEMORY = 2**26  # Values in a split, up to which it is read once and kept.
_UNCUT_VALUES = 2**24  # In `Splits.records`.
_LONG = 4096  # Steps in a record, from which it is cut into windows.
_FEWEST_WINDOWS, _SHORTEST_WINDOW = 6, 512
Parts = list[list[Segment]]
"""The segments that train, validate and test."""


class RecordedData(TrajectoryData):
    """Samples are split among themselves. Long records, or fewer than three, are split in time.

    Args:
        window: Steps in a training window of a long record. By default four warm-ups, or 512.
        warm_up: Steps at a window's start that the loss ignores. By default as many as a linear
            fit takes to forget its state.
        overlap: How many windows count each step. With 1, a short record is not cut at all.
        known_outputs: Responses at the start of a validation or test record from which a model may
            estimate its state. They are not scored.
    """

    def __init__(
        self,
        *,
        window: int | None = None,
        warm_up: int | None = None,
        overlap: int = 8,
        known_outputs: int = 50,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_at_least(0, warm_up=warm_up or 0, known_outputs=known_outputs)
        check_at_least(1, overlap=overlap)
        if window is not None and window < max(2 * (warm_up or 0), 4):
            raise InputError(f"`window` must be at least 4, and twice `warm_up`; got {window}.")
        self.window, self.warm_up = window, warm_up
        self.overlap, self.known_outputs = overlap, known_outputs

    @abstractmethod
    def find_parts(self) -> tuple[Parts, dict[str, Segment]]:
        """Return the ready-made splits, of which the last two may be empty, and any named tests."""

    @cached_property
    def _found(self) -> tuple[Parts, dict[str, Segment]]:
        parts, named = self.find_parts()
        check_alike(list(dict.fromkeys(s.recording for part in parts for s in part)))
        return parts, named

    @cached_property
    def continuous(self) -> bool:
        """Whether the data is cut into windows, as records that may start in any state are."""
        parts, _ = self._found
        if self.window is not None or self.warm_up is not None:
            return True
        train = parts[0]
        if len(train) < 1 + sum(not part for part in parts) and self.test_share < 1:
            return True
        if any(s.recording.samples > 1 for s in train) or "initial" in train[0].recording.names:
            return False
        if len(train) < 3 or max(segment.length for segment in train) > _LONG:
            return "forcing" in train[0].recording.names
        data = Segments(train[:64])[:]
        return bool(data.response[:, :, 0].std(0).norm() > 0.1 * data.response.std((0, 2)).norm())

    @property
    def tags(self) -> set[str]:
        fields = len(self._found[0][0][0].recording.spacing) > 1
        return {*["fields"] * fields, *["records"] * self.continuous}

    def load(self) -> Splits:
        parts, named = self._found
        first = parts[0][0].recording
        if self.folds and parts[1] and parts[2]:
            raise InputError("The data has ready-made splits, so `folds` would do nothing.")
        names = {
            role: _channel_names(first.names[role], sum(view.shape[1] for view in views))
            for role, views in first.views.items()
        }
        if not self.continuous:
            train, validation, test = map(_samples, self._by_sample(parts))
            return Splits(train, validation, test, first.spacing, names)
        if "initial" in names or "forcing" not in names:
            raise InputError(
                f"{len(parts[0])} sample(s) are too few to split, and only a record with `inputs` "
                "and no `initial` can be cut in time."
            )
        return self._from_records(parts, named, names)

    def _by_sample(self, parts: Parts) -> Parts:
        whole, validation, test = parts
        if self.test_share == 1:
            return [whole + validation + test] * 3
        if validation and test:
            return parts
        kept, validated, tested = (
            [whole[k] for k in x] for x in self.split(len(whole), test=not test)
        )
        return [kept + validated if validation else kept, validation or validated, test or tested]

    def _from_records(
        self, parts: Parts, named: dict[str, Segment], names: dict[str, list[str]]
    ) -> Splits:
        records, known = parts[0], self.known_outputs
        window, warm_up = self._window(records)
        uncut = window is None
        missing = [split for split in (1, 2) if not parts[split]]

        def from_unknown_state(segments: Sequence[Segment]) -> Samples:
            lead = min(known, *(segment.length // 4 for segment in segments))
            cut = [
                run
                for s in segments
                for run in windows.runs(s._replace(lead=lead), max(warm_up, lead))
            ]
            return _samples(cut, known=lead)

        if self.test_share == 1 or len(records) > max(2, len(missing)):
            parts, missing = self._by_sample(parts), []
        scored = [from_unknown_state(part) if part else None for part in parts[1:]]
        train = parts[0]
        if missing:
            if self.folds:
                raise InputError("`folds` needs several samples, and this data is split in time.")
            shares = [(self.validation_share, self.test_share)[split - 1] for split in missing]
            cuts = [windows.split_in_time(x, shares, None if uncut else warm_up) for x in records]
            train, *held = ([s for cut in cuts for s in cut[k]] for k in range(1 + len(missing)))
            for split, part in zip(missing, held, strict=True):
                runs = [run for segment in part for run in windows.runs(segment, warm_up)]
                scored[split - 1] = _samples(
                    runs, known=min(known, *(0 if uncut else s.lead for s in runs))
                )
        whole = _uncut(train) if len(train[0].recording.spacing) == 1 else []
        if window is not None:
            train = [w for s in train for w in windows.windows(s, window, warm_up, self.overlap)]
        assert scored[0] and scored[1]
        return Splits(
            _samples(train),
            scored[0],
            scored[1],
            records[0].recording.spacing,
            names,
            warm_up=min(segment.lead for segment in train),
            more_tests={name: from_unknown_state([segment]) for name, segment in named.items()},
            records=whole,
        )

    def _window(self, records: Sequence[Segment]) -> tuple[int | None, int]:
        """Return the window, or None for a record that is fitted whole, and the warm-up."""
        longest = max(records, key=lambda segment: segment.length)
        warm_up = self.warm_up
        if warm_up is None:  # From the first half, which trains under any usual split.
            half = longest._replace(stop=longest.start + max(longest.length // 2, 2))
            warm_up = 16 * (windows.memory(half) // 16 + 1)
        if self.window:
            return self.window, min(warm_up, self.window // 2)
        window, total = max(_SHORTEST_WINDOW, 4 * warm_up), sum(s.length for s in records)
        if total >= _FEWEST_WINDOWS * window or self.warm_up is not None:
            return window, min(warm_up, longest.length // 4)
        if self.overlap == 1 and len(records) == 1 and total <= 4 * _LONG:
            return None, 0
        window = max(min(longest.length, total // 4), 4)
        return window, min(warm_up, window // 3)


def whole_samples(recording: Recording) -> list[Segment]:
    """Return each of a recording's samples, from start to end."""
    return [Segment(recording, sample, 0, recording.length) for sample in range(recording.samples)]


def _samples(segments: Sequence[Segment], known: int = 0) -> Samples:
    data = Segments(segments, known)
    if data.values_per_sample > MAX_VALUES:
        raise InputError(
            f"A sample has {data.values_per_sample:,} values, and the limit is {MAX_VALUES:,}. Cut "
            "it with `--data.window`."
        )
    return data if len(data) * data.values_per_sample > IN_MEMORY else data[:]


def _uncut(records: Sequence[Segment]) -> list[Trajectories]:
    """Read each record on its own, or the same share of each if they are too large together."""
    values = sum(record.length * record.recording.values_per_step for record in records)
    share = min(1.0, _UNCUT_VALUES / values)
    starts = [x._replace(stop=x.start + math.ceil(share * x.length), lead=0) for x in records]
    return [Segments([start])[:].map(torch.Tensor.double) for start in starts]


def _channel_names(arrays: list[str], channels: int) -> list[str]:
    stems = list(map(stem, arrays))
    return stems if len(stems) == channels else channel_names("+".join(stems), channels)


def check_alike(recordings: Sequence[Recording]) -> None:
    """Refuse recordings that differ in their channels, their space or their spacing."""

    def form(recording: Recording) -> dict[str, tuple[int, ...]]:
        return {
            role: (sum(x.shape[1] for x in views), *views[0].shape[2 + ("time" in views[0].axes) :])
            for role, views in recording.views.items()
        }

    first = recordings[0]
    for other in recordings[1:]:
        names = (
            f"`{other.leader.name}` in {other.file.path}",
            f"`{first.leader.name}` in {first.file.path}",
        )
        if form(other) != form(first):
            raise InputError(
                f"{names[0]} has the channels and space {form(other)}, but {names[1]} has "
                f"{form(first)}."
            )
        if not np.allclose(other.spacing, first.spacing, rtol=1e-3, atol=0):
            raise InputError(
                f"{names[0]} has the spacing {other.spacing}, but {names[1]} has {first.spacing}. "
                "`--data.resample true` with a `--data.spacing` puts records on one grid."
            )
