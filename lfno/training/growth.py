"""Fitting one Picard operator from a cold start, and enlarging a fitted one."""

import math
from functools import partial
from itertools import islice

import torch

from lfno.operators.picard import Picard
from lfno.training.least_squares import BLOWN_UP, LeastSquares
from lfno.training.marquardt import descend

RIDGE = 1e-4
_GROWTH, _STEPS_A_ROUND, _PATIENCE = 1.3, 20, 4
# Fitting a short horizon any closer than this buys hidden dynamics that are wildly unstable.
_CLOSE_ENOUGH = 1e-3
_STUCK = 1e3  # A damping at which steps no longer move.
_FIRST_STEPS = 12
_ASTRAY = 0.5  # A misfit, in deviations of the response.
_REACH = 3.0  # Polynomials turn linear at this multiple of their largest argument in training.


class Fitter:
    """Runs Levenberg-Marquardt, and counts its `work`, so that a budget repeats on any machine.

    A unit of work is about a second on two cores.
    """

    def __init__(self) -> None:
        self.work, self.ridge = 0.0, RIDGE

    def descend(
        self,
        operator: Picard,
        problem: LeastSquares,
        steps: int,
        gain: float,
        damping: float = 1e-6,
        enough: float = 0.0,
    ) -> tuple[float, float]:
        """Step until three in a row gain less than that share. Return the loss and the damping.

        A loss that is small `enough` also stops it.
        """
        weights, evaluate = list(operator.parameters(False)), partial(problem.simulate, operator)
        size = sum(weight.numel() for weight in weights)
        per_row = 0.3 + size / 70 + len(operator.readout) * (size / 130) ** 2
        here = evaluate()
        if (loss := here.loss) <= enough:
            return loss, damping
        path = descend(weights, evaluate, gain=gain, damping=damping, ridge=self.ridge, here=here)
        for loss, damping in islice(path, steps):  # noqa: B007
            self.work += 8e-3 + 1.5e-6 * per_row * int(problem.lengths.sum())
            if loss <= enough:
                break
        return loss, damping

    def grow_horizon(self, operator: Picard, whole: LeastSquares, give_up: float) -> bool:
        """Fit ever longer starts of the samples, each for as long as its simulation stays close.

        A sample that blows up is cut back. Return false once the error is above `give_up`, or the
        horizon stops growing.
        """
        lengths, damping = (whole.weights > 0).int().argmax(1) + _FIRST_STEPS, 1e-2
        reached = [0] * _PATIENCE
        while (total := int(lengths.sum())) > 1.1 * reached[-_PATIENCE]:
            reached.append(max(total, reached[-1]))
            part = whole.until(lengths)
            damping = min(max(damping, 1e-4), 1e-2)
            loss, damping = self.descend(
                operator, part, _STEPS_A_ROUND, 0.07, damping, _CLOSE_ENOUGH
            )
            if loss > give_up or (damping > _STUCK and give_up < math.inf):
                return False
            if (lengths >= whole.lengths).all():
                return True
            ahead = whole.until((_GROWTH * lengths).long() + 1).simulate(operator)
            cautious = torch.minimum((1.1 * lengths).long() + 1, ahead.steps_within(BLOWN_UP))
            lengths = torch.maximum(ahead.steps_within(_ASTRAY), cautious).clamp(min=2)
        return total > 0.8 * int(whole.lengths.sum())


@torch.no_grad()
def embed(small: Picard, large: Picard) -> None:
    """Make an operator with more states or units compute what `small` does."""
    size, grown, inputs = len(small.dynamics), len(large.dynamics), small.in_channels + 1
    units = torch.cat(
        [(large.kinds == kind).nonzero()[:count, 0] for kind, count in enumerate(small.units)]
    )
    reads = torch.cat([torch.arange(size), grown + torch.arange(inputs)])
    features = torch.cat([reads, grown + inputs + units])
    large.dynamics[size:, :size].normal_(std=0.25)
    large.dynamics[:size], large.readout[:], large.hidden[units] = 0, 0, 0
    large.dynamics[:size, features] = small.dynamics
    large.readout[:, features] = small.readout
    large.hidden[units[:, None], reads] = small.hidden
    large.start[:size] = small.start


@torch.no_grad()
def balance(operator: Picard, problem: LeastSquares) -> None:
    """Rescale the states to unit size, which changes no output, so that new units see them all."""
    states = problem.simulate(operator).states[problem.weights > 0]
    scale = states.square().mean(0).sqrt().nan_to_num(1, 1).clamp(1e-3, 1e3)
    for weight in (operator.dynamics, operator.hidden, operator.readout):
        weight[:, : len(scale)] *= scale
    for weight in (operator.dynamics, operator.start):
        weight.div_(scale[:, None])


@torch.no_grad()
def limit_reach(operator: Picard, problem: LeastSquares) -> None:
    """Let the polynomial units turn linear well outside the range that they were fitted on."""
    simulation = problem.simulate(operator)
    _, arguments = operator.state_space().arguments(simulation.states, problem.drive[:, :, 0])
    sound = torch.arange(arguments.shape[1]) < simulation.steps_within(BLOWN_UP)[:, None]
    if sound.any():
        operator.reach.copy_(_REACH * arguments[sound].abs().amax(0))
