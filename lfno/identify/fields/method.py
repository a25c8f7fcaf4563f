"""Identifying a field's equation: a weak form to start from, the search, and a last descent."""

import logging
import math
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from lfno.dynamics.naming import by_name
from lfno.errors import InputError
from lfno.identify.effort import Effort
from lfno.identify.fields.fitter import Fitter
from lfno.identify.fields.model import Model
from lfno.identify.fields.move import moves
from lfno.identify.fields.observed import Observed
from lfno.identify.fields.opening import first_model, linear_model
from lfno.identify.fields.refinement import FieldRefinement
from lfno.identify.fields.resolution import resolved, unbiased
from lfno.identify.method import Found, Method, Refinement
from lfno.identify.search import improve
from lfno.inference.blueprint import Blueprint
from lfno.inference.surrogate import Surrogate

log = logging.getLogger(__name__)

_BUDGET_AN_AXIS = 75.0  # A fit on a line then ends within two minutes.
_FEWEST_FRAMES = 2
# Which terms exist depends on the boundary and the species, which are not known yet.
_UNNAMED: dict[str, Any] = {"terms": [], "known": None, "driven": None}
_FEW_SAMPLES = 8  # With fewer, what they share by chance or by design looks like physics.
_ROUGH = 0.05  # A model that misses so much, noise aside, lacks something that no term supplies.
_A_DISCOVERY = 2.0  # Terms that are real lower the error by more than this factor.
_LONGEST_PIECE = 256  # Frames. Over more, a start costs next to no precision.
_PREDICTABLE = 1.2  # A longer piece that a rough start misses by more is too chaotic to descend on.


class FieldMethod(Method):
    """Finds the simplest equation that validates."""

    tolerance = 2e-5

    def budget(self) -> float:
        return _BUDGET_AN_AXIS * (len(self.experiments.spec.shape) - 1)

    def search(self, blueprint: Blueprint, effort: Effort, tolerance: float, seed: int) -> Found:
        spec = self.experiments.spec
        if spec.shape[0] < _FEWEST_FRAMES:
            raise InputError(
                f"`picard` marches in time, so it needs {_FEWEST_FRAMES} frames, and this data has "
                f"{spec.shape[0]}. Use `--operator fno`."
            )
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            data = self._observed(Surrogate(blueprint.with_options(**_UNNAMED), spec))
            if data.has_unknown_starts and spec.warm_up is None:
                log.warning(
                    "search: the samples start in different states, which the model is not given. "
                    "`--data.history 1` starts each from its first frame."
                )
            fitter = Fitter(blueprint, spec, data, effort, tolerance)
            first = first_model(fitter)
            by_name(fitter.given.get("forbid", []), first.operator.vocabulary)  # Refuses a typo.
            log.info("search: %s: validation error %.3g", first, first.evidence.validation)
            best, stop = improve(
                first, moves(fitter), effort, tolerance=tolerance, prepare=partial(resolved, fitter)
            )
            if _is_patchwork(fitter, best, first):
                log.info("search: so few samples cannot confirm these gains; back to the start")
                best = first
            best, notes = _on_longer_pieces(fitter, best)
            linear, best = linear_model(fitter, best), unbiased(fitter, best, notes["piece"])
        return Found(best.surrogate, linear.surrogate, stop, notes)

    def refinement(self, surrogate: Surrogate, notes: dict[str, Any]) -> Refinement:
        return FieldRefinement(surrogate, self._observed(surrogate), notes, self.tolerance)

    def _observed(self, surrogate: Surrogate) -> Observed:
        data = self.experiments
        return Observed(surrogate, data.train, data.validation, data.spacing[0])


def _is_patchwork(fitter: Fitter, best: Model, first: Model) -> bool:
    """Whether the search found no law, but only patches for a few samples, which others break."""
    error = best.evidence.training
    is_rough = error * math.sqrt(best.structure) > _ROUGH
    has_grown = best.evidence.freedom > first.evidence.freedom
    gained_little = first.evidence.training < _A_DISCOVERY * error
    return len(fitter.data.train) < _FEW_SAMPLES and is_rough and has_grown and gained_little


def _on_longer_pieces(fitter: Fitter, model: Model) -> tuple[Model, dict[str, Any]]:
    """Lengthen the pieces for as long as only noise is left, since each start costs precision.

    Return the model, and the notes on its pieces from which a refinement goes on.
    """
    notes: dict[str, Any] = {"piece": fitter.piece}
    while (piece := fitter.piece) and piece < min(_LONGEST_PIECE, fitter.data.train.steps):
        if not (model.leaves_only_noise and fitter.effort.left):
            break
        fitter.lay_out(2 * piece, model.operator)
        train, validation = fitter.shots
        longer = fitter.as_it_is(replace(fitter.changed(model), train=train, validation=validation))
        if longer.evidence.training < _PREDICTABLE * model.evidence.training:
            longer = fitter.fit(longer)
        if not longer.leaves_only_noise:
            break
        model, notes = longer, {"piece": 2 * piece, "amplitudes": longer.train.amplitudes}
    return model, notes
