"""The modes that a field is marched in, and which derivatives act on each of them alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from jaxtyping import Float, Inexact
from torch import Tensor

from lfno.core.space.eigenbasis import Eigenbasis, FourierBasis, separated
from lfno.core.space.line import Line
from lfno.dynamics.calculus import AtNodes, wavenumbers
from lfno.dynamics.factors import Derivative

Coefficients = Literal["real", "travelling", "paired"]
"""Complex coefficients let more derivatives be integrated exactly: odd ones as `travelling` waves
on a periodic box, and those that turn a complex field when its two species are `paired`."""


@dataclass(frozen=True)
class PairedBasis(Eigenbasis):
    """Joins two species' real coefficients, along the third axis from the end, as complex ones."""

    ratios: Float[Tensor, "pair 1 1"]
    """Each imaginary part's unit over that of its real part."""

    def pair(self, coefficients: Tensor) -> Tensor:
        """Join real coefficients."""
        real, imaginary = coefficients.unflatten(-3, (-1, 2)).unbind(-3)
        return torch.complex(real, imaginary * self.ratios)

    def part(self, coefficients: Tensor) -> Tensor:
        """Undo `pair`."""
        parts = coefficients.real, coefficients.imag / self.ratios
        return torch.stack(parts, dim=-3).flatten(-4, -3)

    def analyse(self, nodal: Tensor) -> Tensor:
        return self.pair(super().analyse(nodal))

    def synthesise(self, coefficients: Tensor) -> Tensor:
        return super().synthesise(self.part(coefficients))


class Modes:
    """The Laplacian's eigenfunctions on lines whose unit is `length`."""

    basis: Eigenbasis

    def __init__(
        self,
        lines: Sequence[Line],
        length: float,
        robin: Float[Tensor, "axis 2"],
        coefficients: Coefficients,
    ) -> None:
        self.calculus, self.length = AtNodes(lines, length, robin), length
        self.paired = coefficients == "paired"
        self._signed: Tensor | None = None
        if coefficients != "travelling":
            self.basis, self._squares = separated(lines, robin)
            return
        self.basis = FourierBasis(tuple(lines), ())
        bins = np.stack(wavenumbers(self.basis.shape, [line.length for line in lines]))
        # An even count's shortest wave turns like the rest. Held still, it would resonate.
        self._signed = torch.from_numpy(bins).flatten(1).to(robin)
        self._squares = self._signed.square()

    @property
    def eigenvalues(self) -> Float[Tensor, " mode"]:
        """Of -∇², in the lines' unit."""
        return self._squares.sum(0)

    def symbol(self, derivative: Derivative) -> Inexact[Tensor, " mode"] | None:
        """Return what a derivative multiplies each mode by, or None if it mixes them."""
        squares = self.eigenvalues if derivative.axis is None else self._squares[derivative.axis]
        even = (-squares) ** (derivative.order // 2) / self.length**derivative.order
        if derivative.order % 2 == 0:
            return even
        return None if self._signed is None else 1j * self._signed[derivative.axis] * even
