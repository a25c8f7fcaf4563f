"""Mixing along space axes in cosine modes, which assume nothing periodic about the ends."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from lfno.core.basis import Basis, along
from lfno.core.dispatch import constant, full_precision


class CosineMix(nn.Module):
    """A learned channel matrix on each of the lowest modes cos(πkx / L) of every space axis.

    The grid includes both ends of the domain, so the modes are the same at any resolution.
    """

    def __init__(self, width: int, modes: Sequence[int]) -> None:
        super().__init__()
        self.modes = tuple(modes)
        self.weight = nn.Parameter(0.3 * torch.randn(math.prod(modes), width, width) / width**0.5)

    def forward(self, signal: Tensor) -> Tensor:
        with full_precision(signal) as signal:
            sizes = zip(signal.shape[3:], self.modes, strict=True)
            *outer, last = (_cosines(*size, signal.dtype, signal.device) for size in sizes)
            return last.through(signal, partial(self._on_other_axes, outer))

    def _on_other_axes(self, bases: list[Basis], coefficients: Tensor) -> Tensor:
        for axis, basis in enumerate(bases, start=3):
            coefficients = along(coefficients, basis.analysis.T, axis)
        by_mode = coefficients.flatten(3).permute(3, 1, 0, 2)
        mixed = (self.weight @ by_mode.flatten(2).contiguous()).view(by_mode.shape)
        coefficients = mixed.permute(2, 1, 3, 0).contiguous().view(coefficients.shape)
        for axis, basis in enumerate(bases, start=3):
            coefficients = along(coefficients, basis.synthesis, axis)
        return coefficients


@constant
def _cosines(size: int, count: int, dtype: torch.dtype, device: torch.device) -> Basis:
    """Return the lowest cosines, whose coefficients come from the trapezoid rule."""
    cells, wavenumbers = max(size - 1, 1), torch.arange(count, dtype=torch.float64)[:, None]
    synthesis = torch.cos(math.pi * wavenumbers * torch.arange(size) / cells) * (wavenumbers < size)
    weighted = synthesis.clone()
    weighted[:, [0, -1]] /= 2
    analysis = weighted / (weighted * synthesis).sum(1, keepdim=True).clamp(min=0.5)
    return Basis(analysis.to(dtype).to(device), synthesis.to(dtype).to(device))
