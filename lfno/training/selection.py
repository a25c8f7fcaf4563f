"""Choosing the few samples that a search fits its candidates on."""

import copy

import torch
from torch import Tensor

from lfno.data import Trajectories
from lfno.operators.picard import Picard
from lfno.training.least_squares import LeastSquares

_CALM_SHARE, _PROBES, _NUDGE = 0.72, 2, 1e-8
_LIVELY = 0.25


def calmest(operator: Picard, problem: LeastSquares) -> Tensor:
    """Return the samples whose errors change least with the weights.

    The rest pass near a separatrix or a resonance. They bend the loss so sharply that they hold
    the optimiser to tiny steps.
    """
    residuals, change = problem.simulate(operator).residuals, torch.zeros(len(problem.lengths))
    for _ in range(_PROBES):
        nudged = copy.deepcopy(operator)
        nudged.dynamics.data += _NUDGE * torch.randn_like(nudged.dynamics)
        change += (problem.simulate(nudged).residuals - residuals).flatten(1).norm(dim=1)
    return change.nan_to_num(torch.inf).argsort(stable=True)[
        : max(1, round(_CALM_SHARE * len(change)))
    ]


class Variety:
    """Picks samples whose responses differ as much as can be."""

    def __init__(self, responses: Tensor) -> None:
        centred = (responses - responses.mean(0)).flatten(1).double()
        self.distances = torch.cdist(centred, centred)

    def pick(self, count: int, among: Tensor | None = None) -> Tensor:
        """Take, each time, the sample farthest from those taken so far."""
        allowed = set(range(len(self.distances)) if among is None else among.tolist())
        picks = [min(allowed)]
        while len(picks) < count and (left := sorted(allowed - set(picks))):
            picks.append(left[int(self.distances[picks][:, left].amin(0).argmax())])
        return torch.tensor(picks)


def steps_until_lively(data: Trajectories) -> int:
    """Return how many time steps it takes for a good part of the responses' motion to happen."""
    motion = (
        data[:64]
        .bridged()
        .response.diff(dim=2)
        .square()
        .movedim(2, 0)
        .flatten(1)
        .nansum(1)
        .cumsum(0)
    )
    return int((motion < _LIVELY * motion[-1]).sum()) + 2
