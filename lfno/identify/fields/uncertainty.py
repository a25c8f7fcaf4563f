"""How well a fit has determined an equation, and how much it has left that is not noise."""

import math
from dataclasses import replace

import numpy as np
import torch

from lfno.identify.fields.model import observations
from lfno.identify.fields.noise import shared_power
from lfno.identify.fields.simulation import Simulation
from lfno.identify.marquardt import Solution

_MARGIN = 1.5  # On the misfit that noisy starts explain, since a few draws estimate it.


def store_uncertainty(simulation: Simulation, solution: Solution) -> None:
    """Give the operator its standard deviations, and its `unexplained` error."""
    problem, operator = simulation.problem, simulation.problem.operator
    if solution.information is None or not operator.has_named_terms:
        return
    scatter, carried = _from_held_starts(simulation, solution.information)
    covariance = solution.covariance(observations(simulation)) + scatter
    deviations = torch.from_numpy(np.sqrt(np.diag(covariance).clip(0)) * problem.sizes())
    names = np.array(problem.names)
    operator.deviations.copy_(deviations[names == "reaction.coefficients"])
    operator.spectrum_deviations[operator.learned()["spectrum"]] = deviations[names == "spectrum"]
    structure = max(shared_power(simulation.misfit) - _MARGIN * carried, 0)
    operator.unexplained.fill_(simulation.loss * math.sqrt(structure))


def _from_held_starts(simulation: Simulation, information: np.ndarray) -> tuple[np.ndarray, float]:
    """Return what noise does in starts that a fit took as exact.

    That is a covariance of the weights, and a share of the misfit's power.
    """
    shots = simulation.shots
    if shots.patterns is None or shots.amplitudes is not None:
        return np.zeros_like(information), 0.0
    freed = replace(shots, amplitudes=shots.patterns.new_zeros(len(shots), len(shots.patterns)))
    curvature = Simulation(simulation.problem, simulation.shared, freed).linearise().curvature
    shifts = np.linalg.solve(information, np.concatenate(curvature.arms).T)
    return shifts @ shifts.T, float(np.einsum("nkk->", curvature.starts))
