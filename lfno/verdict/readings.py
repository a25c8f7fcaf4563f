"""Faults of the sensors: wild readings, and clipping."""

from collections.abc import Iterator

import numpy as np

from lfno.data import DataSpec, Trajectories
from lfno.verdict.finding import Finding, percent

_BULK = 1, 50, 99  # Percentiles. The outer two span the bulk of a channel's values.
_FAR = 3.0  # A wild reading is this many such spans from the median,
# and this many times as far as any other. An input may well be an impulse, so it needs far more.
_GAP = {"response": 2.0, "forcing": 1e6}
_MOST_VALUES = 2**20  # Of one channel, that the percentiles are taken from.
_CLIPPED_SHARE = 0.005  # A clipped sensor reads its limit at least this often,
_PILE_UP, _NEARBY_LEVELS = 5, 8  # and this many times as often as any of the next few levels.
_FEWEST_ARRIVALS = 3
_ABRUPT = 0.1  # It gets there by a step of this share of the usual one; a settling signal creeps.


def faults(spec: DataSpec, data: dict[str, Trajectories]) -> Iterator[Finding]:
    """Yield each channel's faults, from the first split that shows them."""
    for name, value in spec.wild.items():
        action = "Such readings count as missing. Check the sensor."
        yield Finding(
            f"`{name}` reads {value:.6g}, far beyond its other values. {action}",
            without_readings=f"`{name}` has a wild reading. {action}",
        )
    for role in ("forcing", "response"):
        for channel, name in enumerate(spec.names.get(role, ())):
            splits = {
                split: trajectories.tensors()[role][:, channel].numpy()
                for split, trajectories in data.items()
            }
            wild = (_wild(name, split, values, _GAP[role]) for split, values in splits.items())
            yield from list(filter(None, wild))[:1]
            # An input may rest on a level by design, and a field on its boundary value.
            if role == "response" and len(spec.shape) == 1:
                yield from _clipping(name, splits["training"])


def _wild(name: str, split: str, values: np.ndarray, gap: float) -> Finding | None:
    values = values[~np.isnan(values)].astype(np.float64)
    if not len(values):
        return None
    low, median, high = np.percentile(values[:: len(values) // _MOST_VALUES + 1], _BULK)
    distances = np.abs(values - median)
    far = distances > _FAR * (high - low)
    if low == high or not far.any() or distances[far].min() < gap * distances[~far].max():
        return None
    advice = "If that is a fault of the sensor, blank such readings and fit again."
    return Finding(
        f"`{name}` reads {values[distances.argmax()]:.6g} in the {split} data, where nearly all "
        f"its values lie between {low:.6g} and {high:.6g}. {advice}",
        without_readings=f"`{name}` has a wild reading in the {split} data. {advice}",
    )


def _clipping(name: str, series: np.ndarray) -> Iterator[Finding]:
    """Look at both ends of the range of (sample, time)."""
    levels, counts = np.unique(series[~np.isnan(series)], return_counts=True)
    if len(levels) <= 2 * _NEARBY_LEVELS:
        return
    steps = np.abs(np.diff(series))
    for end, limit, ranked in ("highest", levels[-1], counts[::-1]), ("lowest", levels[0], counts):
        share = ranked[0] / counts.sum()
        if share < _CLIPPED_SHARE or ranked[0] < _PILE_UP * ranked[1 : _NEARBY_LEVELS + 1].max():
            continue
        arrivals = steps[(series[:, 1:] == limit) & (steps > 0)]
        if len(arrivals) >= _FEWEST_ARRIVALS and np.median(arrivals) > _ABRUPT * np.nanmean(steps):
            rest = (
                f"for {percent(share)} of the training data. If its sensor clips there, the model "
                "has learned the clipping: blank those readings and fit again."
            )
            yield Finding(
                f"`{name}` sticks at its {end} value, {limit:.6g}, {rest}",
                "rough",
                without_readings=f"`{name}` sticks at its {end} value {rest}",
            )
