"""Maps that act on the lowest Fourier modes of a signal's trailing axes.

Along the last axis, `m` modes are the wavenumbers 0 to m - 1. Along the others they are
-(m - 1) to m - 1. Modes that the grid cannot hold count as zero. Coefficients are means, not
sums, so they do not depend on the resolution.
"""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from lfno.core.basis import Basis, Mix, along
from lfno.core.dispatch import constant
from lfno.core.exponentials import as_pairs
from lfno.core.pointwise import Activation, Affine

_FEW_MODES = 128  # Up to here a truncated DFT by matrix product beats the FFT.
_LARGEST = 2**21  # Points times modes in such a matrix.


def mode_shape(modes: Sequence[int]) -> tuple[int, ...]:
    """Return the number of coefficients kept along each axis."""
    return (*(2 * count - 1 for count in modes[:-1]), modes[-1])


def through_modes(
    signal: Tensor,
    modes: Sequence[int],
    mix: Mix,
    local: Affine | None = None,
    activation: Activation | None = None,
) -> Tensor:
    """Return F⁻¹ mix(F a) + local(a), for a = activation(signal).

    `mix` maps complex (batch, channel, ..., *mode_shape(modes)) to the same with other channels.
    """
    *outer, last = modes
    waves = {
        axis: _waves(signal.shape[axis], count, signal.dtype, signal.device)
        for axis, count in enumerate(outer, start=-len(modes))
    }

    def on_other_axes(pairs: Tensor) -> Tensor:
        # The waves' real and imaginary parts act apart, as real products, which are the faster.
        for axis, (analysis, _) in waves.items():
            real, imaginary = _complex(along(pairs, analysis, axis)).chunk(2, axis)
            pairs = as_pairs(real.add(imaginary, alpha=1j))
        spectrum = mix(_complex(pairs))
        for axis, (_, synthesis) in reversed(waves.items()):
            both = as_pairs(torch.cat([spectrum, 1j * spectrum], axis))
            spectrum = _complex(along(both, synthesis, axis))
        return as_pairs(spectrum)

    basis = _real_dft(signal.shape[-1], last, signal.dtype, signal.device)
    return basis.through(signal, on_other_axes, local, activation)


class _ByFFT(Basis):
    """The lowest `count` modes, with no matrices."""

    def __init__(self, count: int) -> None:
        self.count = count

    def analyse(self, signal: Tensor) -> Tensor:
        spectrum = torch.fft.rfft(signal, norm="forward")
        return as_pairs(pad(spectrum, (0, self.count - spectrum.shape[-1])))

    def synthesise(self, coefficients: Tensor, points: int) -> Tensor:
        # A real signal has no imaginary part at DC or Nyquist, and back ends differ on one.
        index = torch.arange(2 * self.count, device=coefficients.device)
        spectrum = _complex(
            coefficients.masked_fill((index == 1) | (index == points + 1) & (points % 2 == 0), 0)
        )
        return torch.fft.irfft(spectrum, points, norm="forward")

    def _tuned(self, signal: Tensor) -> bool:
        return False


def _complex(pairs: Tensor) -> Tensor:
    return torch.view_as_complex(pairs.unflatten(-1, (pairs.shape[-1] // 2, 2)))


def _exponentials(size: int, wavenumbers: Tensor) -> Tensor:
    """Return exp(2πi kn / size) as (k, n), zero for wavenumbers that would alias."""
    turns = (wavenumbers[:, None] * torch.arange(size) % size).double() / size
    held = (-size < 2 * wavenumbers) & (2 * wavenumbers <= size)
    return torch.exp(2j * math.pi * turns) * held[:, None]


@constant
def _waves(size: int, count: int, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, ...]:
    """Return the analysis and the synthesis: every wave's real part, then its imaginary part."""
    waves = _exponentials(size, torch.arange(1 - count, count))
    analysis, synthesis = (torch.cat([x.real, x.imag]) for x in (waves.conj() / size, waves))
    return analysis.T.to(dtype).to(device), synthesis.to(dtype).to(device)


@partial(constant, keep=4)
def _real_dft(size: int, count: int, dtype: torch.dtype, device: torch.device) -> Basis:
    """Return the basis whose coefficients are the modes' real and imaginary parts in turn."""
    if count > _FEW_MODES or size * count > _LARGEST:
        return _ByFFT(count)
    wavenumbers = torch.arange(count)
    waves = _exponentials(size, wavenumbers)
    rows = torch.stack([waves.real, -waves.imag], dim=1)
    with_mirror = torch.where(2 * wavenumbers % size == 0, 1, 2)[:, None, None]
    return Basis(*(x.flatten(0, 1).to(dtype).to(device) for x in (rows / size, with_mirror * rows)))
