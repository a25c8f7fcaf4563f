"""How coarsely data can be sampled without losing what it shows."""

from collections.abc import Sequence

import numpy as np
import scipy.signal

from lfno.identify.rigs.modes import Series
from lfno.identify.rigs.windows import Stretch

_POINTS_A_CYCLE = 5  # At the top of the band. The integrator is then good to a thousandth.
_BEYOND_THE_BAND = 1e-3  # The share of a signal's power that may lie above it.
# A measured output also holds harmonics and disturbances, which a first model has no use for.
_BEYOND_IN_A_RECORD = 0.1
_FEWEST_TIMES, _FEWEST_IN_ALL = 128, 4096  # Left in one record, and in all of them.
_SEGMENT = 2048


def stride_for_the_band(stretches: Sequence[Stretch], *, continuous: bool) -> int:
    """Return the largest power of two that still resolves every input and output."""
    lengths = [len(record.between(begin, end).trimmed()) for record, begin, end in stretches]
    segment = min(_SEGMENT, max(lengths))
    power: np.ndarray = np.zeros(())
    long = [x for x, length in zip(stretches, lengths, strict=True) if length >= segment]
    for inputs, outputs in series_of(long[:16], 1):
        power = power + scipy.signal.welch(np.hstack([inputs, outputs]), nperseg=segment, axis=0)[1]
    # White noise on an output is no reason to sample it finely.
    outputs = stretches[0].record.outputs.shape[1]
    power[:, -outputs:] -= np.median(power[len(power) // 2 :, -outputs:], axis=0) * 1.1
    above = np.cumsum(power[::-1], axis=0)[::-1]
    allowed = np.full(above.shape[1], _BEYOND_THE_BAND)
    if continuous and len(allowed) > outputs:
        allowed[-outputs:] = _BEYOND_IN_A_RECORD
    top = int((above > allowed * np.abs(above[0])).sum(0).max()) / segment
    most = min(max(lengths) // _FEWEST_TIMES, sum(lengths) // _FEWEST_IN_ALL)
    stride = 1
    while 2 * stride <= most and 2 * stride * top * _POINTS_A_CYCLE <= 1:
        stride *= 2
    return stride


def series_of(stretches: Sequence[Stretch], stride: int) -> list[Series]:
    """Return stretches with their gaps bridged, filtered alike and decimated."""
    series = []
    for record, begin, end in stretches:
        part = record.between(begin, end).trimmed()
        both = [part.inputs, part.bridged()]
        if stride > 1:
            margin = min(10, len(part) // stride // 16)  # Where the filter runs off the ends.
            both = [_decimated(values, stride, margin) for values in both]
        series.append(Series(*both))
    return series


def _decimated(values: np.ndarray, stride: int, margin: int) -> np.ndarray:
    if not values.size:
        return values[::stride][margin : -margin or None]
    coarse = scipy.signal.resample_poly(values, 1, stride, axis=0, padtype="line")
    return coarse[margin : -margin or None]
