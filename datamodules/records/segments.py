"""Stretches of recordings, which are read from disk when they are indexed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from datamodules.records.recording import Recording
from lfno.data import Samples, Trajectories
from lfno.errors import InputError


class Segment(NamedTuple):
    """One sample from `start` to `stop`. Its first `lead` steps do not count.

    A periodic record may start before 0, with the end of its period.
    """

    recording: Recording
    sample: int
    start: int
    stop: int
    lead: int = 0

    @property
    def length(self) -> int:
        """The steps in it."""
        return self.stop - self.start

    def measured(self) -> np.ndarray:
        """Return (channel, time): where each output has any value."""
        if (flags := self.recording.measured) is None:
            return np.broadcast_to(True, (1, self.length))
        return flags[self.sample].take(np.arange(self.start, self.stop), axis=1, mode="wrap")

    @property
    def counts(self) -> bool:
        """Whether any output after its lead was measured."""
        if self.recording.measured is None:
            return self.length > self.lead
        return bool(self.measured()[:, self.lead :].any())


@dataclass
class Segments(Samples):
    """Shorter ones are padded with their last values, which the mask leaves out.

    The first `history` frames of each become its initial state, and it begins with their last.
    """

    segments: Sequence[Segment]
    known: int = 0
    history: int = 0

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
        data = Trajectories(**tensors, known=self.known)
        if not self.history:
            return data
        initial = starting_frames(data.response[:, :, : self.history], data.initial)
        return replace(data.in_time(slice(self.history - 1, None)), initial=initial).map(
            Tensor.contiguous
        )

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
        recording, wraps = run[0].recording, first < 0
        times = slice(0, recording.length) if wraps else slice(int(first), int(last))
        read = recording.read(slice(1) if recording.samples == 1 else numbers.numpy(), times)
        uncut = last - first == self.length and (stops - starts == self.length).all() and not wraps
        if not uncut:
            steps = (starts[:, None] + torch.arange(self.length)).minimum(stops[:, None] - 1)
            steps = steps.sub_(times.start).remainder_(recording.length)
        part = {}
        for role, values in read.items():
            if role in ("forcing", "response") and not uncut:
                part[role] = values.movedim(1, 2)[rows[:, None], steps].movedim(2, 1).contiguous()
            else:
                part[role] = values if rows.equal(torch.arange(len(values))) else values[rows]
        yield part


def starting_frames(frames: Tensor, others: Tensor | None = None) -> Tensor:
    """Return an initial state from (sample, channel, time, *space), and any other initial arrays.

    One frame has no time axis. A missing point takes the nearest measured value among the frames.
    """
    from scipy.ndimage import distance_transform_edt

    frames = frames.clone()
    for sample, channel in frames.isnan().flatten(2).any(2).nonzero().tolist():
        values = frames[sample, channel].numpy()
        if (missing := np.isnan(values)).all():
            raise InputError("An output has no value in the frames that start a trajectory.")
        nearest = distance_transform_edt(missing, return_distances=False, return_indices=True)
        values[...] = values[tuple(nearest)]
    if others is not None:
        held = others.unsqueeze(2).expand(-1, -1, *frames.shape[2:])
        frames = torch.cat([frames, held], dim=1)
    return frames[:, :, 0] if frames.shape[2] == 1 else frames
