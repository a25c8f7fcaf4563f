"""Learned units in a grey box's rates. Whether they gain anything tests the physics."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from lfno.dynamics.element import elements
from lfno.identify.grey.fitter import GreyFitter, correction_of
from lfno.identify.rigs.fitter import Fit
from lfno.identify.rigs.moves.units import screened, signals_of, with_units
from lfno.identify.search import Move, Stop, improve

_TRIED = 3  # Of the guesses that promise most, each of another element.
_DRAWS = 3  # Of each element's guesses, since any state may be the one that it should read.
_FIRST_DAMPING = 1e-2  # A new unit's arguments are far from right, so its first steps are short.


def corrected(fitter: GreyFitter, fit: Fit, most: int) -> tuple[Fit, Stop]:
    """Add units one at a time, for as long as the evidence favours them."""
    move = Move(partial(_add_a_unit, fitter, most))
    return improve(fit, [move], fitter.effort, tolerance=fitter.tolerance)


def _add_a_unit(fitter: GreyFitter, most: int, fit: Fit) -> Iterator[Fit]:
    if sum(correction_of(fit.model).values()) >= most:
        return
    signals = signals_of(fitter, fit)
    signals = replace(signals, outputs=signals.states, velocities=signals.states)
    kinds = list(elements().values())
    guesses = [(kind, rows) for kind in kinds * _DRAWS for rows in kind.propose(signals)]
    if (screen := screened(fitter, fit, guesses)) is None:
        if fit.evidence.training < np.inf:  # What is left would not pay for the trial.
            fitter.effort.charge(fitter.effort.left)
        return
    own = ([index for index, (x, _) in enumerate(guesses) if x is kind] for kind in kinds)
    best = sorted((screen.choose(among, 1)[0] for among in own if among), key=lambda x: -x[1])
    models = [with_units(fit.model, [guesses[index]]) for index, _ in best[:_TRIED]]
    fits = [fitter.refit(fit, model, damping=_FIRST_DAMPING, gain=1e-3) for model in models]
    yield from sorted(fits, key=lambda x: np.nan_to_num(x.evidence.training, nan=np.inf))
