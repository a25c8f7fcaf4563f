"""Partial differential equations on an interval or a square, by the method of lines."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import scipy.sparse

from datamodules.equations.system import System
from datamodules.fields import Coordinates, FieldForcing, RandomField
from datamodules.forcing import Forcing, Silence
from datamodules.interval import Boundary, Circle, Interval, along_space
from datamodules.solver import solve
from lfno.core.grid import check_at_least, check_spacing

Start = Callable[[Coordinates], np.ndarray]
"""Maps positions to (variable, *space, sample), or to what broadcasts to that."""
Linear = dict[tuple[int, int], np.ndarray]
"""For (variable, variable it acts on), the factor on each of the Laplacian's eigenvectors."""


@dataclass(frozen=True, kw_only=True)
class PDE(System):
    """∂u/∂t = linear(∇²) u + source(t, x, u, f). Dirichlet ends keep their starting values.

    Args:
        length: The side of the domain.
        points: Evenly spaced output points along a side, both ends included.
        nodes: Points along a side that the solver works on.
        tolerance: The solver's relative tolerance for each sample.
    """

    boundary: ClassVar[Boundary] = "dirichlet"
    stiff: ClassVar[bool] = True

    length: float = 1.47
    points: int = 50
    nodes: int = 48
    tolerance: float = 1e-6

    def __post_init__(self) -> None:
        check_at_least(2, points=self.points, nodes=self.nodes)
        check_spacing(self.length, 1)

    @abstractmethod
    def linear(self, laplacian: np.ndarray) -> Linear:
        """Return the terms in space derivatives, from the Laplacian's eigenvalues."""

    @abstractmethod
    def source(
        self, t: float, x: Coordinates, state: np.ndarray, forcing: np.ndarray
    ) -> Sequence[np.ndarray]:
        """Return each variable's other terms. A variable, and the forcing, is (*space, sample)."""

    def start(self, rng: np.random.Generator, samples: int) -> Start:
        """Return the state at time 0. If it differs between samples, it becomes an input."""
        return self.uniform([0.0] * len(self.variables))

    def uniform(self, values: Sequence[float]) -> Start:
        """Return a start with one value for each variable."""
        return lambda x: np.reshape(values, (-1, *[1] * len(x), 1))

    @property
    def space_shape(self) -> tuple[int, ...]:
        return (self.points,)

    def simulate(
        self, forcing: Forcing | None, samples: int, times: np.ndarray, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        axes, start = len(self.space_shape), self.start(rng, samples)
        interval = self.side
        side = np.linspace(0, self.length, self.points, endpoint=self.boundary != "periodic")
        inner, outer = (np.meshgrid(*[x] * axes, indexing="ij") for x in (interval.nodes, side))
        field = (
            forcing
            if isinstance(forcing, FieldForcing)
            else RandomField(in_time=forcing)
            if forcing
            else RandomField(in_time=Silence(), modes=1)
        )
        shapes = np.moveaxis(field.shapes(inner, self.length), 0, -1)
        signal = field.draw(rng, (samples, shapes.shape[-1]), times[-1])
        held, columns = self._held(start, inner), [x[..., None] for x in inner]

        def rate(t: float, modes: np.ndarray) -> np.ndarray:
            return self.rates(t, columns, held, modes, shapes @ signal(np.array([t]))[..., 0].T)

        free = np.broadcast_to(start(inner) - held, (len(self.variables), *inner[0].shape, samples))
        first = along_space([interval.to_modes] * axes, free)
        stiff: dict[str, Any] = (
            {"method": "BDF", "jac": _sparse(self._linear, first.shape)} if self.stiff else {}
        )
        modes = solve(rate, first, times, tolerance=self.tolerance, **stiff)
        states = self._held(start, outer)[..., None] + along_space(
            [interval.at(side)] * axes, modes
        )
        response = np.moveaxis(states, (-2, -1), (0, 2))
        arrays = {"response": response, "spacing": np.array([times[1], *[side[1]] * axes])}
        if forcing:
            on_grid = field.shapes(outer, self.length)
            arrays["forcing"] = np.tensordot(signal(times), on_grid, (1, 0))[:, None]
        return arrays | ({"initial": response[:, :, 0]} if start(outer).shape[-1] > 1 else {})

    def rates(
        self, t: float, x: Coordinates, held: np.ndarray, modes: np.ndarray, forcing: np.ndarray
    ) -> np.ndarray:
        """Return the rates of the coefficients, whose field is the state less its `held` part."""
        state = held + along_space([self.side.from_modes] * len(x), modes)
        source = np.asarray(self.source(t, x, state, forcing))
        rates = along_space([self.side.to_modes] * len(x), source)
        for (variable, other), factor in self._linear.items():
            rates[variable] += factor * modes[other]
        return rates

    @cached_property
    def laplacian(self) -> np.ndarray:
        """The Laplacian's eigenvalues, as (*space, 1)."""
        eigenvalues = [self.side.eigenvalues] * len(self.space_shape)
        return np.sum(np.meshgrid(*eigenvalues), axis=0)[..., None]

    @cached_property
    def _linear(self) -> Linear:
        return self.linear(self.laplacian)

    @cached_property
    def side(self) -> Interval | Circle:
        """The discretisation of a side."""
        if self.boundary == "periodic":
            return Circle(self.length, self.nodes)
        # Waves would have to resolve the collocation's highest, unphysical, frequencies.
        modes = None if self.stiff else self.nodes // 2
        return Interval(self.length, self.boundary, self.nodes, modes)

    def _held(self, start: Start, x: Coordinates) -> np.ndarray:
        """Return the line between the start's Dirichlet ends, which diffusion leaves alone."""
        left, right = (start([np.full([1] * len(x), end)] * len(x)) for end in (0, self.length))
        return (left + (right - left) * x[0][..., None] / self.length) * (
            self.boundary == "dirichlet"
        )


def _sparse(linear: Linear, shape: tuple[int, ...]) -> scipy.sparse.csc_array:
    """Return the Jacobian of the linear terms. They hold the stiffness, so Newton needs no more."""
    index = np.arange(np.prod(shape)).reshape(shape)
    entries = [
        (np.broadcast_to(factor, shape[1:]), index[i], index[j])
        for (i, j), factor in linear.items()
    ]
    values, rows, columns = (np.ravel(parts) for parts in zip(*entries, strict=True))
    return scipy.sparse.csc_array((values, (rows, columns)), shape=(index.size, index.size))
