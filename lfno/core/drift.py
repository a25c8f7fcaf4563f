"""The linear part of one step of a field, fitted by least squares on each of its waves."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from lfno.core.dispatch import full_precision

# The frames are taken to hold white noise, of this share of what the drift leaves unexplained.
_NOISE = 0.3
_ROUNDS = 5  # Of fitting, and of setting that noise by the fit.
_ROUNDING = 1e-6  # The least noise, which is that of a few steps in float32.


class Drift(nn.Module):
    """Predicts each wave of each channel from its own values in the last few `frames`.

    One frame makes that exact for diffusion, dispersion and uniform transport. No wave can grow
    exponentially, and one that the data hardly holds is dropped, so an error in it dies with the
    step that made it. An axis that is not periodic is mirrored at its ends. With no space axes,
    the drift is the last frame.
    """

    def __init__(
        self, channels: int, frames: int, shape: Sequence[int], periodic: Sequence[bool]
    ) -> None:
        super().__init__()
        self.periodic = tuple(periodic)
        waves = waves_of(torch.zeros(1, 1, 1, *shape), periodic).shape[3:] if periodic else ()
        self.factor: Tensor
        self.register_buffer("factor", torch.zeros(channels, frames, *waves, 2))
        self.factor[:, -1, ..., 0] = 1

    def forward(self, frames: Tensor) -> Tensor:
        """Map (batch, channel, frame, *space) to the one frame after them."""
        if not self.periodic:
            return frames[:, :, -1:]
        with full_precision(frames) as frames:
            spectrum, factor = waves_of(frames, self.periodic), torch.view_as_complex(self.factor)
            for axis in range(-len(self.periodic), 0):
                factor = _resized(factor, axis, spectrum.shape[axis])
            return field_of((spectrum * factor).sum(2, keepdim=True), frames.shape[3:])

    def fit(self, before: Tensor, after: Tensor, conserved: Tensor) -> None:
        """Fit frames on the unit scale. The channels that are `conserved` keep their means."""
        if not self.periodic:
            return
        # Both are (channel, wave, example, frame).
        old, new = (
            waves_of(x.double(), self.periodic).flatten(3).permute(1, 3, 0, 2)
            for x in (before, after)
        )
        gram, moments, identity = old.mH @ old, old.mH @ new, torch.eye(old.shape[3])
        left = new - old[..., -1:]
        for _ in range(_ROUNDS):
            variance = _NOISE**2 * left.abs().square().mean((1, 2, 3), keepdim=True)
            ridge = old.shape[2] * variance.clamp(min=_ROUNDING**2 / old.shape[1])
            factor = torch.linalg.solve(gram + ridge * identity, moments)
            left = new - old @ factor
        factor = _without_growth(factor[..., 0])
        factor[conserved, 0] = identity[-1].to(factor)
        self.factor.copy_(torch.view_as_real(factor.mT.contiguous()).view_as(self.factor))


def waves_of(frames: Tensor, periodic: Sequence[bool]) -> Tensor:
    """Transform (batch, channel, frame, *space), having mirrored each axis that is not periodic."""
    for axis, wraps in enumerate(periodic, start=3):
        if not wraps and frames.shape[axis] > 2:
            inner = frames.narrow(axis, 1, frames.shape[axis] - 2)
            frames = torch.cat([frames, inner.flip(axis)], dim=axis)
    return torch.fft.fftn(frames, dim=tuple(range(3, frames.ndim)), norm="forward")


def field_of(waves: Tensor, shape: Sequence[int]) -> Tensor:
    """Undo `waves_of`, for a field of this shape in space."""
    field = torch.fft.ifftn(waves, dim=tuple(range(3, waves.ndim)), norm="forward").real
    return field[(..., *map(slice, shape))]


def _without_growth(factor: Tensor) -> Tensor:
    """Pull each root of some recurrences, whose oldest term is first, into the unit circle."""
    order = factor.shape[-1]
    shift = torch.eye(order)[1:].to(factor).expand(*factor.shape[:-1], -1, -1)
    roots = torch.linalg.eigvals(torch.cat([shift, factor[..., None, :]], dim=-2))
    polynomial = torch.ones_like(factor[..., :1])  # Its lowest power comes first.
    for root in (roots / roots.abs().clamp(min=1)).split(1, dim=-1):
        polynomial = pad(polynomial, (1, 0)) - root * pad(polynomial, (0, 1))
    return -polynomial[..., :-1]


def _resized(factor: Tensor, axis: int, size: int) -> Tensor:
    """Lay the factors out for a transform of another size. Waves that they lack get 0."""
    if (own := factor.shape[axis]) == size:
        return factor
    wavenumbers = (torch.arange(size, device=factor.device) + size // 2) % size - size // 2
    known = (2 * wavenumbers.abs() < own).view(-1, *[1] * (-1 - axis))
    return factor.index_select(axis, wavenumbers % own) * known
