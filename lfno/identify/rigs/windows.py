"""Stretches of records, laid out for the marching kernels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np
import scipy.signal
import torch
from jaxtyping import Bool, Float, Int

from lfno.dynamics.delays import delayed, memory
from lfno.dynamics.interpolation import HISTORY, stage_inputs
from lfno.identify.rigs.model import Sampling
from lfno.identify.rigs.records import Record

# The filter reaches so many times to either side. It is flat to 1e-5 over two thirds of their band.
_FILTER_TIMES, _KAISER = 10, 10.0


class Stretch(NamedTuple):
    """A part of a record."""

    record: Record
    begin: int
    end: int


@dataclass(frozen=True, eq=False)
class Windows:
    """A window is simulated from its own start. Short ones are padded."""

    drive: Float[np.ndarray, "window step 3 tap"]
    targets: Float[np.ndarray, "window time output"]
    """NaN where nothing counts."""
    lengths: Int[np.ndarray, " window"]
    """In times."""
    initial: Float[np.ndarray, "window initial+1"]
    importance: Float[np.ndarray, " window"]
    led_in: Bool[np.ndarray, " window"]
    """See `Record.led_in`."""
    stride: int
    """Samples from one time to the next."""
    substeps: int
    """Steps from one time to the next."""

    @classmethod
    def of(
        cls, stretches: Sequence[Stretch], sampling: Sampling, stride: int, *, smooth: bool = False
    ) -> "Windows":
        """Lay out every `stride`-th output, and the inputs between.

        A `smooth` output has had its neighbours' noise averaged out, and nothing aliases into it.
        """
        substeps = sampling.substeps if stride == 1 else 1
        lengths = np.array([(end - begin - 1) // stride + 1 for _, begin, end in stretches])
        steps, outputs = (lengths.max() - 1) * substeps + 1, stretches[0].record.outputs.shape[1]
        drive = np.zeros((len(stretches), steps, 3, len(sampling.taps)))
        targets = np.full((len(stretches), lengths.max(), outputs), np.nan)
        for index, stretch in enumerate(stretches):
            own = drive_of(stretch, replace(sampling, substeps=substeps))
            own = own if stride == 1 else _coarsened(own, stride)
            drive[index, : len(own)] = own
            record, begin, end = stretch
            own = record.outputs[begin:end]
            targets[index, : lengths[index]] = thinned(own, stride) if smooth else own[::stride]
        initial = np.stack([stretch.record.initial for stretch in stretches])
        importance = np.array([stretch.record.importance for stretch in stretches])
        led_in = np.array([stretch.record.led_in for stretch in stretches])
        return cls(drive, targets, lengths, initial, importance, led_in, stride, substeps)

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def step(self) -> float:
        """The integrator's step, in samples."""
        return self.stride / self.substeps

    @property
    def steps(self) -> Int[np.ndarray, " window"]:
        """How many steps each window has."""
        return (self.lengths - 1) * self.substeps + 1

    @property
    def duration(self) -> int:
        """The longest window's length, in samples."""
        return int(self.lengths.max()) * self.stride

    def until(self, lengths: Int[np.ndarray, " window"]) -> "Windows":
        """Count only each window's first times."""
        lengths = np.minimum(lengths, self.lengths)
        longest = lengths.max()
        kept = np.arange(longest) < lengths[:, None]
        targets = np.where(kept[..., None], self.targets[:, :longest], np.nan)
        drive = np.ascontiguousarray(self.drive[:, : (longest - 1) * self.substeps + 1])
        return replace(self, drive=drive, targets=targets, lengths=lengths)


def drive_of(stretch: Stretch, sampling: Sampling) -> Float[np.ndarray, "step 3 tap"]:
    """Return a stretch's stage inputs, just as they are within its whole record."""
    record, begin, end = stretch
    rule, taps, substeps = sampling.interpolation, sampling.taps, sampling.substeps
    first = max(begin - HISTORY - memory(taps, 1.0), 0)
    signal = torch.from_numpy(record.inputs[first : end + HISTORY].T)[None]
    drive = stage_inputs(delayed(signal, taps, 1.0, rule), rule, substeps)[0].numpy()
    return drive[(begin - first) * substeps : (end - 1 - first) * substeps + 1]


def after_dead_time(stretch: Stretch, sampling: Sampling) -> Stretch:
    """Leave out the outputs that answer inputs from before the record, which nobody knows."""
    first = min(sampling.dead_steps, (stretch.begin + stretch.end) // 2)
    return stretch._replace(begin=max(stretch.begin, first))


def thinned(values: Float[np.ndarray, "time channel"], stride: int) -> np.ndarray:
    """Return every `stride`-th value, low-pass filtered except beside a gap or an end."""
    kept = values[::stride]
    if stride == 1:
        return kept
    reach = _FILTER_TIMES * stride
    taps = scipy.signal.firwin(2 * reach + 1, 1 / stride, window=("kaiser", _KAISER))
    padded = np.pad(values, ((reach, reach), (0, 0)), constant_values=np.nan)
    filtered = np.lib.stride_tricks.sliding_window_view(padded, len(taps), axis=0)[::stride] @ taps
    return np.where(np.isnan(filtered), kept, filtered)


def cut(records: Sequence[Record], length: int, most: int) -> list[Stretch]:
    """Cut records into stretches of up to `length` samples, and keep an even spread of `most`.

    The first is always kept, since its start becomes the model's own.
    """
    stretches = []
    for record in records:
        edges = np.linspace(0, len(record), -(-len(record) // length) + 1).round().astype(int)
        for begin, end in zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True):
            if not np.isnan(record.outputs[begin:end]).all():
                stretches.append(Stretch(record, begin, end))
    total = sum(end - begin for _, begin, end in stretches)
    count = min(max(round(len(stretches) * most / total), 1), len(stretches))
    return [stretches[index * len(stretches) // count] for index in range(count)]


def _coarsened(drive: np.ndarray, stride: int) -> np.ndarray:
    """Replace the input over each long step by its closest parabola, which aliases nothing."""
    count = (len(drive) - 1) // stride
    fine = drive[: count * stride].reshape(count, 3 * stride, drive.shape[2])
    return np.concatenate([_projection(stride) @ fine, drive[count * stride][None, [0, 0, 0]]])


@cache
def _projection(stride: int) -> np.ndarray:
    """Return the map from short steps' stage inputs to a long step's, by Simpson's rule."""
    stages, simpson = np.array([0, 0.5, 1]), np.tile([1, 4, 1], stride)
    powers = np.vander((np.arange(stride)[:, None] + stages).ravel() / stride, 3)
    weighted = powers.T * simpson
    return np.vander(stages, 3) @ np.linalg.solve(weighted @ powers, weighted)
