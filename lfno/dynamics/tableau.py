"""`etd_tableau` compiled, for a search that needs thousands of them."""

import math

import numpy as np
import torch
from jaxtyping import Float, Int

from lfno.core.arrays import zeros
from lfno.core.dispatch import kernel
from lfno.dynamics.lanes import loop
from lfno.dynamics.state_space import SLOTS, krogstad

_SMALL, _TERMS = 0.25, 10  # For a matrix of this norm, so many terms of φ₃ are exact to rounding.
_MOST_DOUBLINGS = 64  # Only a matrix that is not finite needs more.
_MIXING = krogstad(torch.float64, torch.device("cpu"))[1].numpy()
_INVERSE_FACTORIALS = np.array([1 / math.factorial(k) for k in range(_TERMS + 4)])

Matrix = Float[np.ndarray, "state state"]
Tableau = Float[np.ndarray, "4 state state slot"]


def tableau(linear: Matrix, step: float) -> Tableau:
    """Return the tableau of any matrix."""
    return tableau_of_blocks(linear, np.array([0, len(linear)]), step)


def tableau_of_blocks(
    linear: np.ndarray, edges: Int[np.ndarray, " block+1"], step: float
) -> Tableau:
    """Return the tableau of a matrix that is zero outside some diagonal blocks."""
    size = edges[-1]
    result = np.zeros((4, size, size, SLOTS))
    _write_blocks(np.ascontiguousarray(linear), edges, float(step), _MIXING, result)
    return result


def tableau_change(linear: Matrix, change: Matrix, step: float) -> Tableau:
    """Return a tableau's derivative, along a change of its matrix."""
    # A function of [[A, dA], [0, A]] holds its own derivative in the upper right corner.
    size = len(linear)
    both = np.zeros((2 * size, 2 * size))
    both[:size, :size] = both[size:, size:] = linear
    both[:size, size:] = change
    return tableau(both, step)[:, :size, size:]


@kernel()
def _write_blocks(
    linear: np.ndarray, edges: np.ndarray, step: float, mixing: np.ndarray, result: np.ndarray
) -> None:
    for block in range(len(edges) - 1):
        first, size = edges[block], edges[block + 1] - edges[block]
        scaled, phi = zeros((size, size), np.float64), zeros((2, 4, size, size), np.float64)
        norm = 0.0
        for a in range(size):
            for b in range(size):
                scaled[a, b] = step * linear[first + a, first + b]
                norm += scaled[a, b] ** 2
        doublings = 1  # The last leads from half of the step to all of it.
        while not math.sqrt(norm) < _SMALL * 2.0**doublings and doublings < _MOST_DOUBLINGS:
            doublings += 1
        _series(scaled, 0.5**doublings, phi[(doublings + 1) % 2])
        for left in range(doublings, 0, -1):
            _double(phi[(left + 1) % 2], phi[left % 2])
        for i, slot, share, k in np.ndindex(mixing.shape):
            gain = mixing[i, slot, share, k] * (step if slot else 1.0)
            if gain != 0.0:
                for a in range(size):
                    for b in range(size):
                        result[i, first + a, first + b, slot] += gain * phi[share, k, a, b]


@loop
def _series(matrix: np.ndarray, scale: float, phi: np.ndarray) -> None:
    """Write exp, φ₁, φ₂ and φ₃ of a small matrix z, by φ_k = z φ_(k+1) + 1 / k!."""
    for k in range(_TERMS + 3, -1, -1):
        _multiply(scale, matrix, phi[(k + 1) % 4], phi[k % 4])
        for a in range(len(matrix)):
            phi[k % 4, a, a] += _INVERSE_FACTORIALS[k]


@loop
def _double(half: np.ndarray, whole: np.ndarray) -> None:
    """Skaflestad and Wright's 2^k φ_k(2z) = exp(z) φ_k(z) + Σ φ_j(z) / (k - j)!, for 0 < j ≤ k."""
    for k in range(4):
        _multiply(0.5**k, half[0], half[k], whole[k])
        for j in range(1, k + 1):
            for a in range(half.shape[1]):
                for b in range(half.shape[1]):
                    whole[k, a, b] += 0.5**k * _INVERSE_FACTORIALS[k - j] * half[j, a, b]


@loop
def _multiply(gain: float, left: np.ndarray, right: np.ndarray, product: np.ndarray) -> None:
    for a in range(len(left)):
        for b in range(len(left)):
            product[a, b] = 0.0
        for c in range(len(left)):
            factor = gain * left[a, c]
            for b in range(len(left)):
                product[a, b] += factor * right[c, b]
