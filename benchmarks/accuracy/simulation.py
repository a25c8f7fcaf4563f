"""What the simulated cases share. None of it comes from the code that they test."""

from collections.abc import Callable

import numpy as np
import scipy.signal

from accuracy.case import Array


def runge_kutta(
    rate: Callable[[Array, float], Array],
    state: Array,
    step: float,
    drive: Array | tuple[float, float, float] = (0.0, 0.0, 0.0),
) -> Array:
    """Take one classical fourth-order step. `drive` is the input at its start, middle and end."""
    start, middle, end = drive
    k1 = rate(state, start)
    k2 = rate(state + step / 2 * k1, middle)
    k3 = rate(state + step / 2 * k2, middle)
    k4 = rate(state + step * k3, end)
    return state + step / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def deviation(signal: Array) -> Array:
    """Return each channel's standard deviation in time, ready to broadcast."""
    return signal.std(-1, keepdims=True)


def band_limited(rng: np.random.Generator, shape: tuple[int, ...], band: float) -> Array:
    """Return noise of unit deviation, up to a share `band` of the Nyquist frequency."""
    low_pass = scipy.signal.butter(4, band, output="sos")
    noise = scipy.signal.sosfilt(low_pass, rng.normal(size=shape))
    return noise / deviation(noise)


def coloured(rng: np.random.Generator, shape: tuple[int, ...], pole: float) -> Array:
    """Return first-order autoregressive noise of unit deviation. A pole of 0 makes it white."""
    noise = scipy.signal.lfilter([1], [1, -pole], rng.normal(size=shape))
    return noise / deviation(noise)


def delayed(signal: Array, steps: int) -> Array:
    """Return a series that starts so many steps later, from rest."""
    return np.pad(signal, (steps, 0))[: len(signal)]
