"""Adding units: many guesses of every element are screened, and the most promising are fitted."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from lfno.dynamics.element import Element, Signals, elements, named
from lfno.identify.rigs.fitter import Fit, Fitter
from lfno.identify.rigs.jobs import each, refits
from lfno.identify.rigs.model import Model
from lfno.identify.rigs.move import move
from lfno.identify.rigs.screening import Screen

_MOST_UNITS = 48
_COMPANION = 0.15  # A further unit is added if it promises this share of the gain so far.
_KINDS_TRIED = 3
_WORTH_GENERALITY = (
    1.5  # The simple form is tried first, unless the general one promises this more.
)
_COMPARING = 0.03  # The share of the budget that comparing them may take.
_MOST_SCREENED = 900  # Weights, which bounds the time that a screen takes.
_FIRST_DAMPING = 1e-2  # A new unit's arguments are far from right, so its first steps are short.
Guess = tuple[Element, np.ndarray]


@move(rank=40, nonlinear=True)
def add_units(fitter: Fitter, fit: Fit) -> Iterator[Fit]:
    """Add a few units of one element: the likeliest elements in turn, and then tanh."""
    model = fit.model
    if "units" in fitter.given or len(model.units) >= _MOST_UNITS:
        return
    forms = [model.general] if model.general or "general" in fitter.given else [False, True]
    shaped = [replace(fit, model=model.in_form(general=x)) for x in forms]
    plans = list(each(fitter, [partial(_plan, fit=x) for x in shaped]))
    if plans[-1].gain > _WORTH_GENERALITY * plans[0].gain:
        plans.reverse()
    # With no noise to tell the forms apart, the simple one gets every chance first.
    rounds = [plan.models for plan in plans]
    if fitter.own_starts:
        rounds = [[x for alike in zip_longest(*rounds) for x in alike if x is not None]]
    for models in rounds:
        # The screen only guesses. While fits are cheap they are compared, before any is offered.
        patience, fits = fitter.effort.spent + _COMPARING * fitter.effort.budget, []
        for count, grown in enumerate(refits(fitter, fit, models, damping=_FIRST_DAMPING), start=1):
            fits.append(grown)
            if fitter.effort.spent > patience or count == len(models):
                yield from sorted(fits, key=lambda trial: _cost(trial, fit))
                fits = []


class _Plan(NamedTuple):
    """Models with new units, the likeliest first, and the most that the screen promises."""

    models: list[Model]
    gain: float


def _plan(fitter: Fitter, fit: Fit) -> _Plan:
    model, signals = fit.model, signals_of(fitter, fit)
    guesses = [(kind, rows) for kind in elements().values() for rows in kind.propose(signals)]
    affordable = max(_MOST_SCREENED // (model.size + len(model.readout)), len(elements()))
    guesses = [guesses[index] for index in fitter.random.permutation(len(guesses))[:affordable]]
    if (screen := screened(fitter, fit, guesses)) is None:
        return _Plan([], 0.0)
    most, tanh = 2 + len(model.units) // 2, named("tanh")
    teams = {kind: _team(screen.choose(_of(kind, guesses), most)) for kind in elements().values()}
    ranked = sorted(teams, key=lambda kind: -teams[kind][1])
    likeliest = [kind for kind in ranked if kind is not tanh or kind is ranked[0]][:_KINDS_TRIED]
    choices = [teams[kind][0] for kind in likeliest]
    choices.append(screen.choose(_of(tanh, guesses), most + 2))
    promising = filter(screen.is_promising, choices)
    models = [with_units(model, [guesses[index] for index, _ in x]) for x in promising]
    return _Plan(models, teams[ranked[0]][1])


def _of(kind: Element, guesses: Sequence[Guess]) -> list[int]:
    return [index for index, guess in enumerate(guesses) if guess[0] is kind]


def _cost(trial: Fit, fit: Fit) -> float:
    """Rank by the expected error. Of two that are close, fewer units leave more room to grow."""
    extra = len(trial.model.units) - len(fit.model.units)
    return trial.evidence.log_error(fit.evidence.observations) + _COMPANION / 3 * extra


def with_given_units(fitter: Fitter, fit: Fit) -> Fit:
    """Add the units that the user asked for, each from the best of several guesses."""
    general = fitter.given.get("general", True)
    fit = replace(fit, model=fit.model.in_form(general=general))
    signals, wanted = signals_of(fitter, fit), Counter(fitter.given["units"])
    guesses = [(kind, rows) for kind in wanted.elements() for rows in kind.propose(signals)]
    screen, chosen = screened(fitter, fit, guesses), []
    for kind, count in wanted.items():
        own = _of(kind, guesses)
        chosen += [index for index, _ in screen.choose(own, count)] if screen else own[:count]
    grown = with_units(fit.model, [guesses[index] for index in chosen])
    return fitter.refit(fit, grown, damping=_FIRST_DAMPING)


def with_units(model: Model, guesses: Sequence[Guess]) -> Model:
    """Add several units."""
    for element, rows in guesses:
        model = model.with_unit(element, rows)
    return model


def signals_of(fitter: Fitter, fit: Fit) -> Signals:
    """Return what a new unit could listen to in a fitted model."""
    model, visited = fit.model, np.nan_to_num(fitter.simulate(fit).visited())
    size, reads = model.size, model.reads
    mean, covariance = visited.mean(0), np.cov(visited.T, bias=True)
    dynamics, _, readout = model.matrices()
    audible = np.arange(reads) < (reads - 1 if model.general else size)

    def standardised(rows: np.ndarray) -> np.ndarray:
        rows = rows * audible
        rows[:, -1] = -rows @ mean
        deviations = np.sqrt(np.einsum("ij,jk,ik->i", rows, covariance, rows).clip(min=0))
        return rows / np.where(deviations > 1e-12, deviations, 1)[:, None]

    identity = np.eye(reads)
    return Signals(
        outputs=standardised(readout[:, :reads]),
        velocities=standardised(readout[:, :size] @ dynamics[:, :reads]),
        inputs=standardised(identity[size:-1] if model.general else identity[:0]),
        states=standardised(identity[:size]),
        one=identity[-1],
        covariance=covariance,
        random=fitter.random,
    )


def screened(fitter: Fitter, fit: Fit, guesses: Sequence[Guess]) -> Screen | None:
    """Return what some new units would gain, if that can be afforded."""
    model = with_units(fit.model, guesses)
    problem = fitter.problem(model, fit.starts, fit.stride)
    free = problem.free.copy()
    free[fit.model.first_argument[-1] : model.first_argument[-1]] = False  # They move nothing yet.
    problem = replace(problem, free=free)
    if not fitter.can_afford(problem) or not np.isfinite(fit.evidence.training):
        return None
    features = np.arange(free.shape[1]) - model.reads - len(fit.model.units)
    return Screen(problem, [free & (features == index) for index in range(len(guesses))])


def _team(chosen: list[tuple[int, float]]) -> tuple[list[tuple[int, float]], float]:
    """Return the first guesses that each add enough, and their gain less a toll on each."""
    team, total = [], 0.0
    for index, gain in chosen:
        if gain <= _COMPANION * total:
            break
        team.append((index, gain))
        total += gain
    return team, total * (1 - _COMPANION) ** len(team)
