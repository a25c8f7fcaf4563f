"""The Navier-Stokes equations of the FNO paper, for the vorticity on the unit torus."""

import math
from dataclasses import dataclass

import numpy as np
import scipy.fft

from datamodules.equations.system import System
from datamodules.forcing import Forcing
from datamodules.solver import solve
from lfno.core.grid import check_at_least
from lfno.errors import InputError

_TOGETHER = 8  # Samples in one solve, so that their transforms stay in the cache.


@dataclass(frozen=True, kw_only=True)
class NavierStokes(System):
    """∂w/∂t + u · ∇w = viscosity ∇²w + f, where w is the curl of u, and ∇ · u = 0.

    The force is f = stirring (sin 2π(x + y) + cos 2π(x + y)). Initial states are
    N(0, 7^1.5 (49 - ∇²)^-2.5), less their means.

    Args:
        viscosity: The factor on the Laplacian.
        stirring: The size of the force.
        points: Output points along a side.
        nodes: Points along a side that the solver works on. It keeps the waves up to a third of so
            many, so that their products do not alias.
        tolerance: The solver's relative tolerance for each sample.
    """

    variables = ("w",)

    viscosity: float = 1e-3
    stirring: float = 0.1
    points: int = 32
    nodes: int = 64
    tolerance: float = 1e-5

    def __post_init__(self) -> None:
        check_at_least(4, points=self.points)
        check_at_least(math.ceil(1.5 * self.points), nodes=self.nodes)
        if not 0 < self.viscosity < math.inf:
            raise InputError(f"`viscosity` must be positive, got {self.viscosity}.")

    @property
    def space_shape(self) -> tuple[int, ...]:
        return self.points, self.points

    def default_forcing(self) -> None:
        return None

    def start(self, rng: np.random.Generator, samples: int) -> np.ndarray:
        """Return the initial states on the output grid, as (sample, x, y)."""
        x, y = _wavenumbers(self.points)
        held = np.maximum(abs(x), y) < np.pi * self.points
        deviations = held * self.points * 7**0.75 * (49 + x**2 + y**2) ** -1.25
        deviations[0, 0] = 0
        noise = rng.normal(size=(samples, *self.space_shape))
        return scipy.fft.irfft2(deviations * scipy.fft.rfft2(noise), self.space_shape)

    def force(self, t: float, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return f at some positions."""
        return self.stirring * (np.sin(2 * np.pi * (x + y)) + np.cos(2 * np.pi * (x + y)))

    def simulate(
        self, forcing: Forcing | None, samples: int, times: np.ndarray, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        if forcing:
            raise InputError("NavierStokes has its own force, `stirring`, and takes no `forcing`.")
        starts = self.start(rng, samples)
        groups = np.split(starts, range(_TOGETHER, samples, _TOGETHER))
        response = np.concatenate([self._flow(group, times) for group in groups])[:, None]
        spacing = np.array([times[1], 1 / self.points, 1 / self.points])
        return {"initial": response[:, :, 0], "response": response, "spacing": spacing}

    def _flow(self, starts: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Map (sample, x, y) to (sample, time, x, y)."""
        grid = self.nodes, self.nodes
        everywhere = np.broadcast_arrays(*_wavenumbers(self.nodes))
        kept = np.maximum(abs(everywhere[0]), everywhere[1]) < 2 * np.pi * self.nodes / 3
        kx, ky = (k[kept] for k in everywhere)
        squared = kx**2 + ky**2
        to_velocity = 1j * np.stack([ky, -kx])[:, None] / np.where(squared > 0, squared, np.inf)
        side = np.arange(self.nodes) / self.nodes

        def spectrum(fields: np.ndarray) -> np.ndarray:
            return scipy.fft.rfft2(fields, norm="forward")[..., kept]

        def field(waves: np.ndarray) -> np.ndarray:
            padded = np.zeros((*waves.shape[:-1], *kept.shape), complex)
            padded[..., kept] = waves
            return scipy.fft.irfft2(padded, grid, norm="forward", overwrite_x=True)

        def rate(t: float, state: np.ndarray) -> np.ndarray:
            # Basdevant's form of u · ∇w, which needs the fewest transforms.
            u, v = field(to_velocity * state.T)
            advection = (ky**2 - kx**2) * spectrum(u * v) - kx * ky * spectrum(v * v - u * u)
            force = spectrum(self.force(t, side[:, None], side))
            return (force - advection - self.viscosity * squared * state.T).T

        up, down = _resampling(self.points, self.nodes), _resampling(self.nodes, self.points)
        waves = solve(rate, spectrum(up @ starts @ up.T).T, times, tolerance=self.tolerance)
        return down @ field(np.moveaxis(waves, 0, -1)) @ down.T


def _wavenumbers(points: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the angular wavenumbers along x and y of a real transform on the unit torus."""
    step = 1 / (2 * np.pi * points)
    return scipy.fft.fftfreq(points, step)[:, None], scipy.fft.rfftfreq(points, step)


def _resampling(points: int, others: int) -> np.ndarray:
    """Return the matrix that takes a periodic function from one even grid to another."""
    distances = np.arange(others)[:, None] / others - np.arange(points) / points
    waves = np.cos(2 * np.pi * distances[..., None] * np.arange(1, (points + 1) // 2))
    return (1 + 2 * waves.sum(-1)) / points
