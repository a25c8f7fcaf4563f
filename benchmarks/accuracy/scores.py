"""Errors of a free-running simulation, computed without the code that they judge."""

from collections.abc import Sequence

import numpy as np

from accuracy.case import Array, Case, Record


def _by_channel(signals: Sequence[Array]) -> Array:
    """Return all the values of each channel in one row."""
    return np.hstack([signal.reshape(len(signal), -1) for signal in signals])


def _rms(rows: Array) -> Array:
    return np.sqrt(np.nanmean(rows**2, axis=1))


def score(case: Case, records: Sequence[Record], predictions: Sequence[Array]) -> dict[str, float]:
    """Return three errors, each a mean over the outputs.

    `error` is the RMS error over the output's deviation, against the clean truth if there is one.
    `measured_error` is the same against the measurements. `rmse` is in the case's unit and, as
    the steering mirror's authors define it, a mean over the records.
    """

    def compare(targets: Sequence[Array]) -> tuple[float, float]:
        wanted = [x[:, record.scored] for x, record in zip(targets, records, strict=True)]
        given = [x[:, record.scored] for x, record in zip(predictions, records, strict=True)]
        misses = [_by_channel([a - b]) for a, b in zip(given, wanted, strict=True)]
        if case.free_offset:
            misses = [miss - np.nanmean(miss, axis=1, keepdims=True) for miss in misses]
        relative = _rms(np.hstack(misses)) / np.nanstd(_by_channel(wanted), axis=1)
        return float(relative.mean()), float(np.mean([_rms(miss) for miss in misses]))

    error, rmse = compare([record.truth for record in records])
    measured_error, _ = compare([record.response for record in records])
    return {"error": error, "measured_error": measured_error, "rmse": rmse * case.unit[1]}


def mode_errors(poles: Array, hertz: Sequence[float], damping: float) -> dict[str, float]:
    """Return the worst relative errors of the poles that lie nearest to a plant's true modes."""
    omegas = 2 * np.pi * np.array(hertz)
    true_poles = omegas * (-damping + 1j * np.sqrt(1 - damping**2))
    nearest = poles[abs(poles - true_poles[:, None]).argmin(1)]
    return {
        "frequency_error": float(abs(abs(nearest) / omegas - 1).max()),
        "damping_error": float(abs(-np.cos(np.angle(nearest)) / damping - 1).max()),
    }


def predict_mean(case: Case, records: Sequence[Record]) -> list[Array]:
    """Return each output's training mean: what stands in for a fit or a prediction that fails."""
    mean = np.nanmean(_by_channel([record.response for record in case.train]), axis=1)
    return [(np.zeros_like(record.response).T + mean).T for record in records]
