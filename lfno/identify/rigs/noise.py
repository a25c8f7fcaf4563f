"""The noise model: for each output a scale, and an autoregression that whitens its residual.

Whitening discounts drift, offsets between records and coloured noise. It also removes the bias
that a closed loop gives, since the input cannot depend on what is new in the noise.
"""

from dataclasses import dataclass

import numpy as np
import scipy.fft
import scipy.linalg
from jaxtyping import Float

from lfno.core.dispatch import kernel

_MOST_LAGS = 32  # A mean over so many earlier values follows a drift at a cost of 3% in variance.
_VALUES_A_LAG = 40


@dataclass(frozen=True, eq=False)
class Noise:
    """residual[t] = Σ coefficients[k] residual[t - 1 - k] + scale · innovation[t]"""

    coefficients: Float[np.ndarray, "output lag"]
    scales: Float[np.ndarray, " output"]

    @classmethod
    def white(cls, outputs: int) -> "Noise":
        """Return the model under which the loss is the free-running error itself."""
        return cls(np.zeros((outputs, 0)), np.ones(outputs))

    @classmethod
    def of(cls, misfit: Float[np.ndarray, "window time output"]) -> "Noise":
        """Fit residuals, in which NaN is not measured, choosing the orders by Schwarz's rule."""
        seen = (~np.isnan(misfit)).sum(1).max(1)
        most = int(min(_MOST_LAGS, seen.sum() // _VALUES_A_LAG, np.median(seen) // 8))
        fits = [_autoregression(series, most) for series in np.moveaxis(misfit, 2, 0)]
        order = max(len(coefficients) for coefficients, _ in fits)
        padded = [np.pad(coefficients, (0, order - len(coefficients))) for coefficients, _ in fits]
        scales = np.array([scale for _, scale in fits])
        # An output that is fitted to rounding must not take all of the weight.
        scales = np.maximum(scales, 1e-3 * scales.max() + np.finfo(float).tiny)
        return cls(np.array(padded), scales / scales.mean())

    @property
    def order(self) -> int:
        """How many times at a window's start have too little history to count."""
        return self.coefficients.shape[1]

    def whiten(self, values: Float[np.ndarray, "time output column"], seen: np.ndarray) -> None:
        """Replace residuals, or their derivatives, by what is new in each."""
        if self.order:
            _whiten(values, seen, self.coefficients)


def autocovariances(
    misfit: Float[np.ndarray, "window time output"],
) -> Float[np.ndarray, "output lag"]:
    """Return residuals' mean products at the first lags. NaN is not measured."""
    size = scipy.fft.next_fast_len(misfit.shape[1] + _MOST_LAGS + 1, real=True)
    power = (np.abs(scipy.fft.rfft(np.nan_to_num(misfit), size, axis=1)) ** 2).sum(0)
    counts = (~np.isnan(misfit)).sum((0, 1)).clip(min=1)
    lags = int(np.clip(counts.min() // _VALUES_A_LAG, 1, _MOST_LAGS))
    return (scipy.fft.irfft(power, size, axis=0)[: lags + 1] / counts).T


def surprise(covariances: Float[np.ndarray, "output lag"], counts: np.ndarray) -> float:
    """Return the negative log likelihood of so many residuals, under their own autoregression."""
    total = 0.0
    for lags, count in zip(covariances, counts, strict=True):
        matrix = scipy.linalg.toeplitz(lags) + (1e-9 * lags[0] + 1e-100) * np.eye(len(lags))
        total += count * np.log(np.linalg.cholesky(matrix)[-1, -1])
    return float(total)


def _autoregression(series: np.ndarray, most: int) -> tuple[np.ndarray, float]:
    """Return the coefficients and the innovations' deviation for (window, time) series."""
    rows = np.lib.stride_tricks.sliding_window_view(series, most + 1, axis=1).reshape(-1, most + 1)
    rows = rows[~np.isnan(rows).any(1), ::-1]
    if len(rows) < _VALUES_A_LAG * most / 2:  # Gaps leave few whole runs.
        return _autoregression(series, most // 2)
    if not rows.any():
        return np.zeros(0), 0.0
    gram = rows.T @ rows
    gram += 1e-10 * gram[0, 0] * np.eye(most + 1)
    present_last = np.roll(gram, (-1, -1), (0, 1))
    factor = np.linalg.cholesky(present_last)
    left = np.cumsum(factor[-1, ::-1] ** 2)[::-1]  # What each order leaves unexplained.
    order = int(np.argmin(len(rows) * np.log(left) + np.arange(most + 1) * np.log(len(rows))))
    coefficients = np.linalg.solve(factor[:order, :order].T, factor[-1, :order])
    return coefficients, float(np.sqrt(left[order] / len(rows)))


@kernel()
def _whiten(values: np.ndarray, seen: np.ndarray, coefficients: np.ndarray) -> None:
    times, outputs, columns = values.shape
    for t in range(times):  # What was not measured is taken to be as predicted.
        for o in range(outputs):
            if not seen[t, o]:
                values[t, o] = 0.0
                for lag in range(min(coefficients.shape[1], t)):
                    for c in range(columns):
                        values[t, o, c] += coefficients[o, lag] * values[t - 1 - lag, o, c]
    for t in range(times - 1, 0, -1):
        for o in range(outputs):
            present = values[t, o]
            for lag in range(min(coefficients.shape[1], t)):
                weight, past = coefficients[o, lag], values[t - 1 - lag, o]
                for c in range(columns):
                    present[c] -= weight * past[c]
