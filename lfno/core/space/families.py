"""Orthonormal functions on [0, 1], as the φ and ψ of the Picard paper's Definition 1."""

import math
from typing import Literal

import numpy as np
import scipy.sparse
import scipy.special
import torch
from torch import Tensor

from lfno.core.dispatch import constant
from lfno.core.space.line import End, Trigonometric

Family = Literal["fourier", "haar", "legendre", "eigen"]


def functions(family: Family, count: int, x: np.ndarray, boundary: End | None = None) -> np.ndarray:
    """Return the first functions as (function, point).

    `eigen` gives the Laplacian's eigenfunctions for a `boundary`, and with none, as in time,
    Legendre's polynomials.
    """
    if family == "haar":
        return np.array([_haar(index, np.minimum(x, 1 - 1e-12)) for index in range(count)])
    if family == "fourier" or (family == "eigen" and boundary):
        end = boundary if family == "eigen" and boundary else "periodic"
        return Trigonometric(1.0, (end, end), count + 1).modes(x)[:count]
    degrees = np.arange(count)[:, None]
    return np.sqrt(2 * degrees + 1) * scipy.special.eval_sh_legendre(degrees, x)


@constant
def on_grid(
    family: Family, count: int, points: int, boundary: End | None, closed: bool
) -> tuple[Tensor, Tensor]:
    """Return ⟨ψ, ·⟩ as (point, function), and φ as (function, point), in float64.

    The inner product is with the lines through the grid's values, so it does not alias.
    """
    x = np.linspace(0, 1, points, endpoint=closed)
    cells = 2 ** math.ceil(math.log2(16 * max(points, count)))
    fine = (np.arange(cells) + 0.5) / cells
    place = fine * points if boundary == "periodic" else np.interp(fine, x, np.arange(points))
    left, share = np.divmod(place, 1)
    ends = np.r_[left, (left + 1) % points].astype(int), np.tile(np.arange(cells), 2)
    hats = scipy.sparse.coo_array((np.r_[1 - share, share], ends), shape=(points, cells))
    analysis = hats.tocsr() @ functions(family, count, fine, boundary).T / cells
    return torch.tensor(analysis), torch.tensor(functions(family, count, x, boundary))


def _haar(index: int, x: np.ndarray) -> np.ndarray:
    if index == 0:
        return np.ones_like(x)
    level = 2 ** (index.bit_length() - 1)
    within = x * level - (index - level)
    return math.sqrt(level) * np.where(within < 0.5, 1.0, -1.0) * ((within >= 0) & (within < 1))
