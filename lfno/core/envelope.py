"""The most that a field may hold at each scale, which keeps a long rollout stable."""

from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from lfno.core.dispatch import constant, full_precision
from lfno.core.drift import field_of, waves_of

_WHOLE = 1.5  # A field may vary by this multiple of the most that it did in training.
_SHELL = 4.0  # One shell may grow further, as it does in a flow that roughens.
_TINY = 1e-30  # An energy that keeps a division by zero out of the gradients.


class Envelope(nn.Module):
    """Damps each shell of wavenumbers that has outgrown the training data.

    A learned step knows nothing of what saturates a growing wave beyond its data, so dissipation
    is imposed there, as in "Learning Dissipative Dynamics in Chaotic Systems". Frames within the
    envelope pass unchanged, and so does the mean.
    """

    def __init__(self, channels: int, shape: Sequence[int], periodic: Sequence[bool]) -> None:
        super().__init__()
        self.periodic = tuple(periodic)
        waves = waves_of(torch.zeros(1, 1, 1, *shape), periodic).shape[3:]
        self.peak: Tensor
        """Each channel's largest mean square in each shell. Entry 0 is that of all together."""
        count = int(_shells(waves, torch.device("cpu")).max()) + 1
        self.register_buffer("peak", torch.zeros(channels, count))

    def fit(self, frames: Tensor) -> None:
        """Widen to take in (batch, channel, frame, *space)."""
        energies = self._energies(waves_of(frames, self.periodic)).nan_to_num(0)
        self.peak.copy_(torch.maximum(self.peak, energies.amax((0, 2))))

    def limits(self, start: Tensor) -> Tensor:
        """Return the (batch, channel, 1, shell) limits. A `start` beyond the data widens them."""
        with full_precision(start) as start:
            own = self._energies(waves_of(start, self.periodic))
        peak = reduce(torch.maximum, own.split(1, dim=2), self.peak[:, None])
        return torch.cat([_WHOLE**2 * peak[..., :1], _SHELL**2 * peak[..., 1:]], dim=3) + _TINY

    def forward(self, frames: Tensor, limits: Tensor) -> Tensor:
        """Bring the last frame within `limits`.

        The frames before it are damped alike, since a step would take a kink for a sudden change.
        """
        with full_precision(frames) as frames:
            waves = waves_of(frames, self.periodic)
            shells = self._energies(waves[:, :, -1:])[..., 1:]
            kept = _share_within(shells, limits[..., 1:])
            kept = kept * _share_within((kept * shells).sum(3, keepdim=True), limits[..., :1])
            excess = pad(1 - kept.sqrt(), (1, 0))
            return frames - field_of(waves * excess[..., self._shells_of(waves)], frames.shape[3:])

    def _shells_of(self, waves: Tensor) -> Tensor:
        """On a finer grid than in training, the last shell takes in the new waves."""
        return _shells(waves.shape[3:], waves.device).clamp(max=self.peak.shape[1] - 1)

    def _energies(self, waves: Tensor) -> Tensor:
        squares = (waves.real.square() + waves.imag.square()).flatten(3)
        members = _members(waves.shape[3:], self.peak.shape[1], waves.device)
        varying = pad(squares, (0, 1))[..., members[1:]].sum(4)
        return torch.cat([varying.sum(3, keepdim=True), varying], dim=3)


def _share_within(energy: Tensor, limit: Tensor) -> Tensor:
    return limit / torch.maximum(energy, limit)


@constant
def _shells(shape: Sequence[int], device: torch.device) -> Tensor:
    """Return the length of each wave's vector, to the nearest whole number."""
    axes = [torch.fft.fftfreq(size, 1 / size, device=device) for size in shape]
    return torch.stack(torch.meshgrid(axes, indexing="ij")).norm(dim=0).round().long()


@constant
def _members(shape: Sequence[int], count: int, device: torch.device) -> Tensor:
    """List the waves in each of `count` shells, padded with the index after the last wave.

    Gathering them repeats exactly on a GPU, and can be exported, which a scattered sum cannot.
    """
    shells = _shells(shape, device).flatten().clamp(max=count - 1)
    rows = shells.argsort(stable=True).split(shells.bincount(minlength=count).tolist())
    return pad_sequence(list(rows), batch_first=True, padding_value=len(shells))
