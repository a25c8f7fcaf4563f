"""How well a basis expands the Green function: the errors of the Picard paper's Assumption 3."""

from typing import cast

import numpy as np
import torch
from torch import Tensor

from lfno.core.space import families
from lfno.core.space.families import Family
from lfno.errors import InputError
from lfno.parabolic.linear import LinearOperator


def kernel_errors(
    linear: LinearOperator, basis: Family, modes: int, window: float, cells: int = 256
) -> tuple[float, float]:
    """Return C_G(N) and C'_G(N) for r = s = 2 on an interval, with `modes` in time and in space.

    The rank is N = modes². G(t - τ, x, y) and G(t, x, y) are each projected on the basis, and the
    integrals are taken on `cells` midpoints an axis.
    """
    if len(linear.sides) != 1 or not 1 <= modes <= cells // 2:
        raise InputError(f"The kernel's errors are for an interval, and 1 to {cells // 2} modes.")
    (length,), centres = linear.sides, (np.arange(cells) + 0.5) / cells
    eigenbasis, rates = linear.eigenbasis(cells // 2)
    (side,) = eigenbasis.lines
    cardinal = torch.tensor(side.cardinal(length * centres)).to(rates.dtype)
    analysis, synthesis = cast(tuple[Tensor, Tensor], eigenbasis.factors[0])
    at_x, at_y = synthesis @ cardinal, analysis.T / torch.tensor(side.weights) @ cardinal
    boundary = linear.boundary if linear.boundary != "robin" else "neumann"
    in_time, in_space = (
        torch.tensor(families.functions(basis, modes, centres, end) / cells**0.5).to(rates.dtype)
        for end in (None, boundary)
    )
    times = window * torch.tensor(centres)
    lags = times[:, None] - times
    decays = (-rates[:, None, None] * lags.clamp(min=0)).exp() * lags.heaviside(
        times.new_tensor(0.5)
    )
    start = (-rates[:, None] * times).exp()

    def square_norm(time_part: Tensor, x: Tensor, y: Tensor) -> float:
        """‖Σ_k time_k x_k y_k‖², from the Gram matrix of each factor."""
        grams = (f.flatten(1) @ f.flatten(1).mH for f in (time_part, x, y))
        return float((next(grams) * next(grams) * next(grams)).sum().real)

    kept = at_x @ in_space.T, at_y @ in_space.T
    # The projection is orthogonal, so its error is what the norm loses.
    lost = (
        square_norm(whole, at_x, at_y) - square_norm(part, *kept)
        for whole, part in ((decays, in_time @ decays @ in_time.T), (start, start @ in_time.T))
    )
    cell, tick = length / cells, window / cells
    return cell * tick * next(lost) ** 0.5, cell * (tick * next(lost)) ** 0.5
