"""How large a surrogate's errors are, from the errors that it made.

This is split conformal prediction with normalised scores (Lei et al., "Distribution-Free
Predictive Inference for Regression"): each error is divided by the size expected of it, and the
quantiles of those ratios give the interval. The errors of one record are correlated, so Student's
distribution allows for how few independent ones there were.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.ndimage
import scipy.optimize
import scipy.special
from jaxtyping import Float

from lfno.data import DataSpec

_NORMAL_SCORES = np.linspace(0, 4, 81)  # The quantiles are kept at the levels that these hold.
_FEWEST_BEYOND = 5  # Errors that must lie past a quantile, else it is extrapolated.
_PERIODS = 16  # Of the data's highest frequency, over which the response's power is averaged.
_BLOCKS = 16  # Runs of errors, whose scatter shows how many errors were independent.
_FEWEST_INDEPENDENT = 3.0
_MOST_ERRORS = 2**16  # Of one output. More are thinned.
_ORDINARY = 0.995  # Errors past this quantile may be spikes, and are cut back to it for the fit.
_ROUNDS = 8  # Of reweighted least squares.
_LEAST_SHARE = 1e-2  # Of the mean variance, which even a still response at its start is given.
_SIGNIFICANT = 0.01  # The chance of taking a pattern in the errors' size that is not there.
_WORSE = 0.05  # The chance of taking held-out errors as larger, when they are not.
_RUNAWAY = 1e6  # In deviations of the output.
_TINY = 1e-30


class Errors(NamedTuple):
    """Predictions, and their errors, on the unit scale."""

    prediction: Float[np.ndarray, "sample output time *space"]
    error: Float[np.ndarray, "sample output time *space"]
    """NaN where it does not count."""


@dataclass
class Calibration:
    """For each output, the variance of its error and the shape of that error's distribution."""

    weights: Float[np.ndarray, "output 3"]
    """The variance is their sum over 1, the response's recent power, and the time squared."""
    quantiles: Float[np.ndarray, "output score"]
    """Of the error's size over its deviation."""
    independent: Float[np.ndarray, " output"]
    """How many independent errors they are worth."""

    @classmethod
    def of(
        cls, spec: DataSpec, held_out: Sequence[Errors], fitted: Sequence[Errors] = ()
    ) -> "Calibration":
        """Measure the held-out errors, with those on `fitted` data unless they are smaller."""
        found = []
        for output in range(spec.channels("response")):
            unseen, seen = (_rows(spec, each, output) for each in (held_out, fitted))
            found.append(_calibrated(unseen, seen))
        return cls(*map(np.array, zip(*found, strict=True)))

    def half_widths(
        self,
        spec: DataSpec,
        prediction: Float[np.ndarray, "sample output time *space"],
        step: float,
        level: float,
        further_variance: np.ndarray | float = 0.0,
    ) -> Float[np.ndarray, "sample output time *space"]:
        """Return the size that a share of the errors keeps within."""
        widths = np.empty(prediction.shape)
        further = np.broadcast_to(further_variance, prediction.shape)
        for output, quantiles in enumerate(self.quantiles):
            score = scipy.special.stdtrit(self.independent[output], (1 + level) / 2)
            factor = np.interp(score, _NORMAL_SCORES, quantiles) * max(
                score / _NORMAL_SCORES[-1], 1
            )
            variance = _features(spec, prediction[:, output], step) @ self.weights[output]
            widths[:, output] = factor * np.sqrt(variance + further[:, output])
        return widths


def _features(spec: DataSpec, prediction: np.ndarray, step: float) -> np.ndarray:
    """Return what the variance may follow, for (sample, time, *space). Space has length 1."""
    samples, times, *space = prediction.shape
    power = np.square(_bounded(prediction)).reshape(samples, times, -1).mean(2)
    window = min(math.ceil(_PERIODS * 2 * math.pi / (spec.band * step)), times)
    power = scipy.ndimage.uniform_filter1d(power, window).clip(min=0)
    # A continuous record has no start that errors could grow from.
    elapsed = np.arange(times) * step / spec.extent[0] * (spec.warm_up is None)
    features = np.stack(np.broadcast_arrays(1.0, power, elapsed**2), axis=-1)
    return features.reshape(samples, times, *[1] * len(space), -1)


def _bounded(values: np.ndarray) -> np.ndarray:
    """Keep the squares of a run that blows up finite."""
    return np.nan_to_num(values, nan=_RUNAWAY).clip(-_RUNAWAY, _RUNAWAY)


def _rows(spec: DataSpec, errors: Sequence[Errors], output: int) -> Float[np.ndarray, "error 4"]:
    """Return one output's features and squared errors, in the order of their times."""
    parts, total = [np.zeros((0, 4))], sum(each.error[:, output].size for each in errors)
    random = np.random.default_rng(0)
    for prediction, error in errors:
        features = _features(spec, prediction[:, output], spec.spacing[0])
        kept = np.isfinite(error := error[:, output])
        kept &= random.random(kept.shape) * total < _MOST_ERRORS
        features = np.broadcast_to(features, (*kept.shape, features.shape[-1]))
        parts.append(np.column_stack([features[kept], _bounded(error[kept]) ** 2 + _TINY]))
    return np.vstack(parts)


def _calibrated(unseen: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Return one output's weights, quantiles and count of independent errors."""
    rows = np.vstack([seen, unseen])
    if not len(rows):  # Nothing is known but that the output has a deviation of 1.
        return np.array([1.0, 0, 0]), _NORMAL_SCORES, _FEWEST_INDEPENDENT
    squares = rows[:, -1].clip(max=np.quantile(rows[:, -1], _ORDINARY))
    weights = _variance_weights(rows[:, :-1], squares)
    variances = rows[:, :-1] @ weights
    ratios, scores = squares / variances, np.sqrt(rows[:, -1] / variances)
    independent = _independent(ratios)
    if len(seen) and len(unseen):
        before, after = np.split(ratios, [len(seen)])
        counts = _independent(before) * np.array([len(unseen) / len(seen), 1])
        if scipy.special.fdtrc(*counts, after.mean() / before.mean()) < _WORSE:
            scores, independent = scores[len(seen) :], _independent(after)
    return weights, _quantiles(scores), independent


def _variance_weights(features: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Fit the squared errors by maximum likelihood, or by their mean if that is as good."""
    mean = squares.mean()
    weights = constant = np.array([mean, 0, 0])
    for _ in range(_ROUNDS):
        variances = features @ weights
        weights, _ = scipy.optimize.nnls(features / variances[:, None], squares / variances)
        weights[0] = max(weights[0], _LEAST_SHARE * mean)
    ratios = squares / (variances := features @ weights)
    gain = math.log(mean) + 1 - np.mean(np.log(variances) + ratios)
    chance = scipy.special.chdtrc(len(weights) - 1, max(gain, 0) * _independent(ratios))
    return weights if chance < _SIGNIFICANT else constant


def _independent(squares: np.ndarray) -> float:
    """Return Satterthwaite's degrees of freedom for a mean square, from the means of its runs."""
    means = np.array([run.mean() for run in np.array_split(squares, min(_BLOCKS, len(squares)))])
    count = 2 * (len(means) - 1) * means.mean() ** 2 / (means.var() + _TINY * means.mean() ** 2)
    return float(max(min(count, len(squares)), _FEWEST_INDEPENDENT))


def _quantiles(scores: np.ndarray) -> np.ndarray:
    """Past the last quantile that the scores can show, go on as a normal distribution does."""
    furthest = scipy.special.ndtri(1 - min(_FEWEST_BEYOND / len(scores), 0.5) / 2)
    shown = np.minimum(_NORMAL_SCORES, furthest)
    quantiles = np.quantile(scores, 2 * scipy.special.ndtr(shown) - 1)
    return quantiles * np.maximum(_NORMAL_SCORES / furthest, 1)
