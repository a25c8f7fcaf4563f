"""Stretches of trajectories that are each simulated from a start of their own."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from lfno.data import INPUTS, Trajectories, bridge_gaps
from lfno.inference.losses import loss_scale
from lfno.inference.surrogate import Surrogate

_BY_SHOT = "signal", "initial", "target", "weights", "missing", "first", "amplitudes"
_IN_TIME = "signal", "target", "weights", "missing"


class Band(NamedTuple):
    """The waves in space that stand above the noise."""

    waves: Float[Tensor, "wave output *grid"]
    """Orthonormal."""
    outside: float
    """The RMS of the rest of the data."""


@dataclass(frozen=True)
class Shots:
    """A batch on the unit scale, in float64. It may say where the observed species start."""

    signal: Float[Tensor, "shot input time *grid"]
    initial: Float[Tensor, "shot channel *grid"] | None
    target: Float[Tensor, "shot output time *grid"]
    """Its gaps are bridged, so that its shape can be read."""
    weights: Float[Tensor, "shot output time *grid"]
    """Zero where the target does not count."""
    missing: Bool[Tensor, "shot output time *grid"]
    step: float
    first: Float[Tensor, "shot output *grid"] | None = None
    """The starts as measured."""
    patterns: Float[Tensor, "pattern output *grid"] | None = None
    """The ways in which those may be wrong. With no amplitudes, each has its likely size."""
    amplitudes: Float[Tensor, "shot pattern"] | None = None
    """How much of each pattern a fit has added to each start."""
    spreads: Float[Tensor, " pattern"] | None = None
    """How large the amplitudes are likely to be."""
    band: Band | None = None
    """The waves that a fit compares, if not all."""

    @classmethod
    def of(cls, surrogate: Surrogate, batch: Trajectories, step: float) -> "Shots":
        """Make each sample a shot, weighted as the score weighs it."""
        batch = batch.map(lambda x: x.cpu().double() if x.is_floating_point() else x.cpu())
        given, grid = batch.tensors(INPUTS), batch.response.shape[2:]
        signal, apart = surrogate.encode(given, grid)
        scale = loss_scale(surrogate, batch).view(-1, *[1] * (batch.response.ndim - 1))
        target = bridge_gaps(surrogate.normalisers["response"].encode(batch.response))
        weights = batch.counted * batch.counted.flatten(1).sum(1).view_as(scale).sqrt() / scale
        missing = batch.response.isnan()
        return cls(signal.double(), apart.get("initial"), target, weights, missing, step)

    def __len__(self) -> int:
        return len(self.target)

    def __getitem__(self, shots: Any) -> "Shots":
        present = {name: getattr(self, name) for name in _BY_SHOT}
        return replace(self, **{name: x[shots] for name, x in present.items() if x is not None})

    @property
    def steps(self) -> int:
        """The frames in each."""
        return self.target.shape[2]

    @property
    def size(self) -> int:
        """The values in each."""
        return self.target[0].numel()

    def until(self, steps: int) -> "Shots":
        """Keep the first frames of each."""
        return self.in_time(slice(steps))

    def in_time(self, frames: slice) -> "Shots":
        """Keep some frames of each."""
        return replace(self, **{name: getattr(self, name)[:, :, frames] for name in _IN_TIME})

    def cut(self, steps: int) -> "Shots":
        """Cut each into pieces of at most so many frames, which start at their first."""
        count = math.ceil(self.steps / steps)
        whole = self.until(self.steps // count * count)
        pieces = {
            name: getattr(whole, name).unflatten(2, (count, -1)).movedim(2, 1).flatten(0, 1)
            for name in _IN_TIME
        }
        initial = None if self.initial is None else self.initial.repeat_interleave(count, 0)
        cut = replace(self, initial=initial, first=pieces["target"][:, :, 0], **pieces)
        return cut[cut.weights[:, :, 1:].flatten(1).any(1)]

    def varied(self, count: int) -> "Shots":
        """Keep so many: each time, the one farthest from those kept so far."""
        rows = self.target.flatten(1)
        distances, kept = torch.cdist(rows, rows), [0]
        while len(kept) < min(count, len(self)):
            nearest = distances[kept].amin(0)
            nearest[kept] = -1
            kept.append(int(nearest.argmax()))
        return self[kept]

    def starts(self) -> Float[Tensor, "... shot output grid"] | None:
        """Return the observed species at time 0, or None if the operator has to say."""
        if self.first is None or self.amplitudes is None or self.patterns is None:
            return self.first
        return self.first + torch.tensordot(self.amplitudes, self.patterns, 1)
