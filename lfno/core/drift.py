"""The linear part of one step of a field, fitted by least squares on each of its waves."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lfno.core.dispatch import full_precision

_FAINT = 0.3  # Waves fainter than white noise of this share of a step's change are not carried on.


class Drift(nn.Module):
    """Multiplies each wave of each channel by a number that is at most 1 in size.

    That is exact for diffusion, dispersion and uniform transport. A wave that the data hardly
    holds gets 0, so an error in it dies with the step that made it. An axis that is not periodic
    is mirrored at its ends. With no space axes, a frame stays as it is.
    """

    def __init__(self, channels: int, shape: Sequence[int], periodic: Sequence[bool]) -> None:
        super().__init__()
        self.periodic = tuple(periodic)
        waves = self._mirrored(torch.empty(1, channels, 1, *shape)).shape[1:]
        self.factor: Tensor
        self.register_buffer("factor", torch.view_as_real(torch.ones(waves, dtype=torch.cfloat)))

    def forward(self, frames: Tensor) -> Tensor:
        """Advance each frame of (batch, channel, time, *space) by one step."""
        if not self.periodic:
            return frames
        with full_precision(frames) as frames:
            spectrum, factor = self._spectrum(frames), torch.view_as_complex(self.factor)
            for axis in range(-len(self.periodic), 0):
                factor = _resized(factor, axis, spectrum.shape[axis])
            advanced = torch.fft.ifftn(spectrum * factor, dim=self._axes, norm="forward").real
            return advanced[(..., *map(slice, frames.shape[3:]))]

    def fit(self, before: Tensor, after: Tensor, conserved: Tensor) -> None:
        """Fit pairs of frames. The channels that are `conserved` keep their means exactly."""
        if not self.periodic:
            return
        old, new = self._spectrum(before), self._spectrum(after)
        floor = _FAINT**2 * (new - old).abs().square().mean((0, 2, *self._axes), keepdim=True)
        power = old.abs().square().mean((0, 2), keepdim=True) + floor
        factor = ((new * old.conj()).mean((0, 2), keepdim=True) / power).nan_to_num()[0]
        factor = (factor / factor.abs().clamp(min=1)).contiguous()
        factor.view(len(factor), -1)[conserved, 0] = 1
        self.factor.copy_(torch.view_as_real(factor))

    @property
    def _axes(self) -> tuple[int, ...]:
        return tuple(range(3, 3 + len(self.periodic)))

    def _spectrum(self, frames: Tensor) -> Tensor:
        return torch.fft.fftn(self._mirrored(frames), dim=self._axes, norm="forward")

    def _mirrored(self, frames: Tensor) -> Tensor:
        for axis, periodic in enumerate(self.periodic, start=3):
            if not periodic and frames.shape[axis] > 2:
                inner = frames.narrow(axis, 1, frames.shape[axis] - 2)
                frames = torch.cat([frames, inner.flip(axis)], dim=axis)
        return frames


def _resized(factor: Tensor, axis: int, size: int) -> Tensor:
    """Lay the factors out for a transform of another size. Waves that they lack get 0."""
    if (own := factor.shape[axis]) == size:
        return factor
    wavenumbers = (torch.arange(size, device=factor.device) + size // 2) % size - size // 2
    known = (2 * wavenumbers.abs() < own).view(-1, *[1] * (-1 - axis))
    return factor.index_select(axis, wavenumbers % own) * known
