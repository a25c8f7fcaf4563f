"""Cutting long records: splits in time, and windows that each start with a warm-up."""

import math
from bisect import bisect
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

import numpy as np
import scipy.signal

from datamodules.records import resampling
from datamodules.records.segments import Segment, Segments
from lfno.errors import InputError

LONGEST = 2**18  # Steps that one validation or test sample runs freely for, at most.
_SHORTEST_PART, _FEWEST_FRAMES = 8, 2  # In a held-out part of a series, and of a field.
_EXAMINED, _ORDER = 2**16, 24  # The steps and the order of the fit that estimates a memory.
_FORGOTTEN = 1e-8  # The share of the impulse response's energy that a warm-up may leave.


def memory(segment: Segment) -> int:
    """Return the steps in which a linear autoregressive fit forgets its state."""
    stop = min(
        segment.stop, segment.start + min(_EXAMINED, 2**24 // segment.recording.values_per_step)
    )
    data = Segments([segment._replace(stop=stop, lead=0)])[:1].bridged()
    if data.forcing is None or data.response.shape[2] < 2:
        return 0
    inputs, outputs = (_liveliest(x[0].double().numpy()) for x in (data.forcing, data.response))
    length = outputs.shape[1]
    order = max(1, min(_ORDER, length // (20 * (len(inputs) + 1))))
    longest = 0
    for output in outputs:
        past = np.lib.stride_tricks.sliding_window_view(np.vstack([output, inputs]), order + 1, 1)
        regressors = np.hstack([past[0, :, :-1], *past[1:], np.ones((length - order, 1))])
        gram = regressors.T @ regressors
        gram += (1e-10 * np.trace(gram) / len(gram) + 1e-300) * np.eye(len(gram))
        fit = np.linalg.solve(gram, regressors.T @ past[0, :, -1])
        free = scipy.signal.lfilter([1], np.r_[1, -fit[:order][::-1]], np.arange(length) == 0)
        with np.errstate(all="ignore"):
            left = np.cumsum(free[::-1] ** 2)[::-1]
            longest = max(longest, int((~(left < _FORGOTTEN * left[0])).sum()))
    return longest


def split_in_time(pieces: Sequence[Segment], shares: Sequence[float]) -> list[list[Segment]]:
    """Return the start of a record, and after it a part for each share of its measured steps.

    The `pieces` are what the record's pauses leave of it, in order.
    """
    gaps = pieces[0].recording.measured is not None
    steps = [
        piece.start + np.flatnonzero(piece.measured().any(0)) if gaps else range(*piece[2:4])
        for piece in pieces
    ]
    total = sum(map(len, steps))
    shortest = _SHORTEST_PART
    if pieces[0].recording.space:  # Each frame of a field holds many values, so fewer will do.
        shortest = min(shortest, max(total // 4, _FEWEST_FRAMES))
    sizes = [max(shortest, round(share * total)) for share in shares]
    if total - sum(sizes) < 2 * shortest:
        raise InputError(
            f"A record of {total} measured steps is too few to split into training, validation "
            "and test parts."
        )
    parts: list[list[Segment]] = [[] for _ in range(1 + len(sizes))]
    edges = list(accumulate([total - sum(sizes), *sizes], initial=0))
    for piece, own in zip(pieces, steps, strict=True):
        for part, (first, stop) in zip(parts, pairwise(edges), strict=True):
            if len(kept := own[max(first, 0) : max(stop, 0)]):
                start = int(kept[0]) if first > 0 else piece.start
                part.append(piece._replace(start=start, stop=int(kept[-1]) + 1))
        edges = [edge - len(own) for edge in edges]
    return parts


def led_in(part: Segment, pieces: Sequence[Segment], steps: int | None) -> Segment:
    """Begin a part of one of the `pieces` some `steps` early, or with None at the piece's start.

    Only its own steps count, so no response is both fitted and scored.
    """
    first = pieces[bisect(pieces, part.start, key=lambda piece: piece.start) - 1].start
    start = first if steps is None else max(first, part.start - steps)
    return part._replace(start=start, lead=part.start - start)


def windows(segment: Segment, length: int, warm_up: int, overlap: int = 1) -> Iterator[Segment]:
    """Cover a record, so that each step past the first warm-up counts about `overlap` times."""
    length = min(length, segment.length)
    warm_up = min(warm_up, length // 2)
    count = math.ceil(overlap * (segment.length - length) / (length - warm_up)) + 1
    for start in np.linspace(segment.start, segment.stop - length, count).round().astype(int):
        yield segment._replace(start=int(start), stop=int(start) + length, lead=warm_up)


def runs(segment: Segment, warm_up: int) -> Iterator[Segment]:
    """Cut a record that is too long to score at once, so that each step still counts once."""
    longest = max(LONGEST // segment.recording.values_per_step * 2, 4 * warm_up, segment.lead + 1)
    start, lead = segment.start, segment.lead
    while start + lead < segment.stop:
        stop = min(start + longest, segment.stop)
        yield segment._replace(start=start, stop=stop, lead=lead)
        start, lead = stop - warm_up, warm_up


def from_measured_frames(segment: Segment, history: int) -> Segment:
    """Begin a segment at its first `history` frames in a row that have every output."""
    start = segment.start
    if segment.recording.measured is not None:
        runs = resampling.runs_of(np.all(segment.measured(), axis=0))
        start += next((first for first, stop in runs if stop - first >= history), segment.length)
    return segment._replace(start=start, lead=max(history, segment.start + segment.lead - start))


def rollouts(part: Segment, length: int, history: int, stride: int) -> Iterator[Segment]:
    """Cut a trajectory into shorter ones, `stride` apart, that each start from their own frames.

    The last ends with the part, and counts only the steps that are left.
    """
    length = min(length, part.length)
    for start in range(part.start, part.stop - length + stride, stride):
        early = max(0, start + length - part.stop)
        repeated = early if stride == length - history else 0
        window = part._replace(start=start - early, stop=start - early + length)
        yield from_measured_frames(window._replace(lead=history + repeated), history)


def _liveliest(values: np.ndarray) -> np.ndarray:
    """Return up to four series from (channel, time, *space), centred and of unit size."""
    series = np.moveaxis(values, 1, -1).reshape(-1, values.shape[1])
    series = series[np.argsort(-series.std(1))[:4]]
    return (series - series.mean(1, keepdims=True)) / (series.std(1, keepdims=True) + 1e-300)
