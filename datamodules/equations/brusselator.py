"""The Brusselator, Equation 8 of the LFNO paper."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from datamodules.equations.pde import PDE, Linear, Start
from datamodules.fields import Coordinates


@dataclass(frozen=True, kw_only=True)
class Brusselator(PDE):
    """∂u/∂t = D₀ ∇²u + a + f - (1 + b) u + v u² and ∂v/∂t = D₁ ∇²v + b u - v u².

    It starts from u = 0.5 and v = 1, with no flux through the boundary, in 1 or 2 `dimensions`.
    """

    variables = ("u", "v")
    boundary = "neumann"

    diffusion: tuple[float, float] = (1.0, 0.5)
    a: float = 1.0
    b: float = 3.0
    dimensions: Literal[1, 2] = 1
    nodes: int = 32

    @property
    def space_shape(self) -> tuple[int, ...]:
        return (self.points,) * self.dimensions

    def start(self, rng: np.random.Generator, samples: int) -> Start:
        return self.uniform([0.5, 1.0])

    def linear(self, laplacian: np.ndarray) -> Linear:
        return {(k, k): diffusion * laplacian for k, diffusion in enumerate(self.diffusion)}

    def source(
        self, t: float, x: Coordinates, state: np.ndarray, forcing: np.ndarray
    ) -> Sequence[np.ndarray]:
        u, v = state
        converted = (self.b - v * u) * u
        return self.a + forcing - u - converted, converted
