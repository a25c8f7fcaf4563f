"""A grey box's substeps and interpolation. If either is wrong, the constants make up for it."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from lfno.identify.evidence import is_better
from lfno.identify.grey.fitter import GreyFitter
from lfno.identify.rigs import weighing
from lfno.identify.rigs.fitter import Fit
from lfno.identify.rigs.residuals import Problem

_MOST_SUBSTEPS = 64
_SMOOTH = 4.0  # Halving the step cuts the integrator's error by more than this, but for a jump.
_MINOR = 0.1  # The share of the error that the integrator may then account for.
_DECISIVE = 3.0  # A gain in log likelihood, which makes a model twenty times as likely.
_EXACTLY = {"steps": 60, "gain": 1e-6}


def resolved(fitter: GreyFitter, problem: Problem) -> Problem:
    """Split the step until the integrator's error is one that the data could not show."""
    coarse, before = problem.simulate(), math.inf
    while "max_step" not in fitter.given and problem.model.sampling.substeps < _MOST_SUBSTEPS:
        finer = _resampled(fitter, problem, substeps=2 * problem.model.sampling.substeps)
        fine = finer.simulate()
        if not (coarse.blew_up or fine.blew_up):
            times = min(fine.misfit.shape[1], coarse.misfit.shape[1])
            changes = np.nan_to_num(fine.misfit[:, :times] - coarse.misfit[:, :times])
            # The typical window decides, since a chaotic one is moved by anything.
            change = float(np.median(np.sqrt((changes**2).mean((1, 2)))))
            unseen = max(fine.loss / math.sqrt(weighing.observations(fine)), fitter.tolerance)
            if change < unseen or before / _SMOOTH < change < _MINOR * fine.loss:
                break
            before = change
        problem, coarse = finer, fine
    return problem


def finished(fitter: GreyFitter, problem: Problem) -> Fit:
    """Descend to the end, under whichever interpolation of the input fits best."""

    def fitted(problem: Problem) -> Fit:
        problem, solution = fitter.descend(problem, **_EXACTLY)
        return fitter.weigh(problem, solution.freedom)

    best = fitted(resolved(fitter, problem))
    problem = fitter.problem(best.model, best.starts, 1)
    if "interpolation" in fitter.given or not best.model.sampling.taps:
        return best
    for rule in ("hold", "linear", "sinc"):
        other = fitted(_resampled(fitter, problem, interpolation=rule))
        ours, theirs = best.evidence, other.evidence
        # Where the data cannot tell, a rougher rule would bias the constants for nothing.
        is_likelier = theirs.training < ours.training * math.exp(-_DECISIVE / ours.observations)
        # Looking ahead costs the user something, so it has to lower the error too.
        if is_better(theirs, ours) if rule == "sinc" else is_likelier:
            best = other
    return best


def _resampled(fitter: GreyFitter, problem: Problem, **changes: Any) -> Problem:
    sampling = replace(problem.model.sampling, **changes)
    return fitter.problem(replace(problem.model, sampling=sampling), problem.starts, 1)
