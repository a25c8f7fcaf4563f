"""The window that the Picard paper's proof allows, with r = s = ∞."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from lfno.core.space.eigenbasis import Eigenbasis

CONTRACTION = 0.5


def lipschitz(function: Callable[[np.ndarray], np.ndarray], radius: float) -> float:
    """Return the largest slope of a function on ±radius."""
    u = np.linspace(-radius, radius, 2001)
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.abs(np.diff(function(u)) / np.diff(u)), nan=np.inf).max())


def semigroup_bound(basis: Eigenbasis, rates: Tensor, longest: float) -> float:
    """Return C_L of Assumption 1: the largest ‖S(t)‖ on L∞, once the modes resolve the kernel."""
    count = len(rates)
    sources = basis.analyse(torch.eye(count, dtype=torch.float64))
    resolved = min(longest, 40 / float(rates.real.max().clamp(min=1e-300)))
    norms = (
        basis.synthesise(sources * (-time * rates).exp()).abs().sum(0).max()
        for time in np.geomspace(resolved, longest, 6).tolist()
    )
    return max(1.0, float(max(norms)))


def proved_window(
    remainder: Callable[[np.ndarray], np.ndarray], radius: float, bound: float
) -> float | None:
    """Return the longest T ≤ 1 that meets Equation 23 and contracts by half, over all balls M.

    `bound` is C_L, and C_F M^(p-1) is read as the remainder's largest slope on the ball. There is
    no such T where F(0) ≠ 0, which Assumption 2 rules out.
    """
    if remainder(np.zeros(1))[0] != 0:
        return None
    windows = []
    for ball in 2 * bound * radius * np.geomspace(1.01, 8, 40):
        slope = max(lipschitz(remainder, ball), 1e-300)
        stays_inside = (ball - 2 * bound * radius) / (2 * bound * (1 + slope * ball))
        windows.append(min(stays_inside, CONTRACTION / (2 * bound * slope), 1.0))
    return float(max(windows))
