"""Mixing along space axes in cosine modes, which assume nothing periodic about the ends."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lfno.core.dispatch import constant, full_precision
from lfno.core.fourier import along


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
            axes = list(enumerate(zip(signal.shape[3:], self.modes, strict=True), start=3))
            for axis, (size, count) in axes:
                signal = along(signal, _cosines(size, count, signal.dtype, signal.device)[0], axis)
            by_mode = signal.flatten(3).permute(3, 1, 0, 2)
            mixed = (self.weight @ by_mode.flatten(2).contiguous()).view(by_mode.shape)
            signal = mixed.permute(2, 1, 3, 0).contiguous().view(signal.shape)
            for axis, (size, count) in axes:
                signal = along(signal, _cosines(size, count, signal.dtype, signal.device)[1], axis)
            return signal


@constant
def _cosines(
    size: int, count: int, dtype: torch.dtype, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Return the (size, count) analysis, by the trapezoid rule, and the (count, size) synthesis."""
    cells, wavenumbers = max(size - 1, 1), torch.arange(count, dtype=torch.float64)[:, None]
    synthesis = torch.cos(math.pi * wavenumbers * torch.arange(size) / cells) * (wavenumbers < size)
    weighted = synthesis.clone()
    weighted[:, [0, -1]] /= 2
    analysis = weighted / (weighted * synthesis).sum(1, keepdim=True).clamp(min=0.5)
    return analysis.T.contiguous().to(dtype).to(device), synthesis.to(dtype).to(device)
