"""Cutting long records: splits in time, and windows that each start with a warm-up."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import scipy.signal

from datamodules.files.segments import Segment, Segments
from lfno.errors import InputError

LONGEST = 2**18  # Steps that one validation or test sample runs freely for, at most.
_SHORTEST_PART, _EXAMINED, _ORDER = 8, 2**16, 24
_FORGOTTEN = 1e-8  # The share of the impulse response's energy that a warm-up may leave.


def memory(segment: Segment) -> int:
    """Return the steps in which a linear autoregressive fit forgets its state."""
    stop = min(
        segment.stop, segment.start + min(_EXAMINED, 2**24 // segment.recording.values_per_step)
    )
    data = Segments([segment._replace(stop=stop, lead=0)])[:1]
    if data.forcing is None:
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


def split_in_time(
    segment: Segment, shares: Sequence[float], context: int | None
) -> list[list[Segment]]:
    """Return the start of a record, and after it a part for each share.

    A part's run begins `context` steps early, or with None at the record's start. Only its own
    steps count, so no response is both fitted and scored.
    """
    sizes = [max(_SHORTEST_PART, round(share * segment.length)) for share in shares]
    edges = (segment.stop - np.cumsum([0, *sizes[::-1]])[::-1]).tolist()
    if edges[0] - segment.start < 2 * _SHORTEST_PART:
        raise InputError(
            f"A record of {segment.length} steps is too few to split into training, validation and "
            "test parts."
        )
    parts = [[segment._replace(stop=edges[0])]]
    for first, stop in pairwise(edges):
        start = segment.start if context is None else max(segment.start, first - context)
        parts.append([segment._replace(start=start, stop=stop, lead=first - start)])
    return parts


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


def _liveliest(values: np.ndarray) -> np.ndarray:
    """Return up to four series from (channel, time, *space), centred and of unit size."""
    series = np.moveaxis(values, 1, -1).reshape(-1, values.shape[1])
    series = series[np.argsort(-series.std(1))[:4]]
    return (series - series.mean(1, keepdims=True)) / (series.std(1, keepdims=True) + 1e-300)
