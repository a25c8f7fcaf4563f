"""Adding, swapping and dropping terms."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lfno.dynamics.term import Entry, Group
from lfno.identify.evidence import Evidence
from lfno.identify.fields.fitter import Fitter
from lfno.identify.fields.model import Model
from lfno.identify.fields.move import FieldMove
from lfno.identify.fields.regression import Regression, Subset
from lfno.identify.search import best_of

_MOST_NEW = 12  # Coefficients to weigh at once. Each costs a simulation, and slows all the others.
_HIGHEST_WITH_A_PROFILE = 2  # The order of a derivative that one may multiply.
_ROUNDING = 1e-14  # Of the normal equations, whose diagonal is scaled to 1.


class DropTerms(FieldMove):
    """Keep the fewest terms that do as well."""

    rank, simplifies, changes = 10, True, ("terms",)

    def propose(self, fitter: Fitter, model: Model) -> Iterator[Model]:
        yield from reselect(fitter, model, [])


class AddTerms(FieldMove):
    """Offer what the weak form suggests, and then the fluxes that it cannot see."""

    rank, sees_through_noise, changes = 30, True, ("terms",)

    def propose(self, fitter: Fitter, model: Model) -> Iterator[Model]:
        operator = model.operator
        if operator.species > fitter.outputs:
            return
        weak_form = fitter.weak_form(operator)
        if promising := _first_few(weak_form.promising(model.equation), model):
            yield from reselect(fitter, model, promising)
        if fluxes := fitter.fluxes(model):
            # Waves meet the boundary with no slope, so they cannot carry a flux.
            yield from reselect(fitter, model, fluxes, kind="polynomial")


class FlatProfiles(FieldMove):
    """Offer the linear terms, since a profile that is flat only stands in for one of them."""

    rank, simplifies, changes = 12, True, ("terms",)

    def propose(self, fitter: Fitter, model: Model) -> Iterator[Model]:
        owners = {entry.species for entry in model.equation if entry.term.shape}
        alone = [group[0] for group in fitter.library(model.operator) if len(group) == 1]
        linear = [x for x in alone if x.species in owners and x.term.degree == 1]
        if plain := [(x,) for x in linear if x.term.order <= _HIGHEST_WITH_A_PROFILE]:
            yield from reselect(fitter, model, plain)


class FinerProfiles(FieldMove):
    """Offer each profile its next set of shapes, whose detail the weak form's bumps blur."""

    rank, changes = 15, ("terms",)

    def propose(self, fitter: Fitter, model: Model) -> Iterator[Model]:
        present = model.equation.keys()
        finer: dict[Entry, Group] = {}
        for group in sorted(fitter.library(model.operator), key=len):
            if group[0] in present and not present >= set(group):
                finer.setdefault(group[0], group)
        for group in finer.values():
            yield from reselect(fitter, model, [group])


class _Choice(NamedTuple):
    subset: Subset
    evidence: Evidence


def reselect(
    fitter: Fitter, model: Model, offered: Sequence[Group], **options: str
) -> Iterator[Model]:
    """Yield the best choice among a model's terms and some others, if it is a new one.

    One Jacobian makes the simulation linear in them all, so that subsets are ranked with no fit.
    """
    equation = dict.fromkeys((x for group in offered for x in group), 0.0) | model.equation
    if not equation:
        return
    wide = fitter.changed(model, equation, **options)
    regression, columns, sizes, loss = _linearised(fitter, wide)
    present = [x for x in fitter.library(wide.operator) if columns.keys() >= set(x)]
    groups = [frozenset(columns[entry] for entry in group) for group in present]
    regression.eliminate(groups)
    regression.subset(
        g for g, x in zip(groups, present, strict=True) if model.equation.keys() >= set(x)
    )
    choices = []
    for subset in regression.path(groups, min(len(groups), _MOST_NEW)):
        error = math.hypot(loss * subset.residual, fitter.tolerance / 2)
        freedom = len(subset.columns | regression.required)
        evidence = replace(model.evidence, training=error, validation=error, freedom=freedom)
        choices.append(_Choice(subset, replace(evidence, least_gain=fitter.least_gain(error))))
    fitted = regression.coefficients(best_of(choices).subset.columns)
    chosen = {x: fitted[k] * sizes[k] * x.unit for x, k in columns.items() if k in fitted}
    if chosen.keys() == model.equation.keys():
        return
    # Far from the data a linear prediction can overshoot, and the old weights are a safer start.
    starts = chosen, {entry: equation[entry] for entry in chosen}
    trials = [fitter.changed(wide, start) for start in starts]
    yield fitter.fit(min(trials, key=lambda trial: fitter.simulate(trial).loss))


def _linearised(
    fitter: Fitter, model: Model
) -> tuple[Regression, dict[Entry, int], np.ndarray, float]:
    """Return the regression of the data on the weights' effects, in units of the present loss."""
    problem = fitter.problem(model)
    vector, count = problem.vector(), len(problem.names)
    simulation = problem(vector)
    curvature, gradient, _ = simulation.linearise()
    curvature = curvature.plus_diagonal(problem.prior())
    own = (gradient + problem.prior() * vector)[count:].reshape(*curvature.starts.shape[:2], 1)
    following = np.linalg.solve(curvature.starts, own)
    slope = gradient[:count] - np.einsum("nsw,nsk->w", curvature.arms, following)
    matrix = curvature.reduced()
    norms = np.sqrt(np.diag(matrix).clip(np.finfo(float).tiny))
    values, vectors = np.linalg.eigh(matrix / norms / norms[:, None])
    roots = np.sqrt(values.clip(_ROUNDING))
    effects, explained = roots[:, None] * vectors.T * norms, vectors.T @ (slope / norms) / roots
    unexplained = math.sqrt(max(1 - explained @ explained - np.sum(own * following), _ROUNDING))
    is_term = np.array(problem.names) == "reaction.coefficients"
    target, others = effects @ vector[:count] - explained, np.flatnonzero(~is_term).tolist()
    columns = dict(
        zip(model.operator.reaction.terms, np.flatnonzero(is_term).tolist(), strict=True)
    )
    return (
        Regression(effects, target, others, unexplained),
        columns,
        problem.sizes(),
        simulation.loss,
    )


def _first_few(groups: Sequence[Group], model: Model) -> list[Group]:
    """Take groups in order, and always the first, while their new coefficients are few enough."""
    taken: list[Group] = []
    for group in groups:
        new = {entry for each in [*taken, group] for entry in each} - model.equation.keys()
        if not taken or len(new) <= _MOST_NEW:
            taken.append(group)
    return taken
