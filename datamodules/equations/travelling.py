"""Dispersive and chaotic waves on a periodic line, from random initial states."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from datamodules.equations.parabolic import random_states
from datamodules.equations.pde import PDE, Linear, Start
from datamodules.fields import Coordinates
from lfno.core.grid import check_at_least


@dataclass(frozen=True, kw_only=True)
class Travelling(PDE):
    """∂u/∂t = linear(∇²) u - advection u ∂u/∂x - dispersion ∂³u/∂x³, plus any forcing.

    Args:
        advection: The factor on u ∂u/∂x.
        dispersion: The factor on the third derivative.
        radius: Each initial state peaks between 0.3 times this and this.
        modes: An initial state is a random sum of so many of the lowest waves.
    """

    variables = ("u",)
    boundary = "periodic"

    advection: float = 1.0
    dispersion: float = 0.0
    radius: float = 1.0
    modes: int = 9

    def __post_init__(self) -> None:
        super().__post_init__()
        check_at_least(1, modes=self.modes)

    def default_forcing(self) -> None:
        return None

    def start(self, rng: np.random.Generator, samples: int) -> Start:
        field = random_states(rng, samples, self, self.modes)
        return lambda x: self.radius * field(x)

    def source(
        self, t: float, x: Coordinates, state: np.ndarray, forcing: np.ndarray
    ) -> Sequence[np.ndarray]:
        side, (u,) = self.side, state
        flux = self.advection / 2 * side.to_modes @ (u * u)
        flux += self.dispersion * self.laplacian * (side.to_modes @ u)
        return [forcing - side.slope @ flux]


@dataclass(frozen=True, kw_only=True)
class KdV(Travelling):
    """The Korteweg-de Vries equation, ∂u/∂t = -6 u ∂u/∂x - ∂³u/∂x³."""

    stiff = False

    advection: float = 6.0
    dispersion: float = 1.0
    radius: float = 0.5
    length: float = 8 * math.pi
    points: int = 128
    nodes: int = 96

    def linear(self, laplacian: np.ndarray) -> Linear:
        return {}


@dataclass(frozen=True, kw_only=True)
class KuramotoSivashinsky(Travelling):
    """∂u/∂t = -u ∂u/∂x - ∂²u/∂x² - ∂⁴u/∂x⁴, which is chaotic at the default length."""

    radius: float = 2.0
    length: float = 22.0
    points: int = 64
    tolerance: float = 1e-8

    def linear(self, laplacian: np.ndarray) -> Linear:
        return {(0, 0): -laplacian - laplacian**2}
