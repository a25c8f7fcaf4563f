"""Modes and windows that are fine enough for a model's error to be its equation's."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from lfno.dynamics.field_picard import MAX_NODES
from lfno.identify.evidence import LEAST_GAIN, is_better
from lfno.identify.fields.fitter import Fitter
from lfno.identify.fields.geometry import Options
from lfno.identify.fields.model import Model
from lfno.identify.fields.simulation import Problem, Simulation

_MORE_MODES = 1.35  # The factor of one refinement, which about doubles the work in two dimensions.
_MODES_A_POINT = 3  # More could only follow detail that the grid leaves open.
_WINDOWS_A_STEP = 64  # More would spend the budget on a single fit.
_PROBING_HALVINGS = 6  # Reach from one step to the shortest window.
_FINEST_SHARE = 0.01  # Of the noise. A start that holds some of it converges no further.
_PROBED_STEPS = 9  # A few windows show the stiffness, which is worst at the start.
_LOST = 0.5  # A model this far off is wrong or blows up, and finer steps would only slow it.
_OF_THE_ERROR = 0.25  # A smaller numerical error adds under 3% to a model's own.
_WALLS = "dirichlet", "neumann"  # Between two alike, either kind of eigenfunction can serve.
_TESTED_SHOTS = 4  # A numerical error shows on any few.
_HARMLESS = 2.0  # Standard errors. Little of a numerical error looks like a coefficient's effect.
_LAST_REFINEMENTS = 3  # Near a wall the response may never settle, and each one slows the model.
_POLISHING_STEPS = 4  # The weights were right, but for what they made up for.


def with_contracting_window(fitter: Fitter, model: Model) -> tuple[Model, float]:
    """Shorten the window until the iteration mostly settles. Also return a few steps' error."""
    glimpse = model.train[:_TESTED_SHOTS].until(_PROBED_STEPS)
    problem = Problem(model.operator, glimpse, None, fitter.effort)
    misfit, windows = problem.misfit(*problem.split(problem.vector()), halvings=_PROBING_HALVINGS)
    if (error := float(problem.rows(misfit).norm())) > _LOST + fitter.data.noise:
        return model, error
    lengths = np.diff([time for time, _ in windows.sizes]) * model.operator.duration
    window = model.options["max_step"]
    while window > 1.5 * np.median(lengths) and (shorter := _halved(window, model.train.step)):
        window = shorter
    if window != model.options["max_step"]:
        model = fitter.changed(model, max_step=window)
    return model, error


def resolved(fitter: Fitter, model: Model) -> Model:
    """Refine space and time, and fit again, for as long as they account for much of the error."""
    too_far = _LOST + fitter.data.noise
    while (
        model.evidence.validation < too_far and fitter.effort.left and not fitter.is_content(model)
    ):
        finer = _fine_enough(fitter, model)
        if finer is model:
            break
        finer = fitter.fit(finer, _POLISHING_STEPS)
        if is_better(model.evidence, finer.evidence):
            break
        # A faint gain still counts, since finer steps leave the equation as simple as it was.
        gained = is_better(*(replace(x.evidence, least_gain=LEAST_GAIN) for x in (finer, model)))
        model = finer
        if not gained:
            break
    return model


def unbiased(fitter: Fitter, model: Model, piece: int | None) -> Model:
    """Refine a model that leaves only noise, which hides errors that still bias a coefficient."""
    if model.train.amplitudes is None or not model.leaves_only_noise:
        return model
    shots = fitter.data.shots(fitter.data.train, piece, model.operator)[:_TESTED_SHOTS]
    # Noise gives a start a roughness that no modes resolve, and that diffusion soon takes away.
    early = torch.arange(shots.steps // 2)
    here = fitter.simulate(model, replace(shots, weights=shots.weights.index_fill(2, early, 0)))
    matters = _HARMLESS * here.loss / math.sqrt(model.evidence.observations)
    for _ in range(_LAST_REFINEMENTS):
        if not (finer := _finer(fitter, model, here, matters)):
            break
        model, here = finer
    return model


def _fine_enough(fitter: Fitter, model: Model) -> Model:
    """Refine, with the same weights, until the response stops moving or the error stops falling."""
    # An error of 1 / √n of the noise can move a coefficient by one standard deviation.
    share = np.clip(1 / math.sqrt(model.evidence.observations), _FINEST_SHARE, _OF_THE_ERROR)
    here = fitter.simulate(model, model.train[:_TESTED_SHOTS])
    while fitter.effort.left > 0:
        matters = max(share * here.loss, _OF_THE_ERROR * fitter.tolerance)
        if not (finer := _finer(fitter, model, here, matters)):
            break
        before, (model, here) = here.loss, finer
        if here.loss > before / 2:
            break  # The weights now hold it back, and a fit will show whether more would help.
    return model


def _finer(
    fitter: Fitter, model: Model, here: Simulation, matters: float
) -> tuple[Model, Simulation] | None:
    """Refine space and then time, each if that moves the response by more than `matters`.

    In that order, since the shorter waves may need shorter windows than the others did.
    """
    finer = None
    for alternatives in _refinements(fitter, model):
        trials = [fitter.changed(model, **options) for options in alternatives]
        runs = [fitter.simulate(trial, here.shots) for trial in trials]
        best = int(runs[-1].loss < (1 - LEAST_GAIN) * runs[0].loss)
        if (runs[best].residuals - here.residuals).norm() > matters:
            model, here = finer = trials[best], runs[best]
    return finer


def _refinements(fitter: Fitter, model: Model) -> Iterator[list[Options]]:
    """Yield a finer space and a finer time, each as one or two ways to have it."""
    size = model.options["size"]
    pairs = zip(size, fitter.spec.shape[1:], strict=True)
    larger = [
        min(2 * math.ceil(_MORE_MODES * n / 2), _MODES_A_POINT * points) for n, points in pairs
    ]
    if "size" not in fitter.given and larger != size and math.prod(larger) <= MAX_NODES:
        # Waves converge slowly where a source or a slope meets a wall, and polynomials elsewhere.
        other = "trigonometric" if model.options["kind"] == "polynomial" else "polynomial"
        sides = model.operator.box.ends
        has_a_choice = "kind" not in fitter.given and any(x == y in _WALLS for x, y in sides)
        yield (
            [{"size": larger}, {"size": larger, "kind": other}]
            if has_a_choice
            else [{"size": larger}]
        )
    shorter = _halved(model.options["max_step"], model.train.step)
    if "max_step" not in fitter.given and shorter:
        yield [{"max_step": shorter}]


def _halved(window: float, step: float) -> float | None:
    """Return about half of a window that still tiles the steps, or None past the shortest."""
    if window > 1.5 * step:
        return step * (round(window / step) // 2)
    return window / 2 if window > 1.5 * step / _WINDOWS_A_STEP else None
