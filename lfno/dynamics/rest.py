"""A state-space model's state of rest: its equilibrium under a constant input."""

import torch
from torch import Tensor

from lfno.dynamics import fixed_point
from lfno.dynamics.state_space import StateSpace

NEWTON_STEPS = 30
SHARES = 1.0, 0.5, 0.1, 0.01, 0.0  # Of a Newton step; the one that leaves the least rate is taken.
CONVERGED = 1e-6  # A step this short, relative to the state, leaves an error of its square.
_FROZEN = 0.1  # A mode whose rate times the duration is below this is an integrator.
MOST_STEPS = 4096  # Of settling, which only has to choose among several equilibria.


def rest_state(
    model: StateSpace, guess: Tensor, inputs: Tensor, step: float, duration: float
) -> Tensor:
    """Return the (batch, state) at which dz/dt = 0 under (batch, input), differentiably.

    Of several equilibria it is the one that the model settles near from `guess`. An integrator has
    none, and keeps the guess's value. `duration` is that of the windows that trained the model.
    """
    with torch.no_grad():
        frozen, state = frozen_modes(model, guess, duration), guess
        if model.units:
            steps = min(round(duration / step) + 1, MOST_STEPS)
            drive = inputs[:, None, None].expand(-1, steps, 3, -1)
            settled = fixed_point.march(model, guess, drive, step)[0][:, -1]
            usable = settled.isfinite().all(1) & (frozen == 0)
            state = torch.where(usable[:, None], settled, guess)
        shares = guess.new_tensor(SHARES)[:, None, None]
        for _ in range(NEWTON_STEPS):
            inverse = _inverse(model.jacobian(state, inputs), frozen)
            trials = state - shares * torch.einsum("bij,bj->bi", inverse, model.rate(state, inputs))
            left = model.rate(trials, inputs.expand(len(trials), -1, -1)).norm(dim=2)
            best = left.nan_to_num(torch.inf).argmin(0)
            state, before = trials[best, torch.arange(len(state))], state
            if (state - before).norm() <= CONVERGED * (1 + state.norm()):
                break
    if not torch.is_grad_enabled():
        return state
    # This adds zero, with the gradient that the implicit function theorem gives.
    rate = model.rate(state, inputs)
    return state - torch.einsum("bij,bj->bi", inverse, rate - rate.detach())


def frozen_modes(model: StateSpace, guess: Tensor, duration: float) -> Tensor:
    """Count, for each of (batch, state), the modes that are integrators under no input."""
    inputs = guess.new_zeros(len(guess), model.hidden.shape[1] - len(model.dynamics) - 1)
    speeds = torch.linalg.eigvals(model.jacobian(guess, inputs).nan_to_num()).abs()
    return (speeds * duration < _FROZEN).sum(1)


def _inverse(jacobians: Tensor, frozen: Tensor) -> Tensor:
    """Return each matrix's pseudo-inverse, with its `frozen` smallest singular values left out."""
    left, values, right = torch.linalg.svd(jacobians.nan_to_num())
    size = values.shape[1]
    kept = (torch.arange(size) < size - frozen[:, None]) & (values > 0)
    return right.mT @ (torch.where(kept, 1 / values, 0)[..., None] * left.mT)
