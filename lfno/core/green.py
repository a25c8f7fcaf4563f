"""A causal Green function on a time grid: the quadrature of ∫₀ᵗ G(t - τ) x(τ) dτ.

Over each step, x is the parabola through the step's two ends and the sample before them (a
line on the first step), and its product with G is integrated exactly. The rule is causal, third
order, and stays right for poles far faster than the grid.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from lfno.core.convolution import Convolution
from lfno.core.dispatch import constant


def quadrature_taps(phi: Tensor) -> Tensor:
    """Turn φ₁, φ₂, φ₃ on the last axis into one step's weights on x[n], x[n-1] and x[n-2]."""
    return phi @ _parabola(phi.dtype, phi.device)


@constant
def _parabola(dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor([[0, 1, 0], [0.5, 0, -0.5], [1, -2, 1]], dtype=dtype, device=device)


class GreenFunction(NamedTuple):
    """Quadrature weights that map (batch, group, in, time) to (batch, group, out, time)."""

    weights: Tensor
    """(group, in, out, lags). Lags past the record's length are negative, counted from the end."""
    start: Tensor | None = None
    """(group, in, 2, out, time): extra weights on the first two samples, where the rule differs."""

    @classmethod
    def causal(cls, taps: Tensor) -> "GreenFunction":
        """Build the response from rest. `taps` is (group, in, out, 3, time): each tap's decay."""
        now, before, earlier = taps.unbind(-2)
        delayed = _delay(earlier)
        start = torch.stack([2 * delayed - now, -delayed], dim=2)
        return cls(now + _delay(before + delayed), start)

    @classmethod
    def periodic(cls, taps: Tensor) -> "GreenFunction":
        """Build the response to the record repeated for ever, from taps summed over periods."""
        now, before, earlier = taps.unbind(-2)
        return cls((now + (before + earlier.roll(1, -1)).roll(1, -1)).tile(2))

    def minus(self, periodic: "GreenFunction") -> "GreenFunction":
        """Subtract a periodic response from this causal one, which leaves the transient."""
        weights = pad(self.weights, (0, self.weights.shape[-1])) - periodic.weights
        return GreenFunction(weights, self.start)

    def plus_instant(self, matrix: Tensor) -> "GreenFunction":
        """Add an (in, out) map of the present sample, at no further cost per sample."""
        return self._replace(
            weights=self.weights + pad(matrix[..., None], (0, self.weights.shape[-1] - 1))
        )

    def chunk(self, count: int) -> list["GreenFunction"]:
        """Split the groups into `count` equal Green functions."""
        starts = [None] * count if self.start is None else self.start.chunk(count)
        return list(map(GreenFunction, self.weights.chunk(count), starts))

    def convolution(self, length: int) -> Convolution:
        """Prepare it for records of `length` samples."""
        return Convolution.of(self.weights, self.start, length)

    def __call__(self, signal: Tensor) -> Tensor:
        return self.convolution(signal.shape[-1])(signal)


def _delay(sequence: Tensor) -> Tensor:
    return pad(sequence, (1, -1))
