"""The segments of each split: from recordings, in groups, and as samples."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import numpy as np
import torch

from datamodules.records.recording import Recording
from datamodules.records.segments import Segment, Segments
from lfno.data import MAX_VALUES, Samples, Trajectories
from lfno.errors import InputError

IN_MEMORY = 2**26  # Values in a split, up to which it is read once and kept.
_WINDOWS_IN_MEMORY = 2**24  # Fewer for windows, which repeat their record's values.
_UNCUT_VALUES = 2**24  # In `Splits.records`.
_SHORTEST_PIECE = 16  # Steps between two pauses that are worth keeping.
Part = list[Segment]


@dataclass
class Parts:
    """The segments of the ready-made splits. Only `train` cannot be empty."""

    train: Part
    validation: Part = field(default_factory=list)
    test: Part = field(default_factory=list)
    named: dict[str, Part] = field(default_factory=dict)
    """Tests that are reported by name."""


def segments_of(recording: Recording) -> Part:
    """Return a recording's pieces, each up to its last measured output."""
    pieces = [Segment(recording, *piece) for piece in recording.pieces]
    if recording.measured is not None and recording.samples == 1:
        pieces = list(map(_to_its_last_output, pieces))
    shortest = min(_SHORTEST_PIECE, max((piece.length for piece in pieces), default=0))
    if not (pieces := [piece for piece in pieces if piece.counts and piece.length >= shortest]):
        raise InputError(f"{recording.file.path} has no step with both its inputs and an output.")
    return pieces


def _to_its_last_output(piece: Segment) -> Segment:
    measured = np.flatnonzero(piece.measured().any(0))
    return piece._replace(stop=piece.start + int(measured.max(initial=-1)) + 1)


def by_record(segments: Part) -> list[Part]:
    """Group the pieces of each record."""
    return _grouped(segments, lambda segment: (segment.recording, segment.sample))


def by_experiment(segments: Part) -> list[Part]:
    """Group the segments that have to stay in one split: a record's pieces, and its repeats."""
    return _grouped(segments, lambda x: (x.recording, x.sample // x.recording.repeats))


def _grouped(segments: Part, key: Callable[[Segment], Hashable]) -> list[Part]:
    groups = defaultdict(list)
    for segment in segments:
        groups[key(segment)].append(segment)
    return list(groups.values())


def as_samples(segments: Part, known: int = 0, history: int = 0) -> Samples:
    """Return the segments that have an output to score: in memory, if they fit."""
    if not (counting := [segment for segment in segments if segment.counts]):
        raise InputError(f"A split of {segments[0].recording.file.path} has no output to score.")
    data = Segments(counting, known, history)
    if data.values_per_sample > MAX_VALUES:
        raise InputError(
            f"A sample has {data.values_per_sample:,} values, and the limit is {MAX_VALUES:,}. Cut "
            "it with `--data.window`."
        )
    cut = len(by_record(counting)) < len(counting)
    limit = min(IN_MEMORY, _WINDOWS_IN_MEMORY) if cut else IN_MEMORY
    return data if len(data) * data.values_per_sample > limit else data[:]


def uncut(records: Part) -> list[Trajectories]:
    """Read each record on its own, or the same share of each if they are too large together."""
    values = sum(record.length * record.recording.values_per_step for record in records)
    share = min(1.0, _UNCUT_VALUES / values)
    starts = [x._replace(stop=x.start + math.ceil(share * x.length), lead=0) for x in records]
    return [Segments([start])[:].map(torch.Tensor.double) for start in starts if start.counts]
