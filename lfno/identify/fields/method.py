"""Identifying a field's equation: a weak form to start from, the search, and a last descent."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from lfno.dynamics.field_picard import FieldPicard
from lfno.dynamics.naming import by_name
from lfno.errors import InputError
from lfno.identify.effort import Effort
from lfno.identify.fields.fitter import Fitter
from lfno.identify.fields.model import Model, natural_sizes, observations, store_deviations
from lfno.identify.fields.move import moves
from lfno.identify.fields.observed import LONGEST, PIECE, Observed
from lfno.identify.fields.opening import first_model, linear_model
from lfno.identify.fields.resolution import resolved
from lfno.identify.fields.simulation import Problem
from lfno.identify.marquardt import FIRST_DAMPING, Status, minimise
from lfno.identify.method import Found, Method, Refinement
from lfno.identify.search import improve
from lfno.inference.blueprint import Blueprint
from lfno.inference.surrogate import Surrogate

log = logging.getLogger(__name__)

_BUDGET_AN_AXIS = 75.0
_WORK_A_STEP = 2.5  # A step of the refinement takes as many shots as about this much work allows.
_FEWEST_SHOTS = 4
_MOST_EXACT_SHOTS = 16  # With no noise to average out, more would say the same.
_FEWEST_FRAMES = 2
_SMOOTHED_SHOTS = 3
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
            fitter = Fitter(blueprint, spec, data, effort, tolerance)
            first = first_model(fitter)
            by_name(fitter.given.get("forbid", []), first.operator.vocabulary)  # Refuses a typo.
            log.info("search: %s: validation error %.3g", first, first.evidence.validation)
            best, stop = improve(
                first, moves(fitter), effort, tolerance=tolerance, prepare=partial(resolved, fitter)
            )
            best = _on_longer_pieces(fitter, best)
            linear = linear_model(fitter, best)
        return Found(best.surrogate, linear.surrogate, stop, {"piece": fitter.piece})

    def refinement(self, surrogate: Surrogate, notes: dict[str, Any]) -> Refinement:
        return FieldRefinement(surrogate, self._observed(surrogate), notes)

    def _observed(self, surrogate: Surrogate) -> Observed:
        data = self.experiments
        return Observed(surrogate, data.train, data.validation, data.spacing[0])


def _on_longer_pieces(fitter: Fitter, model: Model) -> Model:
    """Lengthen the pieces for as long as only noise is left, since each start costs precision."""
    while (piece := fitter.piece) and piece < min(LONGEST, fitter.data.train.steps):
        if not (model.leaves_only_noise and fitter.effort.left):
            break
        fitter.lay_out(2 * piece)
        train, validation = fitter.shots
        longer = fitter.as_it_is(replace(fitter.changed(model), train=train, validation=validation))
        if longer.evidence.training < _PREDICTABLE * model.evidence.training:
            longer = fitter.fit(longer)
        if not longer.leaves_only_noise:
            fitter.lay_out(piece)
            break
        model = longer
    return model


# Which terms exist depends on the boundary and the species, which are not known yet.
_UNNAMED: dict[str, Any] = {"terms": [], "known": None, "driven": None}


class FieldRefinement(Refinement):
    """Levenberg-Marquardt on as many shots as a few seconds allow."""

    def __init__(self, surrogate: Surrogate, data: Observed, notes: dict[str, Any]) -> None:
        self._surrogate = surrogate
        operator = _on_the_cpu(surrogate)
        shows_its_state = operator.order == 1 and operator.species == len(operator.readout)
        needs_cutting = shows_its_state and data.is_long and data.is_scarce
        piece = notes.get("piece", PIECE if needs_cutting else None)
        shots = data.shots(data.train, piece)
        self._sizes = natural_sizes(operator, data.smoothed(shots[:_SMOOTHED_SHOTS]))
        if not data.is_noisy:
            shots = shots.varied(_MOST_EXACT_SHOTS)
        count = notes.get("shots") or self._affordable(
            Problem(operator, shots, self._sizes, Effort())
        )
        self._shots = shots.varied(count)
        if notes.get("amplitudes") is not None:
            self._shots = replace(self._shots, amplitudes=notes["amplitudes"].cpu())
        self._notes = {
            "piece": piece,
            "shots": count,
            "damping": notes.get("damping", FIRST_DAMPING),
        }

    def step(self) -> tuple[float, bool]:
        operator = _on_the_cpu(self._surrogate)
        problem = Problem(operator, self._shots, self._sizes, Effort())
        solution = minimise(
            problem,
            problem.vector(),
            prior=problem.prior(),
            steps=1,
            damping=self._notes["damping"],
        )
        self._shots, self._notes["damping"] = problem.store(solution.weights), solution.damping
        simulation = problem(solution.weights)
        store_deviations(simulation, solution, observations(simulation))
        self._surrogate.operator.load_state_dict(operator.state_dict())
        could_gain = (
            solution.status is Status.OUT_OF_STEPS and solution.loss > FieldMethod.tolerance
        )
        return solution.loss, could_gain

    def notes(self) -> dict[str, Any]:
        return self._notes | {"amplitudes": self._shots.amplitudes}

    @staticmethod
    def _affordable(problem: Problem) -> int:
        """Return how many shots one step can take, from the work that a few of them are."""
        shared, shots = problem.split(problem.vector())
        problem.misfit(shared, shots[:1])
        for_one = problem.effort.spent
        problem.misfit(shared, shots[[0, 0]])
        for_each = max(problem.effort.spent - 2 * for_one, np.finfo(float).eps)
        unknowns = len(shared) + (0 if shots.amplitudes is None else shots.amplitudes.shape[1])
        return int(np.clip(_WORK_A_STEP / (for_each * (unknowns + 2)), _FEWEST_SHOTS, len(shots)))


def _on_the_cpu(surrogate: Surrogate) -> FieldPicard:
    """Return a copy of the operator in float64, wherever training has put it."""
    with torch.random.fork_rng(devices=[]):
        operator = Surrogate(surrogate.blueprint, surrogate.spec).operator
    operator.load_state_dict(surrogate.operator.state_dict())
    return operator
