"""A rig's search from start to end: linear, then nonlinear, then under a model of the noise."""

import logging
from dataclasses import dataclass
from functools import partial

from lfno.identify.rigs import colour, ensemble
from lfno.identify.rigs.fitter import Fit, Fitter
from lfno.identify.rigs.linear_start import linear_start
from lfno.identify.rigs.move import moves
from lfno.identify.rigs.moves.poles import with_given_integrators
from lfno.identify.rigs.moves.units import with_given_units
from lfno.identify.search import Move, Stop, Tried, best_of, improve

log = logging.getLogger(__name__)

# Of the budget, after which the linear stage ends. Samples that start alike are mostly simulated,
# and with no noise to stop it their order would rise only to imitate a nonlinearity.
_LINEAR_SHARE, _SIMULATED_LINEAR_SHARE = 0.35, 0.1
_LADDER_SHARE = 0.85  # Of that stage, for its starts.
_NOISE_SHARE, _LOOP_SHARE = 0.1, 0.5  # Kept for the last stage, which a closed loop relies on.
_ENSEMBLE_SHARE = 0.3  # Kept for an ensemble.
_LOW_ORDERS = 2, 3  # A search that ends poorly determined also sets out from these.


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
    linear_work = effort.budget * (_LINEAR_SHARE if fitter.own_starts else _SIMULATED_LINEAR_SHARE)
    ladder = linear_start(fitter, stride, _LADDER_SHARE * linear_work)
    best = ladder[0]
    if given.get("integrators"):
        best = with_given_integrators(fitter, best)
        ladder = [best]
    log.info("search: %s: validation error %.3g", best, best.evidence.validation)
    tried: dict[Move[Fit], Tried[Fit]] = {}
    search = partial(improve, effort=effort, tolerance=fitter.tolerance, tried=tried)
    search = partial(search, prepare=fitter.resolved)
    linear_moves, allowed = moves(fitter)
    linear, _ = search(best, linear_moves, reserve=effort.budget - linear_work)
    best = with_given_units(fitter, linear) if given.get("units") else linear
    share = _LOOP_SHARE if fitter.closed_loop else _NOISE_SHARE
    scarce = ensemble.suits(fitter, ladder[0])
    kept = _ENSEMBLE_SHARE * effort.budget if scarce or given.get("members", 1) > 1 else 0.0
    reserve = kept + share * (effort.budget - kept)
    best, stop = search(best, allowed, reserve=reserve)
    if fitter.own_starts and stop is Stop.NO_GAIN and not ensemble.is_well_determined(fitter, best):
        # A linear fit can miss a state that a nonlinearity shows, or imitate one with spare modes.
        for start in (
            fit for fit in ladder if fit.model.size in set(_LOW_ORDERS) - {linear.model.size}
        ):
            waiting = {move: Tried(start) for move in allowed if move.simplifies}
            other, _ = search(start, allowed, reserve=reserve, tried=waiting)
            best = best_of([best, other])
    whitened = None if stop is Stop.TOLERANCE else _under_noise(fitter, best, kept / 2)
    members = ensemble.members_for(fitter, whitened or best, ladder)
    return Result(members, linear, stop, whitened=members[0] is whitened)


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
