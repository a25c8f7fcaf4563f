"""Fitting under a model of the noise, and telling whether what it whitens really is noise."""

import logging
from dataclasses import replace

import numpy as np

from lfno.identify.evidence import Evidence, is_better
from lfno.identify.rigs.fitter import Fit, Fitter
from lfno.identify.rigs.model import Model
from lfno.identify.rigs.noise import Noise
from lfno.identify.rigs.residuals import Simulation
from lfno.identify.rigs.weighing import mean_error

log = logging.getLogger(__name__)

_ROUNDS, _STEPS = 4, 8  # Of estimating the noise and the model in turn, and of descent in each.
_LOOP_ALLOWANCE = 1.05  # What a biased model may gain in free run, on data from the same loop.
_HOPELESS, _DIVERGING = 1.6, 5.0  # Times the plain error, in training and in validation.
# Akaike's count overstates what a plain fit gains from noise whose power lies in a few peaks.
_MOST_OPTIMISM = 0.08
_TREND = 4.0  # A pole can make a trend if it takes over 1 / this of a window to decay.


def with_noise(plain: Fitter, fit: Fit) -> tuple[Fitter, Fit] | None:
    """Estimate the noise and the model in turn. Return None if the plain loss suits the noise."""
    fitter = None
    for _ in range(_ROUNDS):
        noise = Noise.of(plain.simulate(fit).misfit)
        if not plain.effort.left or (not noise.order and len(noise.scales) == 1):
            break
        fitter = replace(plain, noise=noise)
        fit = fitter.refit(fit, fit.model, steps=_STEPS, gain=1e-3)
    return (fitter, centred_fit(fitter, fit)) if fitter else None


def centred_fit(fitter: Fitter, fit: Fit) -> Fit:
    """Return a fit with no mean error."""
    problem = fitter.problem(centred(fitter.simulate(fit)), fit.starts, fit.stride)
    weighed = fitter.weigh(problem, 0.0)
    return replace(weighed, evidence=replace(weighed.evidence, freedom=fit.evidence.freedom))


def centred(simulation: Simulation) -> Model:
    """Return the model with no mean error. Whitening all but hides an offset."""
    model, weights = simulation.model, simulation.model.weights.copy()
    seen = simulation.problem.seen.sum((0, 1)).clip(min=1)
    weights[model.first_argument[-1] :, model.reads - 1] -= (
        np.nansum(simulation.misfit, (0, 1)) / seen
    )
    return replace(model, weights=weights)


def is_hopeless(plain: Fitter, whitened: Fit, fit: Fit) -> bool:
    """Whether whitening has cost so much in free run that no further search could make it up."""
    ours, theirs = (_free_run(plain, each, detrend=True) for each in (whitened, fit))
    diverges = ours.validation > _DIVERGING * theirs.validation
    return diverges or not ours.training < _HOPELESS * theirs.training


def simulates_worse(plain: Fitter, whitened: Fit, fit: Fit) -> bool:
    """Whether the plain fit wins in free run, by more than fitting its own noise would.

    It does where the residual is no noise, but what the model lacks. Two other gains are false,
    and are allowed for: following a drift, and the bias that a closed loop rewards.
    """
    drifts = not slow_blocks(plain, whitened)
    allowance = _LOOP_ALLOWANCE if plain.closed_loop else 1.0
    theirs = _free_run(plain, fit, detrend=drifts)
    ours = _free_run(plain, whitened, detrend=drifts)
    log.debug("free run: plain %s; whitened %s; allowance %.2f", theirs, ours, allowance)
    # Whitening leaves the weights no way to fit the noise's colour, so only further ones count.
    further = max(ours.freedom - theirs.freedom, 0.0)
    theirs = replace(
        theirs,
        freedom=min(theirs.freedom, _MOST_OPTIMISM * theirs.observations),
        size=None,
        surprise=None,
    )
    ours = Evidence(
        ours.training / allowance * np.exp(further / ours.observations),
        ours.validation / allowance,
        0.0,
        theirs.observations,
        ours.held_out,
    )
    return is_better(theirs, ours)


def without_slow_blocks(plain: Fitter, fit: Fit) -> Fit | None:
    """Return a fit less the modes that could be following a drift, if it has any and others too."""
    slow = slow_blocks(plain, fit)
    fixed = "states" in plain.given or plain.given.get("integrators")
    if fit.starts is None or fixed or len(slow) in (0, len(fit.model.blocks)):
        return None
    model, starts = fit.model, fit.starts
    for index in reversed(slow):
        model, starts = model.without_block(index), np.delete(starts, model.states_of(index), 1)
    return replace(fit, model=model, starts=starts)


def slow_blocks(plain: Fitter, fit: Fit) -> list[int]:
    """Return the blocks that have a pole too slow to die out within a window."""
    duration = plain.windows(fit.model.sampling, fit.stride).duration
    paces = [np.abs(block.poles()).min() for block in fit.model.blocks]
    return [index for index, pace in enumerate(paces) if pace * duration < _TREND]


def _free_run(plain: Fitter, fit: Fit, *, detrend: bool) -> Evidence:
    simulation = plain.simulate(fit)
    errors = []
    for windows, misfit in (
        (simulation.problem.windows, simulation.misfit),
        plain.validation_misfit(fit.model, fit.starts),
    ):
        errors.append(mean_error(_detrended(misfit) if detrend else misfit, windows.importance))
    return replace(fit.evidence, training=errors[0], validation=errors[1])


def _detrended(misfit: np.ndarray) -> np.ndarray:
    """Take each window's and output's straight line away."""
    seen, times = ~np.isnan(misfit), np.arange(misfit.shape[1])[:, None]
    counts = seen.sum(1, keepdims=True).clip(min=1)
    values = np.nan_to_num(misfit - np.nansum(misfit, 1, keepdims=True) / counts)
    ramp = seen * (times - (seen * times).sum(1, keepdims=True) / counts)
    slopes = (ramp * values).sum(1, keepdims=True) / (ramp**2).sum(1, keepdims=True).clip(min=1)
    return np.where(seen, values - slopes * ramp, np.nan)
