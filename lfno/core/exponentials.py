"""Exponentials and their integrals, for scalars and for matrices.

The φ-functions are φ_k(z) = ∫₀¹ exp(z(1 - s)) s^(k-1) / (k-1)! ds: what a pole z makes of a
polynomial input over one step.
"""

import math

import torch
from torch import Tensor

from lfno.core.cpu.phi import NEAR_ZERO, SERIES_TERMS, PhiFunctions
from lfno.core.dispatch import constant, tuned_float32

_NEGLIGIBLE = -36.0  # Below float64's precision, yet two such factors are no denormal float32.


def phi_functions(z: Tensor) -> Tensor:
    """Return φ₁, φ₂ and φ₃ of a complex tensor, stacked on a new last axis."""
    if tuned_float32(z):
        return PhiFunctions.apply(z)
    small = z.abs() < NEAR_ZERO
    # Each branch gets a harmless value where the other applies, so gradients stay finite.
    near, far = torch.where(small, z, 0.25), torch.where(small, 1.0, z)
    series = torch.linalg.vander(near.flatten(), N=SERIES_TERMS) @ _series(z.dtype, z.device)
    first = (far.exp() - 1) / far
    second = (first - 1) / far
    closed = torch.stack([first, second, (second - 0.5) / far], dim=-1)
    return torch.where(small[..., None], series.view_as(closed), closed)


@constant
def _series(dtype: torch.dtype, device: torch.device) -> Tensor:
    rows = [[1 / math.factorial(n + k) for k in (1, 2, 3)] for n in range(SERIES_TERMS)]
    return torch.tensor(rows, dtype=dtype, device=device)


def matrix_phi_functions(matrix: Tensor) -> Tensor:
    """Return exp, φ₁, φ₂ and φ₃ of matrices as (..., n, n, 4), by one larger exponential."""
    size = matrix.shape[-1]
    chain = torch.diag(matrix.new_ones(3 * size), size)
    augmented = chain + torch.nn.functional.pad(matrix, (0, 3 * size, 0, 3 * size))
    return torch.linalg.matrix_exp(augmented)[..., :size, :].unflatten(-1, (4, size)).mT


def exponential_sums(z: Tensor, amplitudes: Tensor, length: int, *, real: bool) -> Tensor:
    """Return Σ_p amplitudes[..., k, p] exp(n z[..., p]) for n < length, as (..., k, length).

    With n = qa + b, exp(nz) = exp(qaz) exp(bz), so the sum over poles is a matrix product of
    two tables of about √length powers, and no tensor is poles × length.
    """
    block = math.isqrt(length - 1) + 1
    blocks = -(-length // block)
    lags = torch.arange(block, dtype=z.real.dtype, device=z.device)
    table = powers(z[..., None, :], torch.cat([lags, block * lags[:blocks]])[:, None])
    fine, coarse = table.split([block, blocks], dim=-2)
    left = (amplitudes[..., None, :] * coarse[..., None, :, :]).flatten(-3, -2)
    if real:  # Re(ab) is the dot product of a and conj(b) as real pairs.
        left, fine = as_pairs(left), as_pairs(fine.conj().resolve_conj())
    return (left @ fine.mT).unflatten(-2, (-1, blocks)).flatten(-2)[..., :length]


def powers(z: Tensor, lags: Tensor) -> Tensor:
    """Return exp(lags z)."""
    # Real exp, cos and sin vectorise; torch's complex exp does not.
    size, angle = (z.real * lags).clamp(min=_NEGLIGIBLE).exp(), z.imag * lags
    return torch.complex(size * angle.cos(), size * angle.sin())


def as_pairs(values: Tensor) -> Tensor:
    """Interleave the real and imaginary parts along the last axis."""
    return torch.view_as_real(values).flatten(-2)
