"""Burg's autoregression of residuals. It is always stable, which a filter that runs it needs."""

from typing import NamedTuple

import numpy as np
import scipy.signal
from jaxtyping import Float

_MOST_LAGS, _VALUES_A_LAG = 32, 20
_SMOOTHEST = 1e-8  # The least share of the variance that innovations have, beyond rounding.
_EXACT = 1e-24  # Stands for a variance of zero.


class Autoregression(NamedTuple):
    """The parts of `Disturbances` that describe the outputs' noise."""

    colour: Float[np.ndarray, "output lag"]
    innovations: Float[np.ndarray, "output output"]
    lingering: Float[np.ndarray, "output lag"]

    @classmethod
    def of(cls, residuals: Float[np.ndarray, "window time output"]) -> "Autoregression":
        """Fit each output, choosing its order by Hannan and Quinn's rule. NaN is a gap."""
        fits = [_burg(series) for series in np.moveaxis(residuals, 2, 0)]
        lags = max(1, *(len(colour) for colour, *_ in fits))
        colours, news, autocovariances = zip(*fits, strict=True)
        colour = np.array([np.pad(each, (0, lags - len(each))) for each in colours])
        lingering = list(map(_continued, autocovariances, colours, [lags] * len(fits)))
        news = np.array([each.ravel() for each in news])
        # Each is scaled by its own count, so that gaps cannot make the matrix indefinite.
        counts = np.isfinite(news).sum(1, keepdims=True).clip(min=1)
        news = np.nan_to_num(news) / np.sqrt(counts)
        return cls(colour, news @ news.T + _EXACT * np.eye(len(fits)), np.array(lingering))

    def reversed_filter(
        self, values: Float[np.ndarray, "time output column"]
    ) -> Float[np.ndarray, "time output column"]:
        """Turn weights on the noise into weights on independent innovations of variance 1."""
        filtered = [
            scipy.signal.lfilter([1], [1, *-colour], values[::-1, output], axis=0)[::-1]
            for output, colour in enumerate(self.colour)
        ]
        variances, axes = np.linalg.eigh(self.innovations)
        return (axes * np.sqrt(variances.clip(min=0))).T @ np.stack(filtered, axis=1)


def _burg(series: Float[np.ndarray, "window time"]) -> tuple[np.ndarray, np.ndarray, list[float]]:
    """Return the coefficients, the innovations, and the autocovariance up to the order."""
    count = int(np.isfinite(series).sum())
    left = variance = float(np.nansum(series**2)) / max(count, 1) + _EXACT
    forward, backward, colour, autocovariance = series, series, np.zeros(0), [variance]
    best, gain, most_gain = (colour, series, [variance]), 0.0, 0.0
    for order in range(1, _MOST_LAGS + 1):
        backward = np.pad(backward[:, :-1], ((0, 0), (1, 0)), constant_values=np.nan)
        both = np.isfinite(forward + backward)
        if (pairs := both.sum()) < _VALUES_A_LAG * order:
            break
        ahead, behind = forward[both], backward[both]
        reflection = 2 * (ahead @ behind) / (ahead @ ahead + behind @ behind + _EXACT)
        if left * (1 - reflection**2) < _SMOOTHEST * variance:
            break
        autocovariance.append(colour @ autocovariance[:0:-1] + reflection * left)
        colour = np.append(colour - reflection * colour[::-1], reflection)
        forward, backward = forward - reflection * backward, backward - reflection * forward
        left *= 1 - reflection**2
        gain += -pairs * np.log1p(-(reflection**2)) - 2 * np.log(np.log(count))
        if gain > most_gain:
            best, most_gain = (colour, forward, list(autocovariance)), gain
    return best


def _continued(autocovariance: list[float], colour: np.ndarray, lags: int) -> list[float]:
    """Return so many lags of an autoregression's autocovariance, by Yule and Walker's equations."""
    known = list(autocovariance)
    while len(known) < lags:
        known.append(colour @ known[: -1 - len(colour) : -1])
    return known[:lags]
