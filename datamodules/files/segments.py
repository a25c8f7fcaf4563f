"""Stretches of recordings, which are read from disk when they are indexed."""

from collections.abc import Sequence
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
        parts = []
        for (recording, start, stop), run in groupby(
            chosen, lambda s: (s.recording, s.start, s.stop)
        ):
            numbers = np.array([segment.sample for segment in run])
            read = recording.read(numbers, slice(start, stop))
            parts.append({role: self._padded(role, x, len(numbers)) for role, x in read.items()})
        tensors: dict[str, Any] = {
            role: torch.cat([part[role] for part in parts]) if len(parts) > 1 else values
            for role, values in parts[0].items()
        }
        if not self.whole:
            leads, lengths = torch.tensor([(s.lead, s.length) for s in chosen]).T[..., None]
            steps = torch.arange(self.length)
            tensors["mask"] = (steps >= leads) & (steps < lengths)
        return Trajectories(**tensors, known=self.known)

    def _padded(self, role: str, values: Tensor, count: int) -> Tensor:
        values = values.expand(count, *values.shape[1:])
        if role in ("forcing", "response") and values.shape[2] < self.length:
            return values[:, :, torch.arange(self.length).clamp(max=values.shape[2] - 1)]
        return values
