"""Networks of one variable, which stand for the nonlinearity F in a constructed operator."""

import torch
from torch import Tensor, nn


class ReLUNetwork(nn.Module):
    """The lines through F's values at even knots on ±`reach`: one ReLU neuron for each knot.

    It is evaluated by finding the knot, at a cost that does not grow with the neurons.
    """

    depth = 1

    def __init__(self, pieces: int, reach: float) -> None:
        super().__init__()
        self.pieces, self.reach, self.neurons = pieces, reach, pieces + 1
        self.values = nn.Parameter(torch.zeros(pieces + 1, dtype=torch.float64))

    @property
    def knots(self) -> Tensor:
        """Where the values lie."""
        return torch.linspace(-self.reach, self.reach, self.pieces + 1, dtype=torch.float64)

    def forward(self, u: Tensor) -> Tensor:
        position = (u + self.reach) * (self.pieces / (2 * self.reach))
        piece = position.detach().nan_to_num().clamp(0, self.pieces - 1).long()
        return torch.addcmul(self.values[piece], self.values.diff()[piece], position - piece)

    def layers(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return w, b, a and c of the same function as c + Σ a relu(w u + b)."""
        slopes = self.values.diff() * (self.pieces / (2 * self.reach))
        signs = torch.cat([-slopes.new_ones(1), torch.ones_like(slopes)])
        knots = torch.cat([self.knots[:1], self.knots[:-1]]).to(slopes)
        gains = torch.cat([-slopes[:1], slopes[:1], slopes.diff()])
        return signs, -signs * knots, gains, self.values[0]


class ReQUNetwork(nn.Module):
    """A polynomial with no constant term, exactly, by Horner's rule on ReQU(t) = max(0, t)².

    A product takes four neurons, and four more carry u to the next layer.
    """

    def __init__(self, degree: int) -> None:
        super().__init__()
        self.depth = max(degree - 1, 1)
        self.neurons = 8 * self.depth - 4
        self.values = nn.Parameter(torch.zeros(degree, dtype=torch.float64))
        """The coefficients of u, u², and so on."""

    def forward(self, u: Tensor) -> Tensor:
        *lower, highest = self.values.unbind()
        total = highest * u
        for coefficient in reversed(lower):
            total = (_square(total + coefficient + u) - _square(total + coefficient - u)) / 4
        return total


def _square(t: Tensor) -> Tensor:
    return t.relu().square() + (-t).relu().square()
