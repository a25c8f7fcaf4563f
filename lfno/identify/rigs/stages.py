"""A rig's search from start to end: linear, then nonlinear, then under a model of the noise."""

import logging
from dataclasses import dataclass, replace
from functools import partial

from lfno.identify.effort import Effort
from lfno.identify.rigs import colour, ensemble
from lfno.identify.rigs.fitter import Fit, Fitter
from lfno.identify.rigs.linear_start import linear_start
from lfno.identify.rigs.move import moves
from lfno.identify.rigs.moves.poles import with_given_integrators
from lfno.identify.rigs.moves.units import with_given_units
from lfno.identify.rigs.strides import resolved
from lfno.identify.search import Move, Stop, Tried, best_of, improve

log = logging.getLogger(__name__)

# Of the budget, after which the linear stage ends. Samples that start alike are mostly simulated,
# and with no noise to stop it their order would rise only to imitate a nonlinearity.
_LINEAR_SHARE, _SIMULATED_LINEAR_SHARE = 0.35, 0.1
_LADDER_SHARE = 0.85  # Of that stage, for its starts.
_NOISE_SHARE, _LOOP_SHARE = 0.1, 0.5  # Kept for the last stage, which a closed loop relies on.
_ENSEMBLE_SHARE = 0.3  # Kept for an ensemble.
_DISTORTED, _AS_WELL = 0.1, 1.15  # A linear model's error, and a ratio of validation errors.
_SMALL = 8  # States that a model of a low order can soon grow to, and that cannot imitate much.
_LOW_ORDERS = 2, 3  # A search that may have been misled also sets out from these.


@dataclass
class Result:
    """What a search found."""

    members: list[Fit]
    """The best model, or an ensemble."""
    linear: Fit
    stop: Stop
    whitened: bool
    """Whether the best was fitted under a model of the noise."""


def identify(fitter: Fitter, stride: int) -> Result:
    """Search, starting on every `stride`-th sample."""
    effort, given = fitter.effort, fitter.given
    fitter = replace(fitter, portable=replace(fitter.on(fitter.stretches), effort=Effort()))
    linear_work = effort.budget * (_LINEAR_SHARE if fitter.own_starts else _SIMULATED_LINEAR_SHARE)
    ladder = linear_start(fitter, stride, _LADDER_SHARE * linear_work)
    best = ladder[0]
    if given.get("integrators"):
        best = with_given_integrators(fitter, best)
        ladder = [best]
    log.info("search: %s: validation error %.3g", best, best.evidence.validation)
    tried: dict[Move[Fit], Tried[Fit]] = {}
    search = partial(improve, effort=effort, tolerance=fitter.tolerance, tried=tried)
    search = partial(search, prepare=partial(resolved, fitter))
    linear_moves, allowed = moves(fitter)
    linear, _ = search(best, linear_moves, reserve=effort.budget - linear_work)
    best = linear if allowed == linear_moves else _plainest(fitter, linear, ladder)
    if best is not linear:
        tried.clear()
    best = with_given_units(fitter, best) if given.get("units") else best
    share = _LOOP_SHARE if fitter.closed_loop else _NOISE_SHARE
    scarce = ensemble.suits(fitter, ladder[0])
    kept = _ENSEMBLE_SHARE * effort.budget if scarce or given.get("members", 1) > 1 else 0.0
    reserve = kept + share * (effort.budget - kept)
    best, stop = search(best, allowed, reserve=reserve)
    if stop is Stop.NO_GAIN and _may_be_misled(fitter, best):
        # A linear fit can miss a state that a nonlinearity shows, or imitate one with spare modes.
        orders = set(_LOW_ORDERS) - {linear.model.size}
        for start in [fit for fit in ladder if fit.model.size in orders]:
            waiting = {move: Tried(start) for move in allowed if move.simplifies}
            other, _ = search(start, allowed, reserve=reserve, tried=waiting)
            best = best_of([best, other])
    if best.stride == linear.stride and not given.get("units"):
        # Many small steps, each within chance, can add up to a loss.
        best = best_of([linear, best])
    whitened = None if stop is Stop.TOLERANCE else _under_noise(fitter, best, kept / 2)
    members = ensemble.members_for(fitter, whitened or best, ladder)
    return Result(members, linear, stop, whitened=members[0] is whitened)


def _plainest(fitter: Fitter, linear: Fit, ladder: list[Fit]) -> Fit:
    """Return the linear model to add units to.

    Where much is left, further modes may only imitate the distortion, so it is the smallest that
    validates about as well as any. That is Breiman's one-standard-error rule.
    """
    is_distorted = linear.evidence.training > _DISTORTED and not fitter.leaves_noise(linear)
    if not (fitter.own_starts and is_distorted):
        return linear
    fits = [linear, *(fit for fit in ladder if _SMALL <= fit.model.size < linear.model.size)]
    allowed = _AS_WELL * min(fit.evidence.validation for fit in fits)
    return min((x for x in fits if x.evidence.validation <= allowed), key=lambda x: x.model.size)


def _may_be_misled(fitter: Fitter, fit: Fit) -> bool:
    """Whether a poorly determined fit to records is small, or has weights to spare for them."""
    is_suspect = fit.model.size <= _SMALL or fit.evidence.freedom > fit.evidence.observations
    return fitter.own_starts and is_suspect and not ensemble.is_well_determined(fitter, fit)


def _under_noise(plain: Fitter, fit: Fit, kept: float) -> Fit | None:
    """Return the likeliest model under coloured noise, unless it simulates clearly worse."""
    for start in filter(None, [colour.without_slow_blocks(plain, fit), fit]):
        found = colour.with_noise(plain, start)
        if found is None or colour.is_hopeless(plain, found[1], fit):
            continue
        fitter, best = found
        if fitter.noise.order:
            _, allowed = moves(fitter)
            reserve = kept + _NOISE_SHARE * (plain.effort.left - kept)
            best, _ = improve(best, allowed, plain.effort, tolerance=0.0, reserve=reserve)
            _, best = colour.with_noise(plain, best) or (fitter, colour.centred_fit(fitter, best))
        if not colour.simulates_worse(plain, best, fit):
            log.info(
                "search: %s, in coloured noise: validation error %.3g", best, best.simulated_error
            )
            return best
    return None
