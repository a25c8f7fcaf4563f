"""The linear operators L of the Picard paper's Appendix A, on an interval or a rectangle."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, get_args

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from lfno.core.space.eigenbasis import Eigenbasis, diagonalise, laplacian
from lfno.core.space.line import End, Kind, Line, line
from lfno.errors import InputError

Coefficient = float | Callable[..., Any]
"""A number, or a function of the arrays x, or x and y."""

MAX_SIDE, MAX_COUPLED = 2048, 4096
_WORST_CONDITION = 1e9


@dataclass(frozen=True, kw_only=True)
class LinearOperator(ABC):
    """An operator together with its box and its boundary condition.

    Args:
        domain: The length of an interval, or the two sides of a rectangle.
        boundary: `dirichlet`, `neumann`, `robin` or `periodic`, on every face.
        robin: γ in Robin's condition ∂u/∂n + γ u = 0.
    """

    domain: float | tuple[float, float] = 1.0
    boundary: End = "dirichlet"
    robin: float = 1.0

    def __post_init__(self) -> None:
        if self.boundary not in get_args(End):
            raise InputError(
                f"`boundary` must be one of {', '.join(get_args(End))}, got {self.boundary!r}."
            )
        if len(self.sides) > 2 or not all(0 < side < math.inf for side in self.sides):
            raise InputError(f"`domain` must be one or two positive lengths, got {self.domain}.")
        if not 0 <= self.robin < math.inf:
            raise InputError(f"`robin` cannot be negative, got {self.robin}.")

    @property
    def sides(self) -> list[float]:
        """The box's size along each axis."""
        return np.atleast_1d(self.domain).astype(float).tolist()

    @property
    def kind(self) -> Kind:
        """The functions along a side that converge fastest."""
        return "polynomial" if self.boundary == "robin" else "trigonometric"

    @property
    def separable(self) -> bool:
        """Whether the eigenfunctions are products of one function for each side."""
        return True

    @property
    def largest_size(self) -> int:
        """The most nodes along a side."""
        most = MAX_SIDE if len(self.sides) == 1 else MAX_SIDE // 4
        return most if self.separable else min(most, round(MAX_COUPLED ** (1 / len(self.sides))))

    @abstractmethod
    def _diagonalise(self, lines: Sequence[Line]) -> tuple[Eigenbasis, Tensor]: ...

    def eigenbasis(self, size: int, kind: Kind | None = None) -> tuple[Eigenbasis, Tensor]:
        """Return the eigenfunctions and eigenvalues on `size` nodes a side."""
        if not 2 <= size <= self.largest_size:
            raise InputError(f"`size` must be from 2 to {self.largest_size}, got {size}.")
        ends = self.boundary, self.boundary
        return self._diagonalise([line(kind or self.kind, side, ends, size) for side in self.sides])

    def semigroup(self, initial: ArrayLike, time: float, size: int = 48) -> np.ndarray:
        """Return S(t) u₀ for states shaped (..., *grid), from `size` eigenfunctions a side."""
        (basis, rates), state = self.eigenbasis(size), torch.tensor(np.asarray(initial, float))
        coefficients = basis.analyse(basis.project(state, 3)) * (-time * rates).exp()
        return basis.on_grid(coefficients, state.shape[-len(self.sides) :]).numpy()

    def green(self, time: float, points: int, size: int = 48) -> np.ndarray:
        """Return G(t, x, y) on `points` a side, shaped (*grid of x, *grid of y)."""
        basis, rates = self.eigenbasis(size)
        impulses = (x.cardinal(x.grid(points)).T / x.weights for x in basis.lines)
        sources = basis.analyse(torch.tensor(reduce(np.kron, impulses)))
        grid = (points,) * len(self.sides)
        by_source = basis.on_grid(sources * (-time * rates).exp(), grid).flatten(1)
        return by_source.T.reshape(grid * 2).numpy()


@dataclass(frozen=True, kw_only=True)
class Laplacian(LinearOperator):
    """-diffusion ∇²."""

    diffusion: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.diffusion < math.inf:
            raise InputError(f"`diffusion` must be positive, got {self.diffusion}.")

    def _symbol(self, eigenvalues: Tensor) -> Tensor:
        return eigenvalues

    def _diagonalise(self, lines: Sequence[Line]) -> tuple[Eigenbasis, Tensor]:
        robin = torch.full((len(lines), 2), self.robin, dtype=torch.float64)
        basis, eigenvalues = laplacian(lines, robin)
        return basis, self.diffusion * self._symbol(eigenvalues)


@dataclass(frozen=True, kw_only=True)
class FractionalLaplacian(Laplacian):
    """diffusion (-∇²)^(order / 2), defined through the Laplacian's eigenvalues."""

    order: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.order < math.inf:
            raise InputError(f"`order` must be positive, got {self.order}.")

    def _symbol(self, eigenvalues: Tensor) -> Tensor:
        return eigenvalues ** (self.order / 2)


@dataclass(frozen=True, kw_only=True)
class Biharmonic(Laplacian):
    """diffusion ∇⁴, with the boundary condition on both u and ∇²u."""

    def _symbol(self, eigenvalues: Tensor) -> Tensor:
        return eigenvalues**2


@dataclass(frozen=True, kw_only=True)
class Elliptic(LinearOperator):
    """-∇·(diffusion ∇u) + drift · ∇u + potential u.

    On a rectangle, `drift` gives two components, and `diffusion` may give a 2 × 2 matrix as nested
    lists. Robin's condition is on the flux: diffusion ∂u/∂n + γ u = 0.
    """

    diffusion: Coefficient = 1.0
    drift: Coefficient | tuple[float, float] = 0.0
    potential: Coefficient = 0.0

    @property
    def kind(self) -> Kind:
        return "trigonometric" if self.boundary == "periodic" else "polynomial"

    @property
    def separable(self) -> bool:
        return False

    def _diagonalise(self, lines: Sequence[Line]) -> tuple[Eigenbasis, Tensor]:
        weights = reduce(np.kron, [side.weights for side in lines])
        factor, rates = diagonalise(torch.tensor(self._form(lines, weights)), torch.tensor(weights))
        if rates.is_complex() and math.prod(x.abs().max() for x in factor) > _WORST_CONDITION:  # type: ignore[union-attr,misc]
            raise InputError("The drift is too strong beside the diffusion to expand in modes.")
        return Eigenbasis(tuple(lines), [factor]), rates

    def _form(self, lines: Sequence[Line], weights: np.ndarray) -> np.ndarray:
        """Return ∫ a ∇u·∇v + (b·∇u + c u) v dx, and Robin's term, with a row for each v."""
        axes, nodes = range(len(lines)), [side.nodes for side in lines]

        def along(axis: int, own: np.ndarray, other: Callable[[Line], np.ndarray]) -> np.ndarray:
            return reduce(np.kron, [own if k == axis else other(lines[k]) for k in axes])

        def identity(side: Line) -> np.ndarray:
            return np.eye(len(side.nodes))

        slopes = [along(k, lines[k].slope, identity) for k in axes]
        at_nodes = self._diffusion(nodes)
        form = np.diag(weights * _evaluate(self.potential, nodes, "potential", 0))
        for k, (side, drift) in enumerate(zip(lines, self._drift(nodes), strict=True)):
            x, x_weights = side.quadrature
            diffusion = self._diffusion([x if j == k else nodes[j] for j in axes])[k, k]
            gradient = along(k, side.gradient, identity)
            form += gradient * (along(k, x_weights, lambda s: s.weights) * diffusion) @ gradient.T
            form += (weights * drift)[:, None] * slopes[k].T
            if k and at_nodes[k, 0].any():
                mixed = slopes[0] * (weights * at_nodes[k, 0]) @ slopes[k].T
                form += mixed + mixed.T
            if self.boundary == "robin":
                form += self.robin * along(k, side.end_forms.sum(0), lambda s: np.diag(s.weights))
        return form

    def _diffusion(self, positions: Sequence[np.ndarray]) -> np.ndarray:
        """Return the (axis, axis, point) matrix, which must be symmetric and positive."""
        values = _evaluate(self.diffusion, positions, "diffusion", 2)
        matrix = values if values.ndim == 3 else values * np.eye(len(positions))[..., None]
        symmetric = np.allclose(matrix, matrix.swapaxes(0, 1))
        if not (symmetric and np.linalg.eigvalsh(matrix.T).min() > 0):
            raise InputError("`diffusion` must be positive everywhere, and symmetric if a matrix.")
        return matrix

    def _drift(self, positions: Sequence[np.ndarray]) -> np.ndarray:
        values = _evaluate(self.drift, positions, "drift", 1)
        if values.ndim == 1 and len(positions) > 1 and values.any():
            raise InputError("On a rectangle, `drift` needs two components.")
        return np.broadcast_to(values, (len(positions), values.shape[-1]))


@dataclass(frozen=True, kw_only=True)
class Schrodinger(Elliptic):
    """-diffusion ∇² + potential."""

    potential: Coefficient = 1.0


def _evaluate(
    coefficient: Any, positions: Sequence[np.ndarray], name: str, rank: int
) -> np.ndarray:
    """Return a coefficient at every point, as (point,) or with `rank` axes of components first."""
    x = [axis.ravel() for axis in np.meshgrid(*positions, indexing="ij")]

    def spread(value: Any) -> np.ndarray:
        if isinstance(value, list | tuple):
            return np.array([spread(part) for part in value])
        return np.asarray(value, float) * np.ones_like(x[0])

    with np.errstate(all="ignore"):
        values = spread(coefficient(*x) if callable(coefficient) else coefficient)
    if values.shape[:-1] not in ((), (len(x),) * rank) or not np.isfinite(values).all():
        raise InputError(
            f"`{name}` must be finite at every node, with one entry, or one for each axis."
        )
    return values
