"""The Fourier integral operator of FNO."""

import torch
from torch import Tensor, nn

from lfno.core.dispatch import full_precision
from lfno.core.fourier import from_modes, mode_shape, to_modes
from lfno.core.grid import Counts, Spacing, check_signal, per_axis


class SpectralConv(nn.Module):
    """y = F⁻¹(R · F x): a learned complex matrix R on each of the lowest Fourier modes.

    Maps (batch, in, *grid) to (batch, out, *grid), with one entry of `modes` per grid axis. The
    grid is one period, so the modes belong to the window, whatever its `spacing`.
    """

    complex_pairs = ("weight",)

    def __init__(self, in_channels: int, out_channels: int, modes: Counts = (16,)) -> None:
        super().__init__()
        self.in_channels, self.modes = in_channels, per_axis(modes)
        shape = (in_channels, out_channels, *mode_shape(self.modes), 2)
        self.weight = nn.Parameter(torch.randn(shape) / (in_channels + out_channels) ** 0.5 / 2)

    def forward(self, signal: Tensor, spacing: Spacing | None = None) -> Tensor:
        check_signal(signal, self.in_channels, len(self.modes))
        with full_precision(signal) as signal:
            spectrum = to_modes(signal, self.modes)
            mixed = mix_modes(spectrum, torch.view_as_complex(self.weight))
            return from_modes(mixed, signal.shape[2:])


def mix_modes(coefficients: Tensor, weight: Tensor) -> Tensor:
    """Apply an (in, out, *modes) weight to (batch, in, *modes) coefficients."""
    # Contiguous matrices let the BLAS take all modes in one batched call.
    left, right = (x.flatten(2).permute(2, 0, 1).contiguous() for x in (coefficients, weight))
    return (left @ right).permute(1, 2, 0).unflatten(2, weight.shape[2:]).contiguous()
