"""The descent on more of the data, after a search has chosen the terms."""

from typing import Any

import numpy as np
import torch

from lfno.dynamics.field_picard import FieldPicard
from lfno.identify.effort import Effort
from lfno.identify.fields.model import natural_sizes
from lfno.identify.fields.observed import PIECE, Observed
from lfno.identify.fields.simulation import Problem
from lfno.identify.fields.uncertainty import store_uncertainty
from lfno.identify.marquardt import FIRST_DAMPING, Status, minimise
from lfno.identify.method import Refinement
from lfno.inference.surrogate import Surrogate

_WORK_A_STEP = 2.5  # A step takes as many shots as about this much work allows.
_FEWEST_SHOTS = 4  # However dear they are, since fewer would say less than the search saw.
_STEPS_WITH_STARTS = 6
_GAIN, _UNSURE = 1e-3, 10.0  # It ends at this share of the loss, or in χ² if that is less.
_MOST_EXACT_SHOTS = 16  # With no noise to average out, more would say the same.


class FieldRefinement(Refinement):
    """Levenberg-Marquardt on as many shots as a few seconds allow."""

    def __init__(
        self, surrogate: Surrogate, data: Observed, notes: dict[str, Any], tolerance: float
    ) -> None:
        self._surrogate, self._tolerance = surrogate, tolerance
        operator = _on_the_cpu(surrogate)
        shows_its_state = operator.order == 1 and operator.species == len(operator.readout)
        needs_cutting = shows_its_state and data.is_long and data.is_scarce
        piece = notes.get("piece", PIECE if needs_cutting else None)
        shots = data.shots(data.train, piece, operator)
        self._sizes = natural_sizes(operator, data.smoothed(shots[:_FEWEST_SHOTS]))
        if not data.is_noisy:
            shots = shots.varied(_MOST_EXACT_SHOTS)
        count = notes.get("shots") or self._affordable(
            Problem(operator, shots, self._sizes, Effort())
        )
        self._shots = shots.varied(count)
        if (known := notes.get("amplitudes")) is not None and self._shots.amplitudes is not None:
            self._shots.amplitudes[: len(known)] = known[:count]  # A search saw the first few.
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
            # New starts are rough, and until they settle the coefficients make up for them.
            steps=1 if self._shots.amplitudes is None else _STEPS_WITH_STARTS,
            gain=min(_GAIN, _UNSURE / problem.counted),
            damping=self._notes["damping"],
        )
        self._shots, self._notes["damping"] = problem.store(solution.weights), solution.damping
        store_uncertainty(problem(solution.weights), solution)
        self._surrogate.operator.load_state_dict(operator.state_dict())
        could_gain = solution.status is Status.OUT_OF_STEPS and solution.loss > self._tolerance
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
