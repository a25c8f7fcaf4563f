"""Duhamel's formula over one window, for each eigenfunction of the linear part.

The source is the polynomial through its values at Lobatto's nodes in time, and its product with
the Green function is integrated exactly, however fast the mode.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import scipy.special
import torch
from numpy.polynomial import Legendre
from torch import Tensor

from lfno.core.dispatch import constant
from lfno.core.space.line import lobatto

_GAUSS_POINTS, _FAST = 32, 24.0  # Gauss's rule is exact to float64 for an exponent up to here.
_APART = 1e-4  # The least distance kept between a second-order mode's two poles, in windows.


class Spectrum(NamedTuple):
    """ċ + rate c = source, or with `damping` c̈ + damping ċ + rate c = source.

    Both are (..., species, mode).
    """

    rates: Tensor
    damping: Tensor | None = None

    @property
    def order(self) -> int:
        """The number of states in a mode: c, then ċ."""
        return 1 if self.damping is None else 2

    def weights(self, window: float, times: Sequence[float], nodes: int) -> Tensor:
        """Return the map from (the states at 0, the source at each node) to the states at `times`.

        Times are shares of the window. The result is (..., species, state, time, known, mode).
        """
        if self.damping is None:
            return _first_order(-self.rates, window, tuple(times), nodes).unsqueeze(-4)
        rates, mean = self.rates.double(), -self.damping.double() / 2
        square, least = mean**2 - rates, (_APART / window) ** 2
        gap = torch.where(square.abs() < least, least, square).to(torch.complex128).sqrt()
        upper, lower = (_first_order(mean + s * gap, window, tuple(times), nodes) for s in (1, -1))
        # Sylvester's formula: f(A) = even + odd (A - mean), for A = [[0, 1], [-rate, -damping]].
        gap, mean, rates = (x[..., None, None, :] for x in (gap, mean, rates))
        even, odd = (upper + lower).real / 2, ((upper - lower) / (2 * gap)).real
        position = torch.cat([(even - mean * odd)[..., :1, :], odd], dim=-2)
        velocity = torch.cat([-rates * odd[..., :1, :], even + mean * odd], dim=-2)
        return torch.stack([position, velocity], dim=-4).to(self.rates.dtype)


def apply(weights: Tensor, known: Tensor, total: Tensor | None = None) -> Tensor:
    """Add (..., time, known, mode) weights times (..., known, mode) values to `total`."""
    for weight, value in zip(weights.unbind(-2), known.split(1, dim=-2), strict=True):
        total = weight * value if total is None else torch.addcmul(total, weight, value)
    assert total is not None
    return total


@cache
def time_nodes(count: int) -> tuple[float, ...]:
    """Return where in a window the source is evaluated."""
    return tuple(lobatto(count)[0].tolist())


@constant
def resampling(count: int, scale: float, shift: float) -> Tensor:
    """Return the matrix from a source at its nodes t to the same polynomial at scale t + shift."""
    return torch.tensor(_lagrange(count, scale * np.array(time_nodes(count)) + shift))


def _first_order(poles: Tensor, window: float, times: tuple[float, ...], nodes: int) -> Tensor:
    """Return exp(pole t) and ∫₀ᵗ exp(pole (t - τ)) ℓ(τ) dτ, as (..., time, 1 + node, mode)."""
    wide = poles.to(torch.promote_types(poles.dtype, torch.float64))
    spans = window * wide.new_tensor(times)[:, None]
    exponents = spans * wide[..., None, :]
    shortened = torch.stack([resampling(nodes, time, 0.0) for time in times]).to(wide)
    forced = spans[..., None] * _moments(exponents, nodes) @ shortened
    return torch.cat([exponents.exp()[..., None, :], forced.mT], dim=-2).to(poles.dtype)


def _moments(z: Tensor, nodes: int) -> Tensor:
    """Return ∫₀¹ exp(z (1 - s)) ℓ(s) ds for each Lagrange polynomial ℓ, on a new last axis."""
    lags, gauss, at_start, at_end = (table.to(z) for table in _tables(nodes))
    fast = (z.abs() > _FAST)[..., None]
    # Each branch gets a harmless value where the other applies, so gradients stay finite.
    near, far = torch.where(fast, 0, z[..., None]), torch.where(fast, z[..., None], -_FAST)
    powers = (1 / far).expand(*z.shape, nodes).cumprod(-1)
    by_parts = far.exp() * (powers @ at_start) - powers @ at_end
    return torch.where(fast, by_parts, (near * lags).exp() @ gauss)


@constant
def _tables(nodes: int) -> tuple[Tensor, ...]:
    """Return Gauss's lags and weights, and every derivative of each ℓ at 0 and at 1."""
    points, weights = scipy.special.roots_sh_legendre(_GAUSS_POINTS)
    ends = np.array([_lagrange(nodes, np.array([0.0, 1.0]), order) for order in range(nodes)])
    tables = 1 - points, weights[:, None] * _lagrange(nodes, points), ends[:, 0], ends[:, 1]
    return tuple(map(torch.tensor, tables))


def _lagrange(count: int, times: np.ndarray, derivative: int = 0) -> np.ndarray:
    """Return the nodes' Lagrange polynomials, or a derivative of them, as (time, node)."""
    nodes = time_nodes(count)
    basis = (Legendre.fit(nodes, values, count - 1) for values in np.eye(count))
    return np.stack([polynomial.deriv(derivative)(times) for polynomial in basis], axis=1)
