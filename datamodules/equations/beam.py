"""The Euler-Bernoulli beam, Equation 5 of the LFNO paper."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from datamodules.equations.pde import PDE, Linear
from datamodules.fields import Coordinates


@dataclass(frozen=True, kw_only=True)
class Beam(PDE):
    """stiffness ∂⁴y/∂x⁴ + density area ∂²y/∂t² = f, simply supported and from rest."""

    variables = ("y", "v")
    stiff = False

    stiffness: float = 1.334
    density: float = 7850.0
    area: float = 0.01
    nodes: int = 64

    def linear(self, laplacian: np.ndarray) -> Linear:
        return {(1, 0): -self.stiffness / (self.density * self.area) * laplacian**2}

    def source(
        self, t: float, x: Coordinates, state: np.ndarray, forcing: np.ndarray
    ) -> Sequence[np.ndarray]:
        return state[1], forcing / (self.density * self.area)
