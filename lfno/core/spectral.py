"""The Fourier integral operator of FNO."""

from functools import partial

import torch
from torch import Tensor, nn

from lfno.core.basis import along
from lfno.core.cpu.spectra import MixSpectra
from lfno.core.dispatch import full_precision, tuned_float32
from lfno.core.fourier import mode_shape, through_modes
from lfno.core.grid import Counts, Spacing, check_signal, per_axis
from lfno.core.pointwise import Activation, Pointwise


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

    def forward(
        self,
        signal: Tensor,
        spacing: Spacing | None = None,
        *,
        local: Pointwise | None = None,
        activation: Activation | None = None,
        lift: Tensor | None = None,
    ) -> Tensor:
        """Apply the layer and any `local` map to the signal, after any `activation` and `lift`."""
        check_signal(signal, self.in_channels if lift is None else lift.shape[1], len(self.modes))
        with full_precision(signal) as signal:
            mix, affine = partial(self._mix, lift), local.affine(lift) if local else None
            return through_modes(signal, self.modes, mix, affine, activation)

    def _mix(self, lift: Tensor | None, spectrum: Tensor) -> Tensor:
        pairs = self.weight if lift is None else along(self.weight, lift, 0)
        weight = torch.view_as_complex(pairs)
        mixed = mix_spectra(spectrum.flatten(2)[:, None], weight.flatten(2)[None])
        return mixed.view(len(spectrum), *weight.shape[1:])


def mix_spectra(spectrum: Tensor, transfer: Tensor) -> Tensor:
    """Apply (group, in, out, frequency) matrices to (batch, group, in, frequency) coefficients."""
    if tuned_float32(spectrum, transfer):
        return MixSpectra.apply(spectrum, transfer)
    # Contiguous matrices let the BLAS take all frequencies in one batched call.
    left, right = spectrum.permute(1, 3, 0, 2).contiguous(), transfer.movedim(3, 1).contiguous()
    return (left @ right).permute(2, 0, 3, 1).contiguous()
