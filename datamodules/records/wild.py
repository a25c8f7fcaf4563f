"""Readings that no system gave, such as the 9.9e37 that an instrument writes for an overload."""

from collections.abc import Sequence

import numpy as np

from datamodules.records.views import View

_SOUND = 0.99  # At least this share of a channel's readings is taken to be true.
_MOST_VALUES = 2**16  # Of one channel, that the median and that share are found in.
# A wild reading is so many times as far from the median as any true one.
_GAP = 30.0
_GAP_OF_IMPULSES = 1e25  # For inputs, fields, and the answers to impulses, whose peaks may be true.


def without_wild_readings(
    view: View, *, inputs: Sequence[View] | None = None
) -> tuple[View, float | None]:
    """Return a view with its wild readings missing, and the wildest of them if there is any.

    An output comes with the `inputs` that it answers.
    """
    values = view.read()
    wild = _outliers(values, _GAP_OF_IMPULSES if inputs is None or values.ndim > 3 else _GAP)
    if wild is not None and any(_has_impulses(each.read()) for each in inputs or ()):
        wild = _outliers(values, _GAP_OF_IMPULSES)
    if wild is None:
        return view, None
    return view.holding(np.where(wild, np.nan, values)), float(max(values[wild], key=abs))


def _outliers(values: np.ndarray, gap: float) -> np.ndarray | None:
    """Mark each channel's values past the first wide gap in their distances from the median."""
    found = None
    for channel, own in enumerate(values.swapaxes(0, 1)):
        median, usual = _median_and_usual_distance(own)
        extremes = np.array([x.reduce(own, axis=None) for x in (np.fmin, np.fmax)], float)
        if not 0 < usual < np.abs(extremes - median).max() / gap:
            continue
        distances = np.abs(np.where(np.isinf(own), np.nan, own) - median)
        ranked = np.append(usual, np.sort(distances[distances > usual]))
        if len(jumps := np.flatnonzero(ranked[1:] / gap > ranked[:-1])):
            found = np.zeros(values.shape, bool) if found is None else found
            found[:, channel] = distances > ranked[jumps[0]]
    return found


def _has_impulses(values: np.ndarray) -> bool:
    for own in values.swapaxes(0, 1):
        median, usual = _median_and_usual_distance(own)
        if (np.abs(own - median) > _GAP * usual).any():
            return True
    return False


def _median_and_usual_distance(values: np.ndarray) -> tuple[float, float]:
    some = values.flat[:: values.size // _MOST_VALUES + 1].astype(float)
    if not len(some := some[np.isfinite(some)]):
        return 0.0, 0.0
    median = float(np.median(some))
    return median, float(np.quantile(np.abs(some - median), _SOUND, method="lower"))
