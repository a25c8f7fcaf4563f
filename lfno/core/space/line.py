"""Functions on [0, length], known by their values at nodes.

A user's grid is evenly spaced and includes both ends, except that a periodic one leaves out the
second. Between its points a function is the spline through them.
"""

from abc import ABC, abstractmethod
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np
import scipy.special
from scipy.interpolate import BarycentricInterpolator, BSpline, make_interp_spline

End = Literal["dirichlet", "neumann", "robin", "periodic"]
Ends = tuple[End, End]
Kind = Literal["trigonometric", "polynomial", "linear"]


class Line(ABC):
    """Nodes, their quadrature weights, and the functions that are 1 at one node and 0 at the rest.

    An end where the value is zero has no node.
    """

    nodes: np.ndarray
    weights: np.ndarray
    quadrature: tuple[np.ndarray, np.ndarray]
    """Points and weights that integrate a product of two slopes."""

    def __init__(self, length: float, ends: Ends) -> None:
        self.length, self.ends, self.periodic = length, ends, ends[0] == "periodic"

    @abstractmethod
    def cardinal(self, x: np.ndarray, *, slope: bool = False) -> np.ndarray:
        """Return the (node, point) matrix from nodal values to the values, or slopes, at `x`."""

    def grid(self, points: int) -> np.ndarray:
        """Return the positions of a user's grid."""
        return np.linspace(0, self.length, points, endpoint=not self.periodic)

    def spline(self, points: int, degree: int, x: np.ndarray) -> np.ndarray:
        """Return the (grid point, point) matrix from a grid's values to its spline's at `x`."""
        knots, values = np.linspace(0, self.length, points + self.periodic), np.eye(points)
        degree = min(degree, points - 1 - points % 2)
        if self.periodic:
            values = np.vstack([values, values[:1]])
        joined = "periodic" if self.periodic else None
        return make_interp_spline(knots, values, max(degree, 1), bc_type=joined)(x).T

    def projection(self, points: int, degree: int) -> np.ndarray:
        """Return the (grid point, node) matrix of the spline's L² projection, free of aliasing."""
        edges = np.unique(np.r_[self.grid(points), self.nodes, self.length])
        offsets, weights = scipy.special.roots_sh_legendre(5)
        widths = np.diff(edges)[:, None]
        x, weights = (edges[:-1, None] + widths * offsets).ravel(), (widths * weights).ravel()
        return self.spline(points, degree, x) * weights @ self.cardinal(x).T / self.weights

    @cached_property
    def gradient(self) -> np.ndarray:
        """The (node, point) matrix from nodal values to slopes at the `quadrature` points."""
        return self.cardinal(self.quadrature[0], slope=True)

    @cached_property
    def slope(self) -> np.ndarray:
        """The (node, node) matrix from values to slopes."""
        x, weights = self.quadrature
        return self.gradient * weights @ self.cardinal(x).T / self.weights

    @cached_property
    def stiffness(self) -> np.ndarray:
        """The form ∫ u' v' dx."""
        return self.gradient * self.quadrature[1] @ self.gradient.T

    @cached_property
    def end_forms(self) -> np.ndarray:
        """The forms u v at each end, which a Robin coefficient multiplies."""
        values = self.cardinal(np.array([0, self.length])).T
        return values[:, :, None] * values[:, None, :]

    def _free(self, count: int) -> slice:
        left, right = (end == "dirichlet" for end in self.ends)
        return slice(left, count - right)


class Trigonometric(Line):
    """The Laplacian's own eigenfunctions cos(π m x / length - phase), on even cells' centres."""

    def __init__(self, length: float, ends: Ends, size: int) -> None:
        super().__init__(length, ends)
        index = np.arange(size)
        self.nodes, self.weights = _midpoints(length, size)
        self.quadrature = _midpoints(length, 2 * size)
        self.half_turns, sine = {
            "dirichlet": (index + 1, np.ones(size)),
            "neumann": (index, np.zeros(size)),
            "periodic": (index + index % 2, index % 2),
        }[ends[0]]
        self.wavenumbers, self.phases = np.pi * self.half_turns / length, np.pi / 2 * sine
        self.norms = np.sqrt(np.where(self.half_turns % size, 2, 1) / length)

    def modes(self, x: np.ndarray, *, slope: bool = False) -> np.ndarray:
        """Return the orthonormal eigenfunctions, or their slopes, as (mode, point)."""
        angles = np.outer(self.wavenumbers, x) - self.phases[:, None]
        waves = -self.wavenumbers[:, None] * np.sin(angles) if slope else np.cos(angles)
        return self.norms[:, None] * waves

    def cardinal(self, x: np.ndarray, *, slope: bool = False) -> np.ndarray:
        return (self.modes(self.nodes) * self.weights).T @ self.modes(x, slope=slope)


class Polynomial(Line):
    """One polynomial on Lobatto's nodes, which crowd at the ends, where boundary layers form."""

    def __init__(self, length: float, ends: Ends, size: int) -> None:
        super().__init__(length, ends)
        count = size + ends.count("dirichlet")
        every, weights = (length * values for values in lobatto(count))
        free = self._free(count)
        self.nodes, self.weights, self.quadrature = every[free], weights[free], (every, weights)
        signs = (-1.0) ** np.arange(count)
        self._basis = BarycentricInterpolator(
            every, np.eye(count)[:, free], wi=signs * weights**0.5
        )

    def cardinal(self, x: np.ndarray, *, slope: bool = False) -> np.ndarray:
        return (self._basis.derivative(x) if slope else self._basis(x)).T


class Linear(Line):
    """Lines between even nodes: central differences, whose semigroup keeps the sign."""

    def __init__(self, length: float, ends: Ends, size: int) -> None:
        super().__init__(length, ends)
        count = size + ends.count("dirichlet") + self.periodic
        every, values = np.linspace(0, length, count), np.eye(count)[:, self._free(count)]
        if self.periodic:
            values = values[:, :-1] + np.outer(values[:, -1], values[0, :-1])
        self._basis = BSpline(np.r_[0, every, length], values, 1)
        self.quadrature = _midpoints(length, count - 1)
        self.nodes = every[self._free(count)][:size]
        self.weights = self.cardinal(self.quadrature[0]) @ self.quadrature[1]

    def cardinal(self, x: np.ndarray, *, slope: bool = False) -> np.ndarray:
        return self._basis(x, nu=int(slope)).T


@lru_cache(maxsize=32)
def line(kind: Kind, length: float, ends: Ends, size: int) -> Line:
    """Return a line with `size` nodes."""
    kinds: dict[str, type[Trigonometric | Polynomial | Linear]] = {
        "trigonometric": Trigonometric,
        "polynomial": Polynomial,
        "linear": Linear,
    }
    return kinds[kind](length, ends, size)


def lobatto(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the Gauss-Lobatto nodes and weights on [0, 1]."""
    inner = scipy.special.roots_jacobi(count - 2, 1, 1)[0] if count > 2 else []
    x = np.r_[-1, inner, 1]
    return (x + 1) / 2, 1 / (count * (count - 1) * scipy.special.eval_legendre(count - 1, x) ** 2)


def _midpoints(length: float, count: int) -> tuple[np.ndarray, np.ndarray]:
    return length * (np.arange(count) + 0.5) / count, np.full(count, length / count)
