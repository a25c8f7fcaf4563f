"""The Picard paper's equations, from random initial states."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from datamodules.equations.pde import PDE, Linear, Start
from datamodules.fields import Coordinates
from datamodules.interval import Boundary
from lfno.core import reactions
from lfno.core.grid import check_at_least
from lfno.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Parabolic(PDE):
    """∂u/∂t = diffusion ∇²u + reaction(u), plus a forcing only if one is given.

    Args:
        diffusion: The factor on the Laplacian.
        boundary: `dirichlet`, `neumann` or `periodic`.
        dimensions: 1 or 2.
        radius: Each initial state peaks between 0.3 times this and this.
        modes: An initial state is a random sum of so many of the lowest waves along each axis.
    """

    variables = ("u",)
    nonnegative: ClassVar[bool] = False

    diffusion: float = 0.005
    boundary: Boundary = "neumann"  # type: ignore[misc]
    dimensions: Literal[1, 2] = 1
    radius: float = 1.0
    modes: int = 6
    length: float = 1.0
    points: int = 64

    def __post_init__(self) -> None:
        super().__post_init__()
        check_at_least(1, modes=self.modes)
        if not (0 < self.diffusion < math.inf and 0 < self.radius < math.inf):
            raise InputError("`diffusion` and `radius` must be positive.")

    @abstractmethod
    def reaction(self, u: np.ndarray) -> np.ndarray:
        """Return F(u)."""

    @property
    def space_shape(self) -> tuple[int, ...]:
        return (self.points,) * self.dimensions

    def default_forcing(self) -> None:
        return None

    def start(self, rng: np.random.Generator, samples: int) -> Start:
        field = random_states(rng, samples, self, self.modes, nonnegative=self.nonnegative)
        return lambda x: self.radius * field(x)

    def linear(self, laplacian: np.ndarray) -> Linear:
        return {(0, 0): self.diffusion * laplacian}

    def source(
        self, t: float, x: Coordinates, state: np.ndarray, forcing: np.ndarray
    ) -> Sequence[np.ndarray]:
        return [self.reaction(state[0]) + forcing]


@dataclass(frozen=True, kw_only=True)
class AllenCahn(Parabolic):
    """F = rate (u - u³)."""

    rate: float = 1.0

    def reaction(self, u: np.ndarray) -> np.ndarray:
        return reactions.AllenCahn(self.rate)(u)


@dataclass(frozen=True, kw_only=True)
class FisherKPP(Parabolic):
    """F = rate (u - u²), from states that are nowhere negative."""

    nonnegative = True

    rate: float = 1.0
    boundary: Boundary = "dirichlet"  # type: ignore[misc]

    def reaction(self, u: np.ndarray) -> np.ndarray:
        return reactions.FisherKPP(self.rate)(u)


@dataclass(frozen=True, kw_only=True)
class Nagumo(Parabolic):
    """F = rate (u - u²) (u - threshold), from states that are nowhere negative."""

    nonnegative = True

    rate: float = 4.0
    threshold: float = 0.25
    boundary: Boundary = "periodic"  # type: ignore[misc]

    def reaction(self, u: np.ndarray) -> np.ndarray:
        return reactions.Nagumo(self.rate, self.threshold)(u)


@dataclass(frozen=True, kw_only=True)
class PowerLaw(Parabolic):
    """F = gain |u|^(power - 1) u, or if not `odd`, gain |u|^power."""

    power: float = 3.0
    gain: float = 1.0
    odd: bool = True
    diffusion: float = 0.02
    boundary: Boundary = "dirichlet"  # type: ignore[misc]

    def reaction(self, u: np.ndarray) -> np.ndarray:
        return reactions.PowerLaw(self.power, self.gain, self.odd)(u)


def random_states(
    rng: np.random.Generator, samples: int, pde: PDE, modes: int, *, nonnegative: bool = False
) -> Start:
    """Return smooth fields that meet the boundary condition, each with a peak from 0.3 to 1."""
    axes, count = len(pde.space_shape), len(pde.variables)
    orders = np.array(list(itertools.product(range(modes), repeat=axes)))
    gains = rng.normal(size=(count, len(orders), samples)) / np.sqrt(1 + orders.sum(1))[:, None]
    half_turns, quarter_turns = {
        "dirichlet": (orders + 1, 1),
        "neumann": (orders, 0),
        "periodic": (orders + orders % 2, orders % 2),
    }[pde.boundary]

    def series(x: Coordinates) -> np.ndarray:
        angles = np.stack(x, axis=-1)[..., None, :] * half_turns / pde.length - quarter_turns / 2
        waves = np.cos(np.pi * angles).prod(-1)
        return np.moveaxis(np.tensordot(waves, gains, (-1, 1)), -2, 0) ** (1 + nonnegative)

    fine = np.meshgrid(*[np.linspace(0, pde.length, 32 * modes // axes)] * axes, indexing="ij")
    peaks = np.abs(series(fine)).max(tuple(range(1, 1 + axes)), keepdims=True)
    scale = rng.uniform(0.3, 0.99, peaks.shape) / peaks
    return lambda x: scale * series(x)
