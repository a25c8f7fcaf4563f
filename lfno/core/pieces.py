"""A channel filter that is given its record piece by piece."""

import torch
from torch import Tensor


class InPieces:
    """x + Re Σ s, where each pole follows s[n] = (1 + ρ) s[n-1] + a x[n] + b x[n-1] + c x[n-2].

    `recurrence` is (channel, pole, 4), with ρ, a, b and c. `memory` is what the piece before left:
    complex (batch, channel, *space, pole + 2), with the states and then the last two inputs. `done`
    counts the steps before this piece.
    """

    def __init__(self, recurrence: Tensor, memory: Tensor | None, done: int) -> None:
        self.recurrence, self.memory, self.done = recurrence, memory, done

    def __call__(self, signal: Tensor) -> Tensor:
        """Filter (batch, channel, time, *space), and keep the `memory` for the next piece."""
        channels, poles, _ = self.recurrence.shape
        rho, a, b, c = self.recurrence.view(channels, *[1] * (signal.ndim - 3), poles, 4).unbind(-1)
        inputs = signal.movedim(2, 0)[..., None].to(rho.dtype)
        if self.memory is None:
            self.memory = inputs.new_zeros(*inputs.shape[1:-1], poles + 2)
        state, before, earlier = self.memory.split([poles, 1, 1], dim=-1)
        states = []
        for step, now in enumerate(inputs, start=self.done):
            if step == 1:  # The first step is a line, as in the quadrature of `green`.
                earlier = 2 * before - now
            if step > 0:
                state = state + (rho * state + a * now + b * before + c * earlier)
            states.append(state)
            before, earlier = now, before
        self.memory = torch.cat([state, before, earlier], dim=-1)
        return signal + torch.stack(states, dim=2).real.sum(-1)
