"""The modes that a field is marched in, and which derivatives act on each of them alone."""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float, Inexact
from torch import Tensor

from lfno.core.space.eigenbasis import Eigenbasis, FourierBasis, separated
from lfno.core.space.line import Line
from lfno.dynamics.calculus import AtNodes, wavenumbers
from lfno.dynamics.factors import Derivative


class Modes:
    """The Laplacian's eigenfunctions on lines whose unit is `length`.

    With `travelling`, which needs a periodic box, they are complex waves.
    """

    basis: Eigenbasis

    def __init__(
        self, lines: Sequence[Line], length: float, robin: Float[Tensor, "axis 2"], travelling: bool
    ) -> None:
        self.calculus, self.length = AtNodes(lines, length, robin), length
        self._signed: Tensor | None = None
        if not travelling:
            self.basis, self._squares = separated(lines, robin)
            return
        self.basis = FourierBasis(tuple(lines), ())
        bins = np.stack(wavenumbers(self.basis.shape, [line.length for line in lines]))
        signed = torch.from_numpy(bins).flatten(1).to(robin)
        # The nodes cannot tell which way the shortest wave of an even count moves.
        shortest = signed.new_tensor([np.pi / line.weights[0] for line in lines])[:, None]
        self._signed = torch.where(signed.abs().isclose(shortest), 0, signed)
        self._squares = signed.square()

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
