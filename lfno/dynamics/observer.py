"""An extended Kalman filter on the compiled step, with coloured noise on the outputs.

Its state is the model's, and then each output's latest noise values, the newest first:

    z[t + 1] = step(z[t], f) + process noise,    y[t] = readout(z[t], f) + v[t]
    v[t] = Σ colour[k] v[t - 1 - k] + innovation
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from lfno.core.arrays import zeros
from lfno.core.dispatch import kernel
from lfno.dynamics.lanes import loop
from lfno.dynamics.step import (
    Derivatives,
    Stages,
    Stepper,
    add_scaled,
    advance,
    differentiate,
    dot,
    new_derivatives,
    new_stages,
    set_scaled,
)

SURPRISING = 5.0
"""An error of so many of its own deviations shows that the filter has lost the state."""
_FADING = 2.0  # What such an error multiplies the covariance by.
_WILD = 100.0  # A reading this many of the output's deviations off is a fault of the sensor.
# A reading's least variance, in all and beside the state's, which keeps the covariance definite.
_ROUNDING, _CANCELLATION = 1e-14, 1e-9
# A linearisation holds only nearby, so a nonlinear model has two safeguards. One reading moves a
# state by at most a share of its prior's deviation. A prediction that lies further out than its
# reading, by so many of the output's deviations, has run away, and the filter starts afresh.
_LONGEST_MOVE, _RUNAWAY = 0.25, 3.0
_WIDEST = 100.0  # The state's variance, which chaos makes grow for ever, over the prior's.


class Disturbances(NamedTuple):
    """The noise model, on the unit scale and for one step between samples."""

    centre: Float[np.ndarray, "member state"]
    prior: Float[np.ndarray, "member state state"]
    """The mean and the covariance of a state that is unknown."""
    process: Float[np.ndarray, "member state state"]
    colour: Float[np.ndarray, "output lag"]
    innovations: Float[np.ndarray, "output output"]
    """Their covariance."""
    lingering: Float[np.ndarray, "output lag"]
    """The autocovariance of v."""

    def resampled(self, ratio: float) -> "Disturbances":
        """Return a model for a step so many times as long. The colour does not carry over."""
        variances = self.lingering[:, :1].copy()
        white = 0 * variances, np.diag(variances[:, 0]), variances
        return Disturbances(self.centre, self.prior, ratio * self.process, *white)

    def first_covariance(self, member: int, *, known: bool) -> Float[np.ndarray, "filter filter"]:
        """Return the covariance before any reading, for a model's state that is known or not."""
        covariance = np.empty((self.centre.shape[1] + self.colour.size,) * 2)
        _reset(self.prior[member] * (not known), self.lingering, covariance)
        return covariance


class Track(NamedTuple):
    """What the filter finds along a record. The last two may have no rows, and then stay empty."""

    predictions: Float[np.ndarray, "time output"]
    """Each from the readings before its time."""
    states: Float[np.ndarray, "time filter"]
    """Each from the readings up to its time."""
    variances: Float[np.ndarray, "time output"]
    """Of each reading, as the filter expected it."""


@kernel()
def observe(
    model: Stepper,
    noise: Disturbances,
    member: int,
    surprising: float,
    state: np.ndarray,
    covariance: np.ndarray,
    drive: np.ndarray,
    substeps: int,
    measured: np.ndarray,
    track: Track,
) -> None:
    """Carry a state and its covariance along (step, 3, tap) inputs, in place.

    `measured` is (time, output), and NaN is not measured. With an empty covariance the model runs
    freely.
    """
    stages, derivatives = new_stages(model, np.float64), new_derivatives(model, np.float64)
    size, lags, observing = len(model.dynamics), noise.colour.shape[1], len(covariance) > 0
    room, nonlinear = zeros((size + 2, len(state)), np.float64), len(model.functions) > 0
    limits = surprising, _LONGEST_MOVE if nonlinear else math.inf
    for t in range(len(measured)):
        advance(model, state, drive[t * substeps], stages)
        corrected = False
        for o in range(len(model.readout)):
            corrected |= observing and not math.isnan(measured[t, o])
            output = dot(model.readout[o], stages.features[0], model.readout.shape[1])
            track.predictions[t, o] = output + state[size + o * lags]
        if corrected and nonlinear and _has_run_away(track.predictions[t], measured[t]):
            for j in range(len(state)):
                state[j] = noise.centre[member, j] if j < size else 0.0
            _reset(noise.prior[member], noise.lingering, covariance)
        elif corrected:
            differentiate(model, stages, derivatives)
            prior, slopes = noise.prior[member], derivatives.by_state
            _correct(prior, lags, limits, slopes, measured, track, t, state, covariance, room)
        if len(track.states):
            set_scaled(track.states[t], 1.0, state)
        if t + 1 == len(measured):
            break
        for substep in range(substeps):
            if substep or corrected:
                advance(model, state, drive[t * substeps + substep], stages)
            if observing:
                _spread_state(model, stages, derivatives, covariance, room)
            set_scaled(state[:size], 1.0, stages.features[4])
        if observing:
            _spread_noise(noise, member, state, covariance, room[0])


@kernel()
def _reset(prior: np.ndarray, lingering: np.ndarray, covariance: np.ndarray) -> None:
    size, (outputs, lags) = len(prior), lingering.shape
    for i in range(len(covariance)):
        for j in range(len(covariance)):
            covariance[i, j] = prior[i, j] if i < size and j < size else 0.0
    for o in range(outputs):
        first = size + o * lags
        for i in range(lags):
            for j in range(lags):
                covariance[first + i, first + j] = lingering[o, abs(i - j)]


@loop
def _has_run_away(predictions: np.ndarray, readings: np.ndarray) -> bool:
    for o in range(len(readings)):
        if abs(readings[o]) < _WILD and not abs(predictions[o]) < abs(readings[o]) + _RUNAWAY:
            return True
    return False


@loop
def _correct(
    prior: np.ndarray,
    lags: int,
    limits: tuple[float, float],
    slopes: np.ndarray,
    measured: np.ndarray,
    track: Track,
    t: int,
    state: np.ndarray,
    covariance: np.ndarray,
    room: np.ndarray,
) -> None:
    """Take in one time's readings, one output after another."""
    size, row, gain, change = len(prior), room[0], room[1], room[2]
    surprising, longest_move = limits
    for j in range(len(state)):
        change[j] = 0.0
    for o in range(measured.shape[1]):
        for j in range(len(state)):
            row[j] = slopes[j, size + o] if j < size else 0.0
        row[size + o * lags] = 1.0
        error = measured[t, o] - track.predictions[t, o] - dot(row, change, len(row))
        if not (abs(error) < _WILD or abs(measured[t, o]) < _WILD):  # NaN fails both.
            continue
        variance = _expected(covariance, row, gain)
        if len(track.variances):
            track.variances[t, o] = variance
        if error**2 > surprising**2 * variance:
            # Forget faster, and as in Jazwinski's adaptive filter add what explains this error.
            doubt = min((error**2 - _FADING * variance) / _expected(prior, row, gain), 1.0)
            for j in range(len(state)):
                set_scaled(covariance[j], _FADING, covariance[j])
            for a in range(size):
                add_scaled(covariance[a], doubt, prior[a])
            variance = _expected(covariance, row, gain)
        for a in range(size):  # Taking the reading as noisier shortens the move.
            variance = max(variance, abs(error * gain[a]) / (longest_move * math.sqrt(prior[a, a])))
        add_scaled(change, error / variance, gain)
        for j in range(len(state)):
            add_scaled(covariance[j], -gain[j] / variance, gain)
    add_scaled(state, 1.0, change)


@loop
def _expected(covariance: np.ndarray, row: np.ndarray, product: np.ndarray) -> float:
    """Return a reading's variance, and write its covariance with the state."""
    least = _ROUNDING
    for j in range(len(covariance)):
        product[j] = dot(covariance[j], row, len(covariance))
        least += _CANCELLATION * row[j] ** 2 * abs(covariance[j, j])
    return max(dot(product, row, len(covariance)), 0.0) + least


@loop
def _spread_state(
    model: Stepper,
    stages: Stages,
    derivatives: Derivatives,
    covariance: np.ndarray,
    room: np.ndarray,
) -> None:
    """Carry the covariance through the model's step that was just taken."""
    differentiate(model, stages, derivatives)
    size, slopes = len(model.dynamics), derivatives.by_state
    for a in range(size):
        set_scaled(room[a], slopes[0, a], covariance[0])
        for b in range(1, size):
            add_scaled(room[a], slopes[b, a], covariance[b])
    for a in range(size):
        for j in range(size, len(covariance)):
            covariance[a, j] = covariance[j, a] = room[a, j]
        for j in range(a + 1):
            total = 0.0
            for b in range(size):
                total += room[a, b] * slopes[b, j]
            covariance[a, j] = covariance[j, a] = total


@loop
def _spread_noise(
    noise: Disturbances, member: int, state: np.ndarray, covariance: np.ndarray, row: np.ndarray
) -> None:
    """Move the outputs' noise on by a sample, and add what is new in both kinds of noise."""
    size, (outputs, lags) = noise.prior.shape[1], noise.colour.shape
    for o in range(outputs):
        first, colour = size + o * lags, noise.colour[o]
        _shift(state[first : first + lags], colour)
        for j in range(len(state)):
            _shift(covariance[j, first : first + lags], colour)
        set_scaled(row, colour[0], covariance[first])
        for lag in range(lags - 1, 0, -1):
            add_scaled(row, colour[lag], covariance[first + lag])
            set_scaled(covariance[first + lag], 1.0, covariance[first + lag - 1])
        for j in range(len(state)):
            covariance[first, j] = covariance[j, first] = row[j]
    for o in range(outputs):
        for other in range(outputs):
            covariance[size + o * lags, size + other * lags] += noise.innovations[o, other]
    for a in range(size):
        add_scaled(covariance[a], 1.0, noise.process[member, a])
    for a in range(size):
        excess = covariance[a, a] / (_WIDEST * noise.prior[member, a, a])
        if excess > 1:
            for j in range(len(state)):
                covariance[a, j] /= math.sqrt(excess)
                covariance[j, a] /= math.sqrt(excess)


@loop
def _shift(values: np.ndarray, colour: np.ndarray) -> None:
    """Put the next value of an autoregression before its latest ones."""
    following = dot(values, colour, len(colour))
    for lag in range(len(colour) - 1, 0, -1):
        values[lag] = values[lag - 1]
    values[0] = following
