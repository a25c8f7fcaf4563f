"""The median of many small models, for a record too scarce to pin one down."""

import logging
from dataclasses import replace

import numpy as np

from lfno.dynamics.element import named
from lfno.identify.evidence import Evidence, is_better
from lfno.identify.rigs.fitter import Fit, Fitter, mean_error
from lfno.identify.rigs.moves.units import signals_of, with_units

log = logging.getLogger(__name__)

_SCARCE = 4096  # Measured values, below which an ensemble may be tried.
_WELL_DETERMINED = 20  # Independent observations for each weight, above which it is not needed.
_MEMBERS, _FEWEST_MEMBERS, _SAMPLED = 31, 5, 4  # In all, and of each order while one is chosen.
_LOW_ORDER = 4  # Orders up to this are tried, beside the best linear model's.
_MOST_TANH = 10
_STEPS, _GAIN, _FIRST_DAMPING = 80, 0.005, 1e-2


def is_scarce(fitter: Fitter, linear: Fit) -> bool:
    """Whether the data is continuous records with few values, of a system of low order."""
    values = sum((end - begin) * record.outputs.shape[1] for record, begin, end in fitter.stretches)
    return fitter.own_starts and values < _SCARCE and linear.model.size <= 2 * _LOW_ORDER


def members_for(fitter: Fitter, best: Fit, linear: list[Fit]) -> list[Fit]:
    """Return the final model's members: an ensemble if that is asked for or wins, or the best.

    `linear` holds a model of each order, the best one first.
    """
    wanted, evidence = fitter.given.get("members"), best.evidence
    if wanted is None:
        determined = evidence.observations > _WELL_DETERMINED * evidence.freedom
        settled = determined or best.simulated_error <= fitter.tolerance
        if settled or not is_scarce(fitter, linear[0]) or fitter.given.get("units") == []:
            return [best]
    if wanted == 1 or (wanted is None and not fitter.effort.left):
        return [best]
    bases = [linear[0], *(fit for fit in linear[1:] if fit.model.size <= _LOW_ORDER)]
    samples = [[_member(fitter, base) for _ in range(_SAMPLED)] for base in bases]
    errors = [
        np.median([x.evidence.log_error(x.evidence.observations) for x in sample])
        for sample in samples
    ]
    base, members = bases[int(np.argmin(errors))], samples[int(np.argmin(errors))]
    while len(members) < (wanted or _MEMBERS) and (wanted or fitter.effort.left):
        members.append(_member(fitter, base))
    if wanted:
        return members[:wanted]
    together = _evidence(fitter, members)
    log.debug(
        "orders %s: %s; together: %s", [x.model.size for x in bases], np.round(errors, 2), together
    )
    alone = _evidence(fitter, [best])
    log.debug("alone: %s", alone)
    # It is the simpler answer where the search has added units, of which it is only one choice.
    together = replace(together, size=0 if best.model.units else alone.nominal + 1)
    if len(members) < _FEWEST_MEMBERS or not is_better(together, alone):
        return [best]
    log.info(
        "search: the median of %d models with %s: validation error %.3g",
        len(members),
        members[0],
        together.validation,
    )
    return members


def _member(fitter: Fitter, base: Fit) -> Fit:
    """Fit a linear model with random units added."""
    base = replace(base, model=base.model.in_form(general=fitter.given.get("general", True)))
    count = min(2 + 2 * base.model.size, _MOST_TANH)
    signals, units = signals_of(fitter, base), fitter.given.get("units", [named("tanh")] * count)
    guesses = [(unit, unit.propose(signals)[-1]) for unit in units]
    model = with_units(base.model, guesses)
    return fitter.refit(base, model, steps=_STEPS, gain=_GAIN, damping=_FIRST_DAMPING)


def _evidence(fitter: Fitter, members: list[Fit]) -> Evidence:
    """Return the evidence on the median of some fits, in free run."""
    simulations = [fitter.simulate(member) for member in members]
    validations = [fitter.validation_misfit(member.model) for member in members]
    errors = []
    for windows, misfits in (
        (simulations[0].problem.windows, [simulation.misfit for simulation in simulations]),
        (validations[0][0], [misfit for _, misfit in validations]),
    ):
        median = np.median(misfits, axis=0)
        errors.append(mean_error(np.nan_to_num(median), ~np.isnan(median), windows.importance))
    freedom = float(np.median([member.evidence.freedom for member in members]))
    return replace(
        members[0].evidence,
        training=errors[0],
        validation=errors[1],
        freedom=freedom,
        surprise=None,
    )
