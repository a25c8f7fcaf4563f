"""The figures that go into the evidence on a fitted model."""

import numpy as np
from jaxtyping import Bool, Float

from lfno.identify.evidence import correlation_length
from lfno.identify.rigs.noise import Noise
from lfno.identify.rigs.residuals import Problem, Simulation

# Among many samples none counts for more than this error, so that one cannot hide the rest.
_MANY, _WORST = 10, 2.0
_GUESSES_A_UNIT = 4  # About how many guesses of its element a unit was the best of.

Misfit = Float[np.ndarray, "window time output"]
"""NaN where nothing was measured."""


def mean_error(misfit: Misfit, importance: Float[np.ndarray, " window"]) -> float:
    """Return the mean, over windows and outputs, of the RMS error."""
    counts = (~np.isnan(misfit)).sum(1)
    errors = importance[:, None] * np.sqrt(np.nansum(misfit**2, 1) / np.maximum(counts, 1))
    if len(errors) >= _MANY:
        errors = np.minimum(errors, _WORST)
    return float(np.mean((errors * counts).sum(0) / np.maximum(counts.sum(0), 1)))


def whitened(misfit: Misfit, noise: Noise) -> Misfit:
    """Return what is new in each error, less the first few, which have no history."""
    residuals = np.nan_to_num(misfit) / noise.scales
    seen: Bool[np.ndarray, "window time output"] = np.ascontiguousarray(~np.isnan(misfit))
    for values, measured in zip(residuals, seen, strict=True):
        noise.whiten(values[..., None], measured)
    skipped = min(noise.order, seen.sum(1).max() // 2)
    return np.where(seen & (seen.cumsum(1) > skipped), residuals, np.nan)


def training_error(simulation: Simulation) -> float:
    """Return the loss, or for many samples that start alike the median sample's error.

    One or two of those may pass near a separatrix, and would decide a mean.
    """
    problem = simulation.problem
    if problem.starts is not None or problem.noise.order or len(problem.windows) < _MANY:
        return simulation.loss
    return float(np.median(problem.windows.importance * simulation.errors.mean(1)))


def observations(simulation: Simulation) -> float:
    """Return how many independent values a residual holds."""
    problem = simulation.problem
    by_output = np.moveaxis(simulation.residuals, 2, 0) * problem.windows.importance[:, None]
    lengths = np.array([correlation_length(series) for series in by_output])
    in_time = float((problem.counted.sum((0, 1)) / lengths).sum())
    # Outputs that share their residual, as those of one undermodelled mode do, say it once.
    rows = by_output.reshape(len(by_output), -1)
    norms = np.linalg.norm(rows, axis=1, keepdims=True)
    directions = rows / np.where(norms > 0, norms, 1)
    overlap = float(((directions @ directions.T) ** 2).sum())
    return max(in_time * len(rows) / max(overlap, len(rows)), 1.0)


def delay_count(problem: Problem) -> int:
    """Return how many dead times a model has."""
    return sum(tap.delay > 0 for tap in problem.model.sampling.taps)


def further_freedom(problem: Problem) -> float:
    """Return the freedom that a model has had beyond its shared weights.

    A part that was the best of many guesses gains from noise as 2 log(guesses) weights would.
    """
    model = problem.model
    choices = [block.choices(problem.windows.duration) for block in model.blocks]
    choices += [_GUESSES_A_UNIT] * len(model.units)
    starts = 0 if problem.starts is None else int(problem.free_starts.sum())
    return 2 * float(np.log(choices).sum()) + delay_count(problem) + starts
