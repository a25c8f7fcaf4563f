"""Chebyshev collocation on an interval, in the eigenvectors of its second derivative.

The nodes crowd at the ends, where boundary layers form, and the eigenvectors make diffusion
diagonal, so a stiff solver's Jacobian is as sparse as can be.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from scipy.interpolate import BarycentricInterpolator

Boundary = Literal["dirichlet", "neumann", "periodic"]


class Interval:
    """Functions on [0, length] whose value (`dirichlet`) or slope (`neumann`) is 0 at both ends.

    They are known at `nodes` inner points, and kept as their lowest `modes` coefficients.
    """

    def __init__(
        self, length: float, boundary: Boundary, nodes: int, modes: int | None = None
    ) -> None:
        every = length * (1 - np.cos(np.linspace(0, np.pi, nodes + 2))) / 2
        weights = (-1.0) ** np.arange(nodes + 2) * np.r_[0.5, np.ones(nodes), 0.5]
        # With the ends' values as functions of the inner ones, this extends those to all nodes.
        extend = np.eye(nodes + 2)[:, 1:-1]
        slope = BarycentricInterpolator(every, np.eye(nodes + 2), wi=weights).derivative(every)
        if boundary == "neumann":
            ends = slope[[0, -1]]
            extend[[0, -1]] = -np.linalg.solve(ends[:, [0, -1]], ends[:, 1:-1])
        eigenvalues, vectors = np.linalg.eig((slope @ slope @ extend)[1:-1])
        order = np.argsort(-eigenvalues.real)[:modes]
        self.nodes, self.eigenvalues = every[1:-1], eigenvalues.real[order]
        self.to_modes, self.from_modes = np.linalg.inv(vectors.real)[order], vectors.real[:, order]
        self.slope = (slope @ extend)[1:-1] @ self.from_modes
        """The matrix from coefficients to slopes at the nodes."""
        self.at = BarycentricInterpolator(every, extend @ self.from_modes, wi=weights)
        """Maps positions to the matrix from coefficients to values there."""


class Circle:
    """Periodic functions on [0, length], with the attributes of an `Interval`."""

    def __init__(self, length: float, nodes: int) -> None:
        count = np.arange(nodes + 1 - nodes % 2)
        self._wavenumbers, self._phases = (
            np.pi / length * (count + count % 2),
            np.pi / 2 * (count % 2),
        )
        self.nodes, self.eigenvalues = length * count / len(count), -(self._wavenumbers**2)
        self.from_modes = self.at(self.nodes)
        self.to_modes = np.linalg.inv(self.from_modes)
        self.slope = self.at(self.nodes, np.pi / 2) * self._wavenumbers

    def at(self, x: np.ndarray, shift: float = 0.0) -> np.ndarray:
        """Return the matrix from coefficients to the values at some positions."""
        return np.cos(np.outer(x, self._wavenumbers) - self._phases + shift)


def along_space(matrices: Sequence[np.ndarray], fields: np.ndarray) -> np.ndarray:
    """Apply one matrix along each space axis of (variable, *space, ...)."""
    for axis, matrix in enumerate(matrices, start=1):
        before, after = fields.shape[:axis], fields.shape[axis + 1 :]
        fields = matrix @ fields.reshape(*before, fields.shape[axis], -1)
        fields = fields.reshape(*before, -1, *after)
    return fields
