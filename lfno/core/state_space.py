"""A nonlinear state-space model and its exponential Runge-Kutta step, in plain torch.

With φ = (z, f, 1) and the features e = (φ, σ(hidden φ)), the model is dz/dt = dynamics e and
y = readout e. The first columns of `dynamics` are the linear part A, which is integrated exactly.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from lfno.core.dispatch import constant
from lfno.core.exponentials import matrix_phi_functions

TANH, SQUARE, CUBE = range(3)
STAGE_TIMES = (0, 1, 1, 2)  # Which of a step's start, middle and end each stage reads.


class StateSpace(NamedTuple):
    """The weights of the model, in physical time."""

    dynamics: Tensor
    """(state, feature)"""
    hidden: Tensor
    """(unit, state + input + 1)"""
    readout: Tensor
    """(output, feature)"""
    kinds: Tensor
    """(unit,): `TANH`, `SQUARE` or `CUBE`."""
    reach: Tensor
    """(unit,): past ± this argument a polynomial goes on in a line, and so cannot run away."""

    @property
    def linear(self) -> Tensor:
        """The matrix A."""
        return self.dynamics[:, : len(self.dynamics)]

    def arguments(self, state: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return φ, and what the units receive. Both inputs have their channels last."""
        phi = torch.cat([state, inputs, torch.ones_like(state[..., :1])], dim=-1)
        return phi, phi @ self.hidden.T

    def features(self, state: Tensor, inputs: Tensor) -> Tensor:
        """Return e."""
        phi, x = self.arguments(state, inputs)
        near = x.clamp(-self.reach, self.reach)
        polynomial = near * torch.where(
            self.kinds == SQUARE, 2 * x - near, near * (3 * x - 2 * near)
        )
        return torch.cat([phi, torch.where(self.kinds == TANH, x.tanh(), polynomial)], dim=-1)

    def rate(self, state: Tensor, inputs: Tensor) -> Tensor:
        """Return dz/dt."""
        return self.features(state, inputs) @ self.dynamics.T

    def jacobian(self, state: Tensor, inputs: Tensor) -> Tensor:
        """Return the derivative of dz/dt by z, as (..., state, state)."""
        phi, x = self.arguments(state, inputs)
        near = x.clamp(-self.reach, self.reach)
        polynomial = torch.where(self.kinds == SQUARE, 2 * near, 3 * near**2)
        slopes = torch.where(self.kinds == TANH, 1 - x.tanh() ** 2, polynomial)
        gains = self.dynamics[:, phi.shape[-1] :] * slopes[..., None, :]
        return self.linear + gains @ self.hidden[:, : len(self.dynamics)]

    def nonlinearity(self, state: Tensor, inputs: Tensor) -> Tensor:
        """Return N = dz/dt - A z."""
        size = len(self.dynamics)
        return self.features(state, inputs)[..., size:] @ self.dynamics[:, size:].T

    def observe(self, state: Tensor, inputs: Tensor) -> Tensor:
        """Return y."""
        return self.features(state, inputs) @ self.readout.T

    def advance(self, tableau: Tensor, state: Tensor, stage_inputs: Tensor) -> Tensor:
        """Take one step from states (..., state), with inputs (..., 3, input)."""
        known = state
        for row, time in zip(tableau, STAGE_TIMES, strict=True):
            known = torch.cat([known, self.nonlinearity(state, stage_inputs[..., time, :])], dim=-1)
            state = known @ row[:, : known.shape[-1]].T
        return state


def etd_tableau(linear: Tensor, step: float) -> Tensor:
    """Return Krogstad's ETDRK4 as (4, state, 5 state).

    Row i maps (z, N₁, ..., N₄) to the next stage's state; the last gives the next step's.
    """
    scales, mixing = _krogstad(linear.dtype, linear.device)
    phi = matrix_phi_functions(step * scales * linear)  # (2, state, state, 4)
    blocks = torch.einsum("ijsk,sabk->iajb", mixing, phi)
    return torch.cat([blocks[:, :, 0], step * blocks[:, :, 1:].flatten(2)], dim=2)


@constant
def _krogstad(dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the two step fractions, and each block's weights on their exp, φ₁, φ₂ and φ₃."""
    mixing = torch.zeros(4, 5, 2, 4)
    half, whole = mixing.unbind(2)
    half[:2, 0, 0] = whole[2:, 0, 0] = 1
    half[0, 1, 1] = 0.5
    half[1, 1:3, 1:3] = torch.tensor([[0.5, -1], [0, 1]])
    whole[2, 1:4, 1:3] = torch.tensor([[1, -2], [0, 0], [0, 2]])
    whole[3, 1:, 1:] = torch.tensor([[1, -3, 4], [0, 2, -4], [0, 2, -4], [0, -1, 4]])
    return torch.tensor([0.5, 1.0]).view(2, 1, 1).to(device, dtype), mixing.to(device, dtype)
