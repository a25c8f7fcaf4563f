"""The one rule for whether a model is better than another."""

import math
from dataclasses import dataclass

import numpy as np
import scipy.fft
import scipy.special

FALSE_ALARMS = 0.01
"""How often the rule may take a larger model that only fits noise."""
LEAST_GAIN = 0.01
"""A change must lower the error by this share, however sure it is, or a search would never end."""

# Validation counts for at least this much, however short it is: it alone is a true free run.
_LEAST_VALIDATION_SHARE = 0.25
CLEARLY_WORSE = 1.5  # No gain in training makes up for so much more error in validation.
_CLEARLY_BETTER = 0.8  # A validation error that bears out a gain in training.
_UNNOTICED = 0.05  # A rise in the validation error that a poorer estimate of the start explains.
_LARGEST_EXPONENT = 100.0  # Keeps an exponential finite.
_DOUBT = 3.0  # How many times more Akaike's penalty is paid by a gain that is not confirmed.
_LEAST_LEFT = 0.01  # The share of the values that any number of weights is taken to leave.
_LAGS_A_STEP = 1 / 16  # Correlations are summed over this share of a series.


@dataclass(frozen=True)
class Evidence:
    """What is known about a fitted model's error on new data."""

    training: float
    validation: float
    """Both are RMS errors."""
    freedom: float
    """The number of weights that were fitted."""
    observations: float
    """How many independent values the training residual holds."""
    held_out: float
    """The size of the validation data, over that of the training data."""
    size: int | None = None
    """How many weights the model has, if the data determines fewer than that."""
    surprise: float | None = None
    """The negative log likelihood of the training residual, once its own colour is allowed for."""
    least_gain: float = LEAST_GAIN
    """The share of the error that a change must gain, however sure it is."""
    values: float = math.inf
    """How many values the `surprise` is of."""

    @property
    def penalty(self) -> float:
        """What the weights should gain in `surprise`: Akaike's count, corrected for few values."""
        return self.freedom / max(1 - self.freedom / self.values, _LEAST_LEFT)

    @property
    def nominal(self) -> float:
        """What makes one model simpler than another."""
        return self.freedom if self.size is None else self.size

    def __str__(self) -> str:
        errors = f"training {self.training:.4g}, validation {self.validation:.4g}"
        return f"{errors}, {self.freedom:.0f} weights, {self.observations:.0f} observations"

    @property
    def validation_share(self) -> float:
        """The weight of validation in the pooled error."""
        return max(self.held_out / (1 + self.held_out), _LEAST_VALIDATION_SHARE)

    def log_error(self, observations: float) -> float:
        """Return the logarithm of the validation error, pooled with Akaike's prediction of it.

        Pooling the errors, and not their logarithms, leaves a model that has only memorised its
        training data with nothing to gain from doing so further.
        """
        optimism = math.exp(min(self.freedom / observations, _LARGEST_EXPONENT))
        share = self.validation_share
        pooled = (1 - share) * optimism * self.training + share * self.validation
        return math.log(pooled + np.finfo(float).tiny)


def is_better(challenger: Evidence, incumbent: Evidence) -> bool:
    """Whether to change models. Of two sizes, the larger must win by more than chance would."""
    if not math.isfinite(challenger.training + challenger.validation):
        return False
    if not math.isfinite(incumbent.training + incumbent.validation):
        return True
    if challenger.validation > CLEARLY_WORSE * incumbent.validation:
        return False
    smaller = min(challenger, incumbent, key=lambda evidence: evidence.nominal)
    larger = incumbent if smaller is challenger else challenger
    if larger is challenger and _validates_worse(larger, smaller):
        return False
    confirmed = _is_confirmed(smaller, larger)
    # If the further weights are useless, the smaller model's residual is the noise. If not, it may
    # ring with the modes that it lacks, and so seem to hold few values.
    noise = larger if confirmed and _leaves_the_noise(larger, smaller) else smaller
    count = noise.observations
    gain = incumbent.log_error(count) - challenger.log_error(count)
    extra = challenger.freedom - incumbent.freedom
    margin = max(_by_chance(abs(extra), noise), smaller.least_gain)
    if not confirmed:
        margin += _DOUBT * abs(extra) / count
    if challenger.nominal < incumbent.nominal - 0.5:
        return gain > -margin / 2  # Half, so that a change and its undoing cannot take turns.
    return gain > margin


def _is_confirmed(smaller: Evidence, larger: Evidence) -> bool:
    """Whether the larger model also wins once each residual's colour is allowed for.

    Weights that only follow a peak of the noise's spectrum gain more than Akaike expects, but leave
    no less that is new in the residual.
    """
    if smaller.surprise is None or larger.surprise is None:
        return True
    return smaller.surprise - larger.surprise >= abs(larger.penalty - smaller.penalty)


def _validates_worse(larger: Evidence, smaller: Evidence) -> bool:
    """Whether a continuous record's validation error has risen by over two standard errors."""
    if smaller.surprise is None:
        return False
    error = 1 / math.sqrt(2 * smaller.held_out * smaller.observations + 1)
    return larger.validation > smaller.validation * (1 + max(2 * error, _UNNOTICED))


def _leaves_the_noise(larger: Evidence, smaller: Evidence) -> bool:
    """Whether the larger model's residual is whiter, and not because it has fitted the noise."""
    is_whiter = larger.observations > max(smaller.observations, larger.freedom)
    validates = larger.validation < _CLEARLY_BETTER * smaller.validation
    return larger.surprise is not None and is_whiter and validates


def _by_chance(extra: float, evidence: Evidence) -> float:
    """Return the gain that so many useless weights exceed at the rate of `FALSE_ALARMS`.

    In units of 1 / (2 observations), they gain a χ² on the training data, less Akaike's 2 each. On
    the validation data they lose 1 each, give or take a normal term that grows as it shrinks.
    """
    share = evidence.validation_share
    variance = extra * (2 * (1 - share) ** 2 + 4 * share**2 / evidence.held_out)
    skew = 1 - share  # The χ²'s long tail, which the normal quantile misses for few weights.
    quantile = scipy.special.ndtri(1 - FALSE_ALARMS)
    return (quantile * math.sqrt(variance) - extra + skew * quantile) / (2 * evidence.observations)


def correlation_length(residuals: np.ndarray) -> float:
    """Return how many steps of (..., time) residuals are worth one independent value.

    This is Bartlett's Σ ρ², over all lags. Products of two halves of the data estimate it, since
    the squares of one estimate would add up its own noise. Zero stands for not measured.
    """
    half = residuals.shape[-1] // 2
    if half < 2:
        return 1.0
    lags = max(1, int(_LAGS_A_STEP * residuals.shape[-1]))
    correlations = []
    for part in (residuals[..., :half], residuals[..., half : 2 * half]):
        size = scipy.fft.next_fast_len(half + lags, real=True)
        power = np.abs(scipy.fft.rfft(part, size)) ** 2
        covariance = scipy.fft.irfft(power.reshape(-1, power.shape[-1]).sum(0), size)[: lags + 1]
        if not covariance[0] > 0:
            return 1.0
        correlations.append(covariance[1:] / covariance[0])
    # That estimate is noisy in a short series. The first lag alone gives a steadier lower bound.
    first = float(np.clip(correlations[0][0] * correlations[1][0], 0, 1 - 1 / half))
    return max((1 + first) / (1 - first), 1 + 2 * float(correlations[0] @ correlations[1]))
