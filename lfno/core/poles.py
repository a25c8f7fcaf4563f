"""Learned stable poles and residues, and the Green functions they define."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from lfno.core.exponentials import exponential_sums, phi_functions
from lfno.core.green import GreenFunction, quadrature_taps
from lfno.errors import InputError

Part = Literal["full", "steady", "transient"]


class PoleBank(nn.Module):
    """h(t) = Σ β exp(μt) for every (group, in, out), with Re μ < 0 by construction.

    Poles are stored in units of the data's `band`, its highest angular frequency, and residues
    relative to their pole's decay rate, so that one learning rate suits any time scale. They
    start spread over the band, with memories up to the record's `duration`.

    With `wavenumbers`, each group shares its poles among that many spatial modes and h is
    complex. Otherwise h is the real part.
    """

    complex_pairs = ("pole", "residue")

    def __init__(
        self,
        shape: tuple[int, int, int, int],
        *,
        duration: float = 1.0,
        band: float | None = None,
        wavenumbers: int = 0,
        gain: float = 1.0,
    ) -> None:
        super().__init__()
        groups, inputs, outputs, count = shape
        band = band or 16 * math.pi / duration
        self.unit, self.real = band / 4, not wavenumbers
        self._slowest = slowest = min(2 / duration, band / 8)
        decay = torch.empty(shape).uniform_(math.log(slowest), math.log(band / 2))
        frequency = (torch.arange(count) + torch.rand(shape)) * band / count
        if wavenumbers:  # A complex kernel tells the two directions of travel apart.
            frequency = frequency * torch.randn(shape).sign()
        self.pole = nn.Parameter(
            torch.stack([decay - math.log(self.unit), frequency / self.unit], dim=-1)
        )
        residue = torch.randn(groups, inputs, outputs, max(wavenumbers, 1), count, 2)
        self.residue = nn.Parameter(gain * residue / math.sqrt(inputs * count))

    def poles_and_residues(self) -> tuple[Tensor, Tensor]:
        """Return μ as (group, in, out, pole) and β as (group, in, out, wavenumber, pole)."""
        log_decay, frequency = self.pole.unbind(-1)
        decay = self.unit * log_decay.exp()
        residues = torch.view_as_complex(self.residue) * decay[..., None, :]
        return torch.complex(-decay, self.unit * frequency), residues

    @torch.no_grad()
    def place(self, poles: Tensor) -> None:
        """Deal some known poles out in turn, to up to half of the places in each sum."""
        places = self.pole[..., : min(len(poles), -(-self.pole.shape[-2] // 2)), :]
        decays = (-poles.real).clamp(min=self._slowest)
        stored = torch.stack([(decays / self.unit).log(), poles.imag / self.unit], dim=-1)
        turns = torch.arange(places[..., 0].numel()) % len(poles)
        places.copy_(stored[turns].view(places.shape))

    def transfer(self, frequencies: Tensor) -> Tensor:
        """Return H(iω) of a real bank at angular frequencies, as (group, in, out, frequency)."""
        poles, residues = self.poles_and_residues()
        s = 1j * torch.cat([frequencies, -frequencies])
        terms = residues[..., 0, :, None] * (s - poles[..., None]).reciprocal()
        ahead, mirrored = terms.sum(-2).chunk(2, dim=-1)
        return (ahead + mirrored.conj()) / 2

    def discretise(self, step: float) -> tuple[Tensor, Tensor]:
        """Return μΔt, and β times the taps as (group, in, out, wavenumber, tap, pole)."""
        return discretised(*self.poles_and_residues(), step)

    def green(self, length: int, step: float, part: Part = "full") -> GreenFunction:
        """Discretise one part of the response on `length` samples, `step` apart."""
        return green_function(*self.discretise(step), length, part, real=self.real)


def discretised(poles: Tensor, residues: Tensor, step: float) -> tuple[Tensor, Tensor]:
    """Return what `PoleBank.discretise` does, for any poles and residues of a bank's shapes."""
    z = poles * step
    taps = step * quadrature_taps(phi_functions(z)).mT
    return z, residues[..., None, :] * taps[..., None, :, :]


def green_function(
    z: Tensor, taps: Tensor, length: int, part: Part, *, real: bool
) -> GreenFunction:
    """Return one part of the response of `discretised` poles, on `length` samples."""

    def decays(amplitudes: Tensor) -> Tensor:
        """Return (wavenumber × group, in, out, tap, time)."""
        sums = exponential_sums(z, amplitudes, length, real=real)
        return sums.unflatten(-2, (-1, 3)).movedim(3, 0).flatten(0, 1)

    amplitudes = taps.flatten(-3, -2)
    if part == "full":
        return GreenFunction.causal(decays(amplitudes))
    over_all_periods = amplitudes / -torch.expm1(length * z)[..., None, :]
    if part == "steady":
        return GreenFunction.periodic(decays(over_all_periods))
    if part == "transient":
        full, steady = decays(torch.cat([amplitudes, over_all_periods], dim=-2)).chunk(2)
        return GreenFunction.causal(full).minus(GreenFunction.periodic(steady))
    raise InputError(f"`part` must be 'full', 'steady' or 'transient', got {part!r}.")
