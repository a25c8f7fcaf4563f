"""Stretches of recordings, which are read from disk when they are indexed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from datamodules.files.recording import Recording
from lfno.data import Samples, Trajectories


class Segment(NamedTuple):
    """One sample from `start` to `stop`. Its first `lead` steps do not count."""

    recording: Recording
    sample: int
    start: int
    stop: int
    lead: int = 0

    @property
    def length(self) -> int:
        """The steps in it."""
        return self.stop - self.start


@dataclass
class Segments(Samples):
    """Shorter ones are padded with their last values, which the mask leaves out."""

    segments: Sequence[Segment]
    known: int = 0

    def __post_init__(self) -> None:
        self.length = max(segment.length for segment in self.segments)
        self.whole = all(s.length == self.length and not s.lead for s in self.segments)

    def __len__(self) -> int:
        return len(self.segments)

    @property
    def values_per_sample(self) -> int:
        return self.length * self.segments[0].recording.values_per_step

    def __getitem__(self, samples: Any) -> Trajectories:
        indices = range(len(self))[samples] if isinstance(samples, slice) else np.asarray(samples)
        chosen = [self.segments[index] for index in indices]
        parts = [
            part
            for _, run in groupby(chosen, lambda segment: segment.recording)
            for part in self._read(list(run))
        ]
        tensors: dict[str, Any] = {
            role: torch.cat([part[role] for part in parts]) if len(parts) > 1 else values
            for role, values in parts[0].items()
        }
        if not self.whole:
            leads, lengths = torch.tensor([(s.lead, s.length) for s in chosen]).T[..., None]
            steps = torch.arange(self.length)
            tensors["mask"] = (steps >= leads) & (steps < lengths)
        return Trajectories(**tensors, known=self.known)

    def _read(self, run: list[Segment]) -> Iterator[dict[str, Tensor]]:
        """Read segments of one recording: at once, unless they lie far apart."""
        samples, starts, stops = torch.tensor([segment[1:4] for segment in run]).T
        (numbers, rows), first, last = (
            samples.unique(return_inverse=True),
            starts.min(),
            stops.max(),
        )
        if len(numbers) * (last - first) > 2 * len(run) * self.length:
            yield from (part for segment in run for part in self._read([segment]))
            return
        read = run[0].recording.read(numbers.numpy(), slice(int(first), int(last)))
        steps = (starts[:, None] + torch.arange(self.length)).minimum(stops[:, None] - 1) - first
        uncut = bool(last - first == self.length and (stops - starts == self.length).all())
        part = {}
        for role, values in read.items():
            values = values.expand(len(numbers), *values.shape[1:])
            if role in ("forcing", "response") and not uncut:
                part[role] = values.movedim(1, 2)[rows[:, None], steps].movedim(2, 1).contiguous()
            else:
                part[role] = values if rows.equal(torch.arange(len(values))) else values[rows]
        yield part
