"""The lowest Fourier modes of a signal's trailing axes, and back.

Along the last axis, `m` modes are the wavenumbers 0 to m - 1. Along the others they are
-(m - 1) to m - 1. Modes that the grid cannot hold count as zero. Coefficients are means, not
sums, so they do not depend on the resolution.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from lfno.core.dispatch import constant

_FEW_MODES = 96  # Up to here a truncated DFT by matrix product beats the FFT.


def mode_shape(modes: Sequence[int]) -> tuple[int, ...]:
    """Return the number of coefficients kept along each axis."""
    return (*(2 * count - 1 for count in modes[:-1]), modes[-1])


def to_modes(signal: Tensor, modes: Sequence[int]) -> Tensor:
    """Map real (..., *grid) to complex (..., *mode_shape(modes))."""
    size, count = signal.shape[-1], modes[-1]
    if count <= _FEW_MODES:
        analysis, _ = _real_dft(size, count, signal.dtype, signal.device)
        spectrum = torch.view_as_complex((signal @ analysis).unflatten(-1, (count, 2)))
    else:
        spectrum = pad(torch.fft.rfft(signal, norm="forward"), (0, count - size // 2 - 1))
    for axis, count in enumerate(modes[:-1], start=-len(modes)):
        size = spectrum.shape[axis]
        waves = _waves(size, count, spectrum.dtype, spectrum.device)
        spectrum = along(spectrum, waves.mH / size, axis)
    return spectrum


def from_modes(spectrum: Tensor, grid: Sequence[int]) -> Tensor:
    """Map complex (..., *mode_shape(modes)) to real (..., *grid)."""
    for axis, size in enumerate(grid[:-1], start=-len(grid)):
        count = (spectrum.shape[axis] + 1) // 2
        spectrum = along(spectrum, _waves(size, count, spectrum.dtype, spectrum.device), axis)
    size, count = grid[-1], spectrum.shape[-1]
    if count > _FEW_MODES:
        # A real signal has no imaginary part at DC or Nyquist, and back ends differ on one.
        real_bins = 2 * torch.arange(count, device=spectrum.device) % size == 0
        spectrum = torch.complex(spectrum.real, spectrum.imag.masked_fill(real_bins, 0))
        return torch.fft.irfft(spectrum, size, norm="forward")
    pairs = torch.view_as_real(spectrum).flatten(-2)
    return pairs @ _real_dft(size, count, pairs.dtype, pairs.device)[1]


def along(signal: Tensor, matrix: Tensor, axis: int) -> Tensor:
    """Apply a (from, to) matrix along one axis."""
    return (signal.movedim(axis, -1) @ matrix).movedim(-1, axis)


def _exponentials(size: int, wavenumbers: Tensor) -> Tensor:
    """Return exp(2πi kn / size) as (k, n), zero for wavenumbers that would alias."""
    turns = (wavenumbers[:, None] * torch.arange(size) % size).double() / size
    held = (-size < 2 * wavenumbers) & (2 * wavenumbers <= size)
    return torch.exp(2j * math.pi * turns) * held[:, None]


@constant
def _waves(size: int, count: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return _exponentials(size, torch.arange(1 - count, count)).to(dtype).to(device)


@constant
def _real_dft(
    size: int, count: int, dtype: torch.dtype, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Return the (size, 2 count) analysis and (2 count, size) synthesis matrices."""
    wavenumbers = torch.arange(count)
    waves = _exponentials(size, wavenumbers)
    rows = torch.stack([waves.real, -waves.imag], dim=1)
    with_mirror = torch.where(2 * wavenumbers % size == 0, 1, 2)[:, None, None]
    analysis, synthesis = (rows / size).flatten(0, 1).T, (with_mirror * rows).flatten(0, 1)
    return analysis.contiguous().to(dtype).to(device), synthesis.to(dtype).to(device)
