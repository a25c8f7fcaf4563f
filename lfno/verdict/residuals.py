"""Whether what a model leaves is only noise.

These are the whiteness and cross-correlation tests of Ljung's "System Identification: Theory for
the User", with the powers of the input that Billings and Voon add for nonlinear models. A long
record makes any flaw significant, so a flaw counts only if it also accounts for a sizeable error.
"""

import math
from collections.abc import Iterator

import numpy as np
import scipy.fft

from lfno.data import DataSpec, Trajectories
from lfno.verdict.finding import SMALL, Finding, percent
from lfno.verdict.output import Output

_OWN_LAGS, _INPUT_LAGS = 20, 200
_POWERS = 1, 2, 3
_CHANCE = 4.5  # Standard errors. Noise passes this at one of a thousand lags in one fit of 150.
_HIDDEN = 0.08  # The largest systematic error that noise may be hiding in a good model.
_MOST_VALUES = 2**18  # Of one output, that are examined.


def named_inputs(spec: DataSpec, test: Trajectories) -> dict[str, np.ndarray]:
    """Return each channel of the forcing, as an array that broadcasts against a residual."""
    if test.forcing is None:
        return {}
    forcing = test.forcing.numpy()
    forcing = forcing.reshape(forcing.shape + (1,) * (test.response.ndim - forcing.ndim))
    return dict(zip(spec.names["forcing"], np.moveaxis(forcing, 1, 0), strict=True))


def examine(output: Output, inputs: dict[str, np.ndarray]) -> Iterator[Finding]:
    """Yield what stands against taking an output's error for white noise."""
    if output.error <= SMALL:
        return
    worst = np.argsort(-np.square(output.residual).reshape(len(output.residual), -1).sum(1))
    worst = worst[: max(1, _MOST_VALUES // output.residual[0].size)]
    residual, counted = output.residual[worst], output.counted[worst]
    inputs = {name: np.broadcast_to(x[worst], residual.shape) for name, x in inputs.items()}
    opening = f"`{output.name}` is {percent(output.error)} off"

    correlation = _own_correlation(residual)
    beyond_chance = max(correlation - _CHANCE / math.sqrt(counted.sum()), 0)
    with_inputs = {
        name: max(_correlation(residual, _centred(x, counted) ** n, counted) for n in _POWERS)
        for name, x in inputs.items()
    }
    followed = max(with_inputs, key=with_inputs.__getitem__, default=None)
    if followed is not None and output.error * with_inputs[followed] > SMALL:
        yield Finding(
            f"{opening}, and the residual follows the input `{followed}` (correlation "
            f"{with_inputs[followed]:.2f}), so the model misses part of the response. Try a larger "
            "model or a longer fit.",
            "rough",
        )
    elif output.error * math.sqrt(beyond_chance) > SMALL:
        yield Finding(
            f"{opening}, and the residual is not white noise (autocorrelation {correlation:.2f}). "
            "Look for an input that was not measured, or a drift; else try a larger model or a "
            "longer fit.",
            "rough",
        )
    elif output.error * math.sqrt(correlation) > _HIDDEN:
        yield Finding(
            f"{opening}. That may be noise, but {counted.sum():,} test values are too few to rule "
            f"out a model error of {percent(output.error * math.sqrt(correlation))}. Test on more "
            "data.",
            "rough",
        )
    elif output.error > _HIDDEN and _grows_with(residual, inputs, counted):
        yield Finding(
            f"{opening}, and the residual grows with the input, as a missed nonlinearity would. "
            "Try a larger model.",
            "rough",
        )


def _own_correlation(residual: np.ndarray) -> float:
    """Return the largest autocorrelation along any axis: about the share that is not white.

    The mean is left in, since an offset is an error too. With no neighbours, nothing is white.
    """
    total, found = np.square(residual).sum(), []
    for axis in range(1, residual.ndim):
        series = np.moveaxis(residual, axis, -1)
        lags = range(1, min(_OWN_LAGS + 1, series.shape[-1]))
        found += [abs(np.sum(series[..., lag:] * series[..., :-lag])) / total for lag in lags]
    return float(max(found, default=1.0))


def _correlation(residual: np.ndarray, signal: np.ndarray, counted: np.ndarray) -> float:
    """Return the largest correlation with the signal's present or past, or 0 if chance gives it."""
    length = residual.shape[1]
    size, others = scipy.fft.next_fast_len(2 * length), (0, *range(2, residual.ndim))
    first, second = (scipy.fft.rfft(_centred(x, counted), size, 1) for x in (residual, signal))

    def by_lag(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return scipy.fft.irfft((a * b.conj()).sum(others), size) / counted.sum()

    largest = np.abs(by_lag(first, second)[: min(_INPUT_LAGS, length)]).max()
    # Bartlett's formula: smooth signals have few independent values, and correlate more by chance.
    variance = np.sum(by_lag(first, first) * by_lag(second, second)) / counted.sum()
    return float(largest) if largest > _CHANCE * math.sqrt(max(variance, 0)) else 0.0


def _grows_with(residual: np.ndarray, inputs: dict[str, np.ndarray], counted: np.ndarray) -> bool:
    return any(
        _correlation(residual**2, _centred(x, counted) ** 2, counted) for x in inputs.values()
    )


def _centred(values: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Scale the counted values to mean 0 and variance 1, and zero the rest."""
    kept = values[counted].astype(np.float64)
    return np.where(counted, values - kept.mean(), 0) / (kept.std() or 1)
