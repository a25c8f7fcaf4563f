"""The eigenfunctions of a linear operator on a box, as maps between three views of a field.

On a user's grid a field is (..., *grid). At the nodes, and as coefficients, it is flat: (..., n).
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from lfno.core.dispatch import constant
from lfno.core.space.line import Line, Trigonometric

_FEW_NODES = 256  # Up to here a transform by matrix product beats the FFT.
Map = Tensor | Callable[[Tensor], Tensor]
"""A (from, to) matrix, or a function of the last axis."""


class Factor(NamedTuple):
    """The transform along one side, or over a whole box whose operator does not separate."""

    analysis: Map
    synthesis: Map


@dataclass(frozen=True)
class Eigenbasis:
    """One factor for each line, or one for them all. A drift makes the coefficients complex."""

    lines: tuple[Line, ...]
    factors: Sequence[Factor]

    @property
    def shape(self) -> tuple[int, ...]:
        """The nodes along each side."""
        return tuple(len(line.nodes) for line in self.lines)

    def analyse(self, nodal: Tensor) -> Tensor:
        """Map values at the nodes to coefficients."""
        return along_sides([f.analysis for f in self.factors], nodal, self._factor_shape)

    def synthesise(self, coefficients: Tensor) -> Tensor:
        """Map coefficients to values at the nodes."""
        maps = [factor.synthesis for factor in self.factors]
        return along_sides(maps, coefficients, self._factor_shape).real

    def project(self, field: Tensor, degree: int) -> Tensor:
        """Map a grid's values to the nodes, by projecting their spline of that degree."""
        return self._from_grid(_projection, field, degree)

    def interpolate(self, field: Tensor, degree: int) -> Tensor:
        """Map a grid's values to the nodes, by evaluating their spline of that degree."""
        return self._from_grid(_interpolation, field, degree)

    def on_grid(self, coefficients: Tensor, grid: Sequence[int]) -> Tensor:
        """Map coefficients to a grid's values."""
        nodal = self.synthesise(coefficients)
        maps = [_sampling(*side).to(nodal) for side in zip(self.lines, grid, strict=True)]
        return along_sides(maps, nodal, self.shape).unflatten(-1, tuple(grid))

    @property
    def _factor_shape(self) -> tuple[int, ...]:
        return self.shape if len(self.factors) > 1 else (math.prod(self.shape),)

    def _from_grid(self, matrix: Callable[..., Tensor], field: Tensor, degree: int) -> Tensor:
        grid = field.shape[-len(self.lines) :]
        maps = [matrix(*side, degree).to(field) for side in zip(self.lines, grid, strict=True)]
        return along_sides(maps, field.flatten(-len(grid)), grid)


class FourierBasis(Eigenbasis):
    """The bins of a real FFT over a periodic box, on which odd derivatives are diagonal too."""

    def analyse(self, nodal: Tensor) -> Tensor:
        axes = tuple(range(-len(self.shape), 0))
        return torch.fft.rfftn(nodal.unflatten(-1, self.shape), dim=axes, norm="forward").flatten(
            axes[0]
        )

    def synthesise(self, coefficients: Tensor) -> Tensor:
        axes = tuple(range(-len(self.shape), 0))
        bins = coefficients.unflatten(-1, (*self.shape[:-1], -1))
        return torch.fft.irfftn(bins, self.shape, axes, norm="forward").flatten(axes[0])


def laplacian(lines: Sequence[Line], robin: Tensor) -> tuple[Eigenbasis, Tensor]:
    """Return the eigenbasis of -∇², and its eigenvalues. See `separated` for `robin`."""
    basis, shares = separated(lines, robin)
    return basis, shares.sum(0)


def separated(lines: Sequence[Line], robin: Tensor) -> tuple[Eigenbasis, Tensor]:
    """Return the eigenbasis of -∇², and each side's share of its eigenvalues, as (side, mode).

    An end of the `robin` kind has ∂u/∂n + γ u = 0, with γ from the (side, end) tensor, whose
    dtype and device the results share.
    """
    factors, spectra = [], []
    for line, coefficients in zip(lines, robin, strict=True):
        if isinstance(line, Trigonometric):
            factor = trigonometric_factor(line, robin.dtype, robin.device)
            values = torch.from_numpy(line.wavenumbers**2).to(robin)
        elif "robin" in line.ends:
            active = robin.new_tensor([end == "robin" for end in line.ends])
            factor, values = _elements(line, coefficients * active)
        else:
            factor, values = _fixed_elements(line, robin.dtype, robin.device)
        factors.append(factor)
        spectra.append(values)
    shares = torch.stack(torch.meshgrid(*spectra, indexing="ij")).flatten(1)
    return Eigenbasis(tuple(lines), factors), shares


def diagonalise(form: Tensor, weights: Tensor) -> tuple[Factor, Tensor]:
    """Return the eigenvectors and eigenvalues of `form / weights[:, None]`."""
    root = weights.sqrt()
    scaled = form / root / root[:, None]
    if torch.allclose(scaled, scaled.T, rtol=1e-9, atol=1e-13 * float(scaled.detach().abs().max())):
        values, vectors = torch.linalg.eigh(scaled)
        inverse = vectors.T
    else:
        values, vectors = torch.linalg.eig(scaled)
        inverse = torch.linalg.inv(vectors)
    # A constant's eigenvalue must be exactly 0, since a fractional power magnifies rounding.
    values = torch.where(values.abs() < 1e-14 * values.abs().max(), 0, values)
    return Factor((inverse * root).T.contiguous(), (vectors.T / root).contiguous()), values


@constant
def trigonometric_factor(line: Trigonometric, dtype: torch.dtype, device: torch.device) -> Factor:
    """Return the sine, cosine or Fourier transform: matrices if short, and else by the FFT."""
    if len(line.nodes) <= _FEW_NODES:
        modes = torch.from_numpy(line.modes(line.nodes)).to(device, dtype)
        return Factor((modes.T * float(line.weights[0])).contiguous(), modes)
    turn = line.norms * np.exp(1j * (line.wavenumbers * line.nodes[0] - line.phases))
    twiddle = torch.from_numpy(turn).to(device, dtype.to_complex())
    bins = torch.from_numpy(line.half_turns).to(device)
    return Factor(
        partial(_fft_analysis, bins, twiddle.conj() * float(line.weights[0])),
        partial(_fft_synthesis, bins, twiddle),
    )


def _fft_analysis(bins: Tensor, twiddle: Tensor, nodal: Tensor) -> Tensor:
    return (torch.fft.rfft(nodal, 2 * len(bins))[..., bins] * twiddle).real


def _fft_synthesis(bins: Tensor, twiddle: Tensor, coefficients: Tensor) -> Tensor:
    size, terms = len(bins), coefficients * twiddle
    spectrum = terms.new_zeros(*terms.shape[:-1], 2 * size).index_add(-1, bins, terms)
    return torch.fft.ifft(spectrum, norm="forward")[..., :size].real


def _elements(line: Line, robin: Tensor) -> tuple[Factor, Tensor]:
    stiffness, ends, weights = (
        torch.from_numpy(array).to(robin)
        for array in (line.stiffness, line.end_forms, line.weights)
    )
    return diagonalise(stiffness + torch.tensordot(robin, ends, 1), weights)


@constant
def _fixed_elements(line: Line, dtype: torch.dtype, device: torch.device) -> tuple[Factor, Tensor]:
    factor, values = _elements(line, torch.zeros(2, dtype=torch.float64))
    return Factor(*(cast(Tensor, x).to(device, dtype) for x in factor)), values.to(device, dtype)


@constant
def _projection(line: Line, points: int, degree: int) -> Tensor:
    return torch.tensor(line.projection(points, degree))


@constant
def _interpolation(line: Line, points: int, degree: int) -> Tensor:
    return torch.tensor(line.spline(points, degree, line.nodes)).contiguous()


@constant
def _sampling(line: Line, points: int) -> Tensor:
    return torch.tensor(line.cardinal(line.grid(points))).contiguous()


def along_sides(maps: Sequence[Map], flat: Tensor, shape: Sequence[int]) -> Tensor:
    """Transform each axis of a flattened box."""
    for axis, transform in enumerate(maps):
        flat = along_axis(transform, flat, shape, axis)
    return flat


def along_axis(transform: Map, flat: Tensor, shape: Sequence[int], axis: int) -> Tensor:
    """Transform one axis of a flattened box. The axes before it may have any size by now."""
    lead, size, after = flat.shape[:-1], shape[axis], math.prod(shape[axis + 1 :])
    if not isinstance(transform, Tensor):
        return transform(flat.reshape(-1, size, after).mT).mT.reshape(*lead, -1)
    flat = flat.to(transform.dtype)
    if after == 1:
        return (flat.reshape(-1, size) @ transform).view(*lead, -1)
    blocks = flat.reshape(-1, size, after)
    return torch.bmm(transform.T.expand(len(blocks), -1, -1), blocks).view(*lead, -1)
