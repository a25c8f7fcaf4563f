"""The Laplace layer of LNO and LFNO."""

import math
from functools import partial

from torch import Tensor, nn

from lfno.core.convolution import Convolution
from lfno.core.cpu.transient import Decays, Transient
from lfno.core.dispatch import full_precision, remembered, tuned_float32
from lfno.core.fourier import mode_shape, through_modes
from lfno.core.grid import Counts, Spacing, check_signal, per_axis, time_step
from lfno.core.pointwise import Activation, Pointwise, activation_code, activation_function
from lfno.core.poles import Part, PoleBank


class PoleResidue(nn.Module):
    """y(t) = ∫₀ᵗ h(t - τ) x(τ) dτ with h(t) = Re Σ β exp(μt), for each pair of channels.

    Maps (batch, in, time, *space) to (batch, out, time, *space). `poles` counts the poles in
    time, then the Fourier modes along each space axis, where the kernel is two-sided:
    h(t, x) = Re Σ β exp(μt + ikx).

    The full response is causal. Its steady part is the response to the record repeated for
    ever, and its transient part is the rest. `extent` (the physical size of each axis) and `band`
    (the highest angular frequency of interest) place the starting poles. `local` adds the
    papers' pointwise map W x + b to whichever part is asked for.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        poles: Counts = (16,),
        *,
        local: bool = False,
        extent: Spacing | None = None,
        band: float | None = None,
    ) -> None:
        super().__init__()
        count, *self.space_modes = per_axis(poles, extent)
        self.in_channels, self.duration = in_channels, extent[0] if extent else 1.0
        self.bank = PoleBank(
            (1, in_channels, out_channels, count),
            duration=self.duration,
            band=band,
            wavenumbers=math.prod(mode_shape(self.space_modes)) if self.space_modes else 0,
        )
        self.local = Pointwise(in_channels, out_channels) if local else None

    def forward(
        self,
        signal: Tensor,
        spacing: Spacing | None = None,
        part: Part = "full",
        *,
        activation: Activation | None = None,
        lift: Tensor | None = None,
    ) -> Tensor:
        """Return one part of the response to the signal, after any `activation` and `lift`."""
        channels = self.in_channels if lift is None else lift.shape[1]
        check_signal(signal, channels, 1 + len(self.space_modes))
        grid, local = (signal.shape[2], time_step(signal, spacing, self.duration)), self.local
        with full_precision(signal) as signal:
            series = signal.ndim == 3 and not signal.is_complex() and lift is None
            if part == "transient" and series and tuned_float32(signal, *self.parameters()):
                decays = remembered(self.bank, self._decays, *grid)
                zeros = signal.new_zeros(decays.z.shape[1], 1 + self.in_channels)
                weights = local.affine() if local else (zeros[:, 1:], zeros[:, 0])
                return Transient.apply(activation_code(activation), signal, *weights, *decays)
            convolve = remembered(self, self._convolution, *grid, part)
            if lift is not None:
                convolve = convolve.after(lift)
            if self.space_modes:
                by_mode, affine = partial(_by_mode, convolve), local.affine(lift) if local else None
                return through_modes(signal, self.space_modes, by_mode, affine, activation)
            response = convolve(activation_function(activation)(signal)[:, None]).squeeze(1)
            return response + local.bias[:, None] if local else response

    def steady(self, signal: Tensor, spacing: Spacing | None = None) -> Tensor:
        """Return the periodic response, H(iω) times each Fourier coefficient in time."""
        return self.forward(signal, spacing, "steady")

    def transient(self, signal: Tensor, spacing: Spacing | None = None) -> Tensor:
        """Return the full response less the steady one: a sum of the decays exp(μt)."""
        return self.forward(signal, spacing, "transient")

    def _convolution(self, length: int, step: float, part: Part) -> Convolution:
        green = self.bank.green(length, step, part)
        if self.local and not self.space_modes:
            green = green.plus_instant(self.local.weight.T)
        return green.convolution(length)

    def _decays(self, length: int, step: float) -> Decays:
        z, taps = self.bank.discretise(step)
        return Decays.of(z[0], taps[0, :, :, 0], length)


def _by_mode(convolve: Convolution, spectrum: Tensor) -> Tensor:
    """Convolve each spatial mode of (batch, channel, time, *modes) with its own Green function."""
    by_mode = convolve(spectrum.flatten(3).movedim(3, 1))
    return by_mode.movedim(1, 3).unflatten(3, spectrum.shape[3:]).contiguous()
