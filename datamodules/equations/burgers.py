"""The viscous Burgers equation of the FNO paper."""

import math
from dataclasses import dataclass

import numpy as np

from datamodules.equations.pde import Linear, Start
from datamodules.equations.travelling import Travelling
from datamodules.interval import Circle
from lfno.errors import InputError


@dataclass(frozen=True, kw_only=True)
class ViscousBurgers(Travelling):
    """∂u/∂t = -u ∂u/∂x + viscosity ∂²u/∂x² on the unit circle.

    Args:
        viscosity: The factor on the second derivative.
        radius: A factor on the initial states, which are N(0, 625 (25 - ∇²)⁻²) less their means.
        modes: An initial state has so many of the lowest waves.
    """

    viscosity: float = 0.1
    length: float = 1.0
    modes: int = 127
    points: int = 128
    nodes: int = 192

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.viscosity < math.inf:
            raise InputError(f"`viscosity` must be positive, got {self.viscosity}.")

    def linear(self, laplacian: np.ndarray) -> Linear:
        return {(0, 0): self.viscosity * laplacian}

    def start(self, rng: np.random.Generator, samples: int) -> Start:
        waves = Circle(self.length, self.modes)
        deviations = self.radius * math.sqrt(2) * 25 / (25 - waves.eigenvalues)
        deviations[0] = 0
        gains = deviations[:, None] * rng.normal(size=(samples, len(deviations))).T
        return lambda x: (waves.at(x[0]) @ gains)[None]
