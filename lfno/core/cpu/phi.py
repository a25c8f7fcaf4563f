"""`phi_functions` of complex64 values, which torch takes a hundred small operations over."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lfno.core.dispatch import as_array, kernel

NEAR_ZERO = 0.5
"""Within this, the closed forms lose their digits, and a series takes their place."""
SERIES_TERMS = 14
"""Exact to float64 there."""


class PhiFunctions(torch.autograd.Function):
    """Stack φ₁, φ₂ and φ₃ on a new last axis."""

    @staticmethod
    def forward(ctx: Any, z: Tensor) -> Tensor:
        values, ctx.slopes = z.new_empty(*z.shape, 3), z.new_empty(*z.shape, 3)
        _write(as_array(z).ravel(), values.view(-1, 3).numpy(), ctx.slopes.view(-1, 3).numpy())
        return values

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return torch.linalg.vecdot(ctx.slopes, gradient)


@kernel()
def _write(arguments: np.ndarray, values: np.ndarray, slopes: np.ndarray) -> None:
    """By φ_k = z φ_(k+1) + 1 / k!, and φ_k' = φ_k - k φ_(k+1), in float64."""
    for index in range(len(arguments)):
        z: complex = np.complex128(arguments[index])
        square = z.real * z.real + z.imag * z.imag
        if square < NEAR_ZERO * NEAR_ZERO:
            series = 1 + 0j
            for n in range(SERIES_TERMS + 3, 4, -1):
                series = 1 + series * (z * (1 / n))
            fourth = series * (1 / 24)
            third = z * fourth + 1 / 6
            second = z * third + 1 / 2
            first = z * second + 1
        else:
            size, inverse = math.exp(z.real), complex(z.real / square, -z.imag / square)
            first = complex(size * math.cos(z.imag) - 1, size * math.sin(z.imag)) * inverse
            second = (first - 1) * inverse
            third = (second - 1 / 2) * inverse
            fourth = (third - 1 / 6) * inverse
        values[index, 0], slopes[index, 0] = first, first - second
        values[index, 1], slopes[index, 1] = second, second - 2 * third
        values[index, 2], slopes[index, 2] = third, third - 3 * fourth
