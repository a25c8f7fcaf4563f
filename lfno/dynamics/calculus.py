"""Derivatives of fields on a box, in physical units: at a model's nodes, or on the data's grid.

Space is one flat last axis.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache, reduce

import numpy as np
import torch
from jaxtyping import Float
from scipy.interpolate import make_interp_spline
from torch import Tensor

from lfno.core.space.eigenbasis import along_axis
from lfno.core.space.line import Line

Flat = Float[Tensor, "... point"]

_SLOPE_DEGREE = (
    7  # Of the spline whose slope stands for a function's. Higher ones ring at the ends.
)


class Calculus(ABC):
    """The points of a box, with `like` giving the dtype and the device."""

    def __init__(
        self,
        coordinates: Sequence[np.ndarray],
        lengths: Sequence[float],
        periodic: Sequence[bool],
        like: Tensor,
    ) -> None:
        self.coordinates, self.lengths, self.periodic = coordinates, lengths, periodic
        self.shape, self.like = tuple(map(len, coordinates)), like
        self._matrices: dict[tuple[int, int], Tensor] = {}

    @abstractmethod
    def _matrix(self, axis: int, order: int) -> Tensor:
        """Return the (from, to) matrix of a species' first or second derivative."""

    @abstractmethod
    def face(self, axis: int, end: int) -> Flat:
        """Return Dirac's delta on one face."""

    def derivative(self, values: Flat, axis: int | None, order: int) -> Flat:
        """Differentiate a species along an axis, or with None take a power of the Laplacian."""
        if order > 2:
            return self.derivative(self.derivative(values, axis, 2), axis, order - 2)
        if axis is None:
            parts = [self.derivative(values, each, 2) for each in range(len(self.shape))]
            return reduce(torch.add, parts)
        if (axis, order) not in self._matrices:
            self._matrices[axis, order] = self._matrix(axis, order)
        return along_axis(self._matrices[axis, order], values, self.shape, axis)

    def slope(self, values: Flat, axis: int) -> Flat:
        """Differentiate any smooth function, which need not meet the boundary condition."""
        return along_axis(self._plain_slope(axis), values, self.shape, axis)

    def invert_laplacian(self, values: Flat) -> Flat:
        """Return the ψ with no mean for which -∇²ψ = values less their mean, on a periodic box."""
        axes = tuple(range(-len(self.shape), 0))
        squares = sum(k**2 for k in wavenumbers(self.shape, self.lengths))
        gains = torch.from_numpy(1 / np.where(squares > 0, squares, math.inf)).to(values)
        spectrum = torch.fft.rfftn(values.unflatten(-1, self.shape), dim=axes)
        return torch.fft.irfftn(spectrum * gains, self.shape, axes).flatten(axes[0])

    def across(self, values: np.ndarray, axis: int) -> Flat:
        """Repeat a function of one coordinate over the other axes."""
        column = values.reshape(-1, *[1] * (len(self.shape) - 1 - axis))
        return torch.tensor(np.broadcast_to(column, self.shape).ravel()).to(self.like)

    def _plain_slope(self, axis: int) -> Tensor:
        period = self.lengths[axis] if self.periodic[axis] else None
        return torch.from_numpy(slope_matrix(tuple(self.coordinates[axis]), period)).to(self.like)


class OnGrid(Calculus):
    """The data's grid, where nothing is known about a boundary but whether it is periodic."""

    def _matrix(self, axis: int, order: int) -> Tensor:
        # Repeating one slope lets a sum against a smooth bump be taken by parts, as noise needs.
        return torch.linalg.matrix_power(self._plain_slope(axis), order)

    def face(self, axis: int, end: int) -> Flat:
        return self.across(np.zeros(self.shape[axis]), axis)  # Derivatives here see only inside.


class AtNodes(Calculus):
    """A model's nodes, on lines whose unit is `length`. Derivatives obey the boundary condition."""

    def __init__(
        self, lines: Sequence[Line], length: float, robin: Float[Tensor, "axis 2"]
    ) -> None:
        coordinates = [length * line.nodes for line in lines]
        lengths = [length * line.length for line in lines]
        super().__init__(coordinates, lengths, [line.periodic for line in lines], robin)
        self.lines, self.length, self.robin = lines, length, robin

    def _matrix(self, axis: int, order: int) -> Tensor:
        line = self.lines[axis]
        if order == 1:
            return torch.from_numpy(line.slope).to(self.like) / self.length
        form = torch.from_numpy(line.stiffness).to(self.like)
        for end, coefficient, end_form in zip(
            line.ends, self.robin[axis], line.end_forms, strict=True
        ):
            if end == "robin":
                form = form + coefficient * torch.from_numpy(end_form).to(form)
        return -form / torch.from_numpy(line.weights).to(form) / self.length**2

    def face(self, axis: int, end: int) -> Flat:
        line = self.lines[axis]
        at_end = line.cardinal(np.array([end * line.length]))[:, 0]
        return self.across(at_end / (line.weights * self.length), axis)


@lru_cache(maxsize=16)
def slope_matrix(
    points: tuple[float, ...], period: float | None = None
) -> Float[np.ndarray, "point point"]:
    """Return the (from, to) matrix from values to slopes. Points with a `period` are even."""
    count = len(points)
    if period is not None:
        (k,) = wavenumbers([count], [period])
        return np.fft.irfft(1j * k * np.fft.rfft(np.eye(count)), count)
    degree = min(_SLOPE_DEGREE, count - 1)
    return np.ascontiguousarray(make_interp_spline(points, np.eye(count), degree)(points, 1).T)


def wavenumbers(shape: Sequence[int], lengths: Sequence[float]) -> Sequence[np.ndarray]:
    """Return each axis's wavenumber at every bin of a real FFT over a periodic box."""
    cycles = [np.fft.fftfreq(count, 1 / count) for count in shape[:-1]]
    cycles.append(np.fft.rfftfreq(shape[-1], 1 / shape[-1]))
    angular = [2 * np.pi * k / length for k, length in zip(cycles, lengths, strict=True)]
    return np.meshgrid(*angular, indexing="ij")
