"""One `solve_ivp` call for a whole batch of samples."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.integrate import solve_ivp

from lfno.errors import DivergenceError

_BLOWN_UP = 1e12


def solve(
    rate: Callable[[float, np.ndarray], np.ndarray],
    start: np.ndarray,
    times: np.ndarray,
    *,
    tolerance: float = 1e-10,
    method: str = "DOP853",
    **options: Any,
) -> np.ndarray:
    """Integrate states shaped (..., sample), and return them as (..., sample, time).

    `solve_ivp` bounds an RMS over all unknowns, where one bad sample can hide. Dividing the
    `tolerance` by √samples makes it hold for each sample alone.
    """
    samples = start.shape[-1]
    latest = times[0], start

    def flat_rate(t: float, flat: np.ndarray) -> np.ndarray:
        nonlocal latest
        latest = t, flat.reshape(start.shape)
        return rate(*latest).ravel()

    def blown_up(t: float, flat: np.ndarray) -> float:
        return _BLOWN_UP - np.abs(flat).max()

    blown_up.terminal = True  # type: ignore[attr-defined]
    tolerance /= np.sqrt(samples)
    with np.errstate(all="ignore"):
        if not np.isfinite(first := rate(times[0], start)).all():
            raise _failure(times[0], first)
        solution = solve_ivp(
            flat_rate,
            (times[0], times[-1]),
            start.ravel(),
            method,
            times,
            events=blown_up,
            rtol=tolerance,
            atol=tolerance / 100,
            max_step=16 * (times[1] - times[0]),  # A quiet spell must not step over a pulse.
            **options,
        )
        if solution.status != 0:
            raise _failure(latest[0], rate(*latest))
    return solution.y.reshape(*start.shape, len(times))


def _failure(time: float, rates: np.ndarray) -> DivergenceError:
    """Blame the sample that changes fastest, or is no longer finite."""
    speeds = np.nan_to_num(np.abs(rates), nan=np.inf).reshape(-1, rates.shape[-1]).max(0)
    return DivergenceError(
        f"The simulation of sample {speeds.argmax()} blew up at time {time:.4g}."
    )
