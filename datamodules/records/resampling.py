"""Moving series to other times, with no overshoot, no aliasing and nothing beyond their ends."""

import numpy as np

_BLOCK = 2**18  # Times that are interpolated at once.
_ON_A_SAMPLE = 1e-6  # Of a step.
_FEWEST_FOR_A_RATE = 8  # Values from which a series has a rate of its own.
# The low-pass filter's half-length in new steps, and a window that leaves ripples of 1e-4.
_FILTER_STEPS, _WINDOW = 16, ("kaiser", 8.0)


def interpolate(
    values: np.ndarray,
    known: np.ndarray,
    wanted: np.ndarray,
    longest: float,
    *,
    own_rate: bool = False,
) -> np.ndarray:
    """Return (series, time) at the `wanted` times, by monotone cubics (Fritsch and Carlson).

    A time gives NaN unless it lies between values that are at most `longest` apart, or on one.
    With `own_rate`, a series that was sampled more slowly than that is also joined up.
    """
    missing = np.isnan(values)
    if (missing != missing[:1]).any():
        return np.concatenate(
            [interpolate(row[None], known, wanted, longest, own_rate=own_rate) for row in values]
        )
    known, values = known[~missing[0]], values[:, ~missing[0]]
    if own_rate and len(known) >= _FEWEST_FOR_A_RATE:
        longest = max(longest, 1.5 * float(np.median(np.diff(known))))
    result = np.full((len(values), len(wanted)), np.nan, values.dtype)
    for start in range(0, len(wanted) if len(known) else 0, _BLOCK):
        times = wanted[start : start + _BLOCK]
        first, last = np.searchsorted(known, times[[0, -1]])
        near = slice(max(first - 2, 0), last + 2)  # A cubic depends on two values each side.
        result[:, start : start + _BLOCK] = _cubics(values[:, near], known[near], times, longest)
    return result


def _cubics(values: np.ndarray, known: np.ndarray, times: np.ndarray, longest: float) -> np.ndarray:
    from scipy.interpolate import PchipInterpolator

    after = np.searchsorted(known, times - _ON_A_SAMPLE).clip(max=len(known) - 1)
    on_a_sample = np.abs(known[after] - times) <= _ON_A_SAMPLE
    between = (after > 0) & (times < known[-1]) & (known[after] - known[after - 1] <= longest)
    result = np.where(on_a_sample, values[:, after], np.nan)
    if (between := between & ~on_a_sample).any():
        result[:, between] = PchipInterpolator(known, values, axis=1)(times[between])
    return result


def change_step(values: np.ndarray, ratio: float) -> np.ndarray:
    """Return even (series, time) at `ratio` times its step, filtered first if that is coarser."""
    length = values.shape[1]
    if ratio > 1:
        values = _low_pass(values, ratio)
    wanted = ratio * np.arange(steps_after(length, ratio))
    return interpolate(values, np.arange(length), wanted, longest=1)


def steps_after(length: int, ratio: float) -> int:
    """Count the steps that a series has after `change_step`."""
    return int((length - 1 + _ON_A_SAMPLE) / ratio) + 1


def _low_pass(values: np.ndarray, ratio: float) -> np.ndarray:
    """Filter each unbroken run with no delay, and keep the ringing within the run's own range."""
    import scipy.signal

    missing = np.isnan(values)
    if (missing != missing[:1]).any():
        return np.concatenate([_low_pass(row[None], ratio) for row in values])
    half = int(_FILTER_STEPS * ratio)
    taps = scipy.signal.firwin(2 * half + 1, 1 / ratio, window=_WINDOW)
    # A gap that is shorter than the new step is closed, or it would let aliases through.
    times = np.arange(values.shape[1])
    filtered = interpolate(values, times, times, ratio + 1) if missing.any() else values.copy()
    for start, stop in runs_of(~np.isnan(filtered[0])):
        run = filtered[:, start:stop]
        padded = np.pad(run, [(0, 0), (half, half)], "reflect", reflect_type="odd")
        smooth = scipy.signal.oaconvolve(padded, taps[None], "valid", axes=1)
        run[:] = smooth.clip(run.min(1, keepdims=True), run.max(1, keepdims=True))
    return filtered


def runs_of(flags: np.ndarray) -> list[tuple[int, int]]:
    """Return the start and stop of each run of true values."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))
