"""The median of many small models, for a record too scarce to pin one down."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np

from lfno.dynamics.element import named
from lfno.identify.evidence import CLEARLY_WORSE
from lfno.identify.rigs.fitter import Fit, Fitter
from lfno.identify.rigs.jobs import each
from lfno.identify.rigs.moves.units import signals_of, with_units

log = logging.getLogger(__name__)

_WELL_DETERMINED = 20  # Independent observations for each weight, above which it is not needed.
_MEMBERS, _FEWEST_MEMBERS, _SAMPLED = 31, 5, 4  # In all, and of each order while one is chosen.
_LOW_ORDER = 4  # Orders up to this are tried, beside the best linear model's.
# On simulated rigs the search's own model is mostly the better, so the median must lead by this.
_CLEARLY = 0.85
_STALLED = 0.5  # Unless its members have under this share of that model's training error.
# A model that validates this many times worse than it trains owes much to having been picked, from
# hundreds, on those few values. The median then only has to beat the linear model.
_OVERFITTED = 3.0
_MOST_TANH = 10
_SHAKE = 0.1  # The relative change in each weight from which a variant descends.
_FEWEST_STEPS, _RECOVERED = 3, 2.0  # One that stays this many times worse is not used.
_STEPS, _GAIN, _FIRST_DAMPING = 80, 0.005, 1e-2


def suits(fitter: Fitter, linear: Fit) -> bool:
    """Whether an ensemble of small models suits the data: few values, and a low order."""
    return fitter.is_scarce and linear.model.size <= 2 * _LOW_ORDER


def is_well_determined(fitter: Fitter, fit: Fit) -> bool:
    """Whether a fit's plain residual holds many independent values for each of its weights."""
    plain = fitter.weigh(fitter.problem(fit.model, fit.starts, fit.stride), 0.0).evidence
    return plain.observations > _WELL_DETERMINED * fit.evidence.freedom


def members_for(fitter: Fitter, best: Fit, linear: list[Fit]) -> list[Fit]:
    """Return the final model's members: an ensemble if that is asked for or wins, or the best.

    `linear` holds a model of each order, the best one first.
    """
    if (wanted := fitter.given.get("members")) is not None:
        return [best] if wanted == 1 else _variants(fitter, best, wanted)
    is_fixed = "units" in fitter.given or best.simulated_error <= fitter.tolerance
    if is_fixed or not suits(fitter, linear[0]) or not fitter.effort.left:
        return [best]
    if is_well_determined(fitter, best):
        return [best]
    members = _small_models(fitter, linear)
    together = fitter.validation_error(*((x.model, x.starts) for x in members))
    log.debug("together: %s; alone: %s", together, best.simulated_error)
    # A search on few values can stall far from a fit that every member reaches.
    typical = np.median([member.evidence.training for member in members])
    loss = fitter.simulate(best).loss
    stalled = typical < _STALLED * loss
    limit = (CLEARLY_WORSE if stalled else _CLEARLY) * best.simulated_error
    if best.simulated_error > _OVERFITTED * loss:
        limit = max(limit, linear[0].simulated_error)
    if len(members) < _FEWEST_MEMBERS or not together < limit:
        return [best]
    log.info(
        "search: the median of %d models with %s: validation error %.3g",
        len(members),
        members[0],
        together,
    )
    return members


def _variants(fitter: Fitter, best: Fit, count: int) -> list[Fit]:
    """Return the search's model, fitted again and again from shaken weights."""
    members = []
    for left in range(count, 0, -1):
        shake = 1 + _SHAKE * fitter.random.normal(size=best.model.weights.shape)
        seconds = fitter.problem(best.model, best.starts, best.stride).seconds_to_linearise()
        steps = min(int(fitter.effort.left / left / (2 * seconds)), _STEPS)
        shaken = replace(best.model, weights=best.model.weights * shake)
        member = fitter.refit(best, shaken, steps=steps) if steps > _FEWEST_STEPS else best
        members.append(
            member if member.simulated_error < _RECOVERED * best.simulated_error else best
        )
    return members


def _small_models(fitter: Fitter, linear: list[Fit]) -> list[Fit]:
    """Choose an order by a few members of each, and then fit as many as the budget allows."""
    bases = [linear[0], *(fit for fit in linear[1:] if fit.model.size <= _LOW_ORDER)]
    samples = [list(each(fitter, [partial(_member, base=x)] * _SAMPLED)) for x in bases]
    errors = [[x.evidence.log_error(x.evidence.observations) for x in some] for some in samples]
    chosen = int(np.median(errors, axis=1).argmin())
    members = samples[chosen]
    for member in each(fitter, [partial(_member, base=bases[chosen])] * (_MEMBERS - _SAMPLED)):
        if not fitter.effort.left:
            break
        members.append(member)
    return members


def _member(fitter: Fitter, base: Fit) -> Fit:
    """Fit a linear model with random units added."""
    base = replace(base, model=base.model.in_form(general=fitter.given.get("general", True)))
    count = min(2 + 2 * base.model.size, _MOST_TANH)
    signals, units = signals_of(fitter, base), [named("tanh")] * count
    guesses = [(unit, unit.propose(signals)[-1]) for unit in units]
    model = with_units(base.model, guesses)
    return fitter.refit(base, model, steps=_STEPS, gain=_GAIN, damping=_FIRST_DAMPING)
