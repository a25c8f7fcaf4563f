"""A nonlinear state-space model and its exponential Runge-Kutta step, in plain torch.

With φ = (z, f, 1) and the features e = (φ, units(hidden φ)), the model is dz/dt = dynamics e and
y = readout e. The first columns of `dynamics` are the linear part A, which is integrated exactly.
"""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from lfno.core.dispatch import constant
from lfno.core.exponentials import matrix_phi_functions
from lfno.dynamics.element import Element

STAGE_TIMES = (0, 1, 1, 2)  # Which of a step's start, middle and end each stage reads.
SLOTS = 5  # What a stage's state is made from: z, and the nonlinearity at each of four stages.


class StateSpace(NamedTuple):
    """The weights of the model, in physical time."""

    dynamics: Float[Tensor, "state feature"]
    hidden: Float[Tensor, "argument state+input+1"]
    readout: Float[Tensor, "output feature"]
    reach: Float[Tensor, " unit"]
    """See `Element.evaluate`."""
    units: tuple[Element, ...]

    @property
    def linear(self) -> Float[Tensor, "state state"]:
        """The matrix A."""
        return self.dynamics[:, : len(self.dynamics)]

    def features(
        self, state: Float[Tensor, "... state"], inputs: Float[Tensor, "... input"]
    ) -> Float[Tensor, "... feature"]:
        """Return e."""
        phi = torch.cat([state, inputs, torch.ones_like(state[..., :1])], dim=-1)
        return torch.cat([phi, *(value for _, (value, *_) in self._evaluated(phi))], dim=-1)

    def slopes(self, state: Tensor, inputs: Tensor) -> Float[Tensor, "... feature state+input+1"]:
        """Return the derivative of e by φ."""
        phi = torch.cat([state, inputs, torch.ones_like(state[..., :1])], dim=-1)
        parts = [torch.diag_embed(torch.ones_like(phi))]
        for rows, (_, *slopes) in self._evaluated(phi):
            by_argument = torch.stack(torch.broadcast_tensors(*slopes), dim=-1)
            parts.append((by_argument[..., None] * rows).sum(-2))
        return torch.cat(parts, dim=-2)

    def jacobian(self, state: Tensor, inputs: Tensor) -> Float[Tensor, "... state state"]:
        """Return the derivative of dz/dt by z."""
        return self.dynamics @ self.slopes(state, inputs)[..., : len(self.dynamics)]

    def _evaluated(self, phi: Tensor) -> Iterator[tuple[Tensor, tuple[Tensor, ...]]]:
        """For each run of like units, yield their rows of `hidden`, and their values and slopes."""
        hidden, reach = self.hidden, self.reach
        for element, alike in groupby(self.units):
            count = len(list(alike))
            rows = hidden[: count * element.arguments].unflatten(0, (count, -1))
            yield rows, element.apply([phi @ row.T for row in rows.unbind(1)], reach[:count])
            hidden, reach = hidden[count * element.arguments :], reach[count:]

    def rate(self, state: Tensor, inputs: Tensor) -> Tensor:
        """Return dz/dt."""
        return self.features(state, inputs) @ self.dynamics.T

    def nonlinearity(self, state: Tensor, inputs: Tensor) -> Tensor:
        """Return N = dz/dt - A z."""
        size = len(self.dynamics)
        return self.features(state, inputs)[..., size:] @ self.dynamics[:, size:].T

    def observe(self, state: Tensor, inputs: Tensor) -> Tensor:
        """Return y."""
        return self.features(state, inputs) @ self.readout.T

    def advance(
        self,
        tableau: Float[Tensor, "4 state state slot"],
        state: Float[Tensor, "... state"],
        stage_inputs: Float[Tensor, "... 3 input"],
    ) -> Float[Tensor, "... state"]:
        """Take one step."""
        known = [state]
        for row, time in zip(tableau, STAGE_TIMES, strict=True):
            known.append(self.nonlinearity(state, stage_inputs[..., time, :]))
            state = torch.stack(known, -1).flatten(-2) @ row[..., : len(known)].flatten(1).T
        return state


def etd_tableau(
    linear: Float[Tensor, "... state state"], step: float
) -> Float[Tensor, "... 4 state state slot"]:
    """Return Krogstad's ETDRK4 for a matrix A, or for several.

    Row i maps (z, N₁, ..., N₄) to the next stage's state; the last gives the next step's.
    """
    fractions, mixing = krogstad(linear.dtype, linear.device)
    phi = matrix_phi_functions(step * fractions * linear.unsqueeze(-3))
    blocks = torch.einsum("ijsk,...sabk->...iabj", mixing, phi)
    return torch.cat([blocks[..., :1], step * blocks[..., 1:]], dim=-1)


@constant
def krogstad(dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the two step fractions, and each slot's weights on their exp, φ₁, φ₂ and φ₃."""
    mixing = torch.zeros(4, SLOTS, 2, 4)
    half, whole = mixing.unbind(2)
    half[:2, 0, 0] = whole[2:, 0, 0] = 1
    half[0, 1, 1] = 0.5
    half[1, 1:3, 1:3] = torch.tensor([[0.5, -1], [0, 1]])
    whole[2, 1:4, 1:3] = torch.tensor([[1, -2], [0, 0], [0, 2]])
    whole[3, 1:, 1:] = torch.tensor([[1, -3, 4], [0, 2, -4], [0, 2, -4], [0, -1, 4]])
    return torch.tensor([0.5, 1.0]).view(2, 1, 1).to(device, dtype), mixing.to(device, dtype)
