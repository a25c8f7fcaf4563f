"""The steady Darcy flow of the FNO paper, on the unit square."""

from dataclasses import dataclass

import numpy as np
import scipy.fft
import scipy.sparse
import scipy.sparse.linalg
import torch
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from datamodules.equations.system import System
from datamodules.forcing import Forcing
from lfno.core.grid import check_at_least
from lfno.errors import InputError

_TOLERANCE = 1e-4  # Of the residual. The pressure is then right to about a part in a million.


@dataclass(frozen=True, kw_only=True)
class Darcy(System):
    """-∇ · (a ∇u) = 1, with u = 0 on the boundary: a map from the permeability a to u.

    The permeability is `high` where a draw from N(0, (9 - ∇²)⁻²) lies above its mean, and else
    `low`.

    Args:
        low: The lower permeability.
        high: The higher one.
        points: Output points along a side, both ends included.
        refinement: The solver's cells along one cell of the output.
    """

    variables = ("u",)
    steady = True

    low: float = 3.0
    high: float = 12.0
    points: int = 85
    refinement: int = 5

    def __post_init__(self) -> None:
        check_at_least(4, points=self.points)
        check_at_least(1, refinement=self.refinement)
        if not 0 < self.low <= self.high < np.inf:
            raise InputError(f"Darcy needs 0 < `low` <= `high`, got {self.low} and {self.high}.")

    @property
    def space_shape(self) -> tuple[int, ...]:
        return self.points, self.points

    def default_forcing(self) -> None:
        return None

    def permeability(self, rng: np.random.Generator) -> np.ndarray:
        """Draw a on the solver's grid."""
        squared = (np.pi * np.arange((self.points - 1) * self.refinement + 1)) ** 2
        deviations = 1 / (9 + squared[:, None] + squared)
        deviations[0, :] *= np.sqrt(2)  # The transform doubles every cosine but the constant one.
        deviations[:, 0] *= np.sqrt(2)
        deviations[0, 0] = 0
        draw = scipy.fft.dctn(deviations * rng.normal(size=deviations.shape), type=1)
        return np.where(draw > 0, self.high, self.low)

    def simulate(
        self, forcing: Forcing | None, samples: int, times: np.ndarray, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        if forcing:
            raise InputError("Darcy's input is its permeability, so it takes no `forcing`.")
        inputs, outputs = np.empty((2, samples, 1, 1, *self.space_shape))
        every = slice(None, None, self.refinement)

        def solve(sample: int, permeability: np.ndarray) -> None:
            inputs[sample] = permeability[every, every]
            outputs[sample] = pressure(permeability, np.ones_like(permeability))[every, every]

        # Joblib draws a few samples ahead of its threads, and in order.
        jobs = (delayed(solve)(sample, self.permeability(rng)) for sample in range(samples))
        with threadpool_limits(1, "blas"):
            Parallel(n_jobs=torch.get_num_threads(), require="sharedmem")(jobs)
        cell = 1 / (self.points - 1)
        return {"forcing": inputs, "response": outputs, "spacing": np.array([1.0, cell, cell])}


def pressure(permeability: np.ndarray, source: np.ndarray) -> np.ndarray:
    """Solve -∇ · (a ∇u) = source by five-point differences, on a grid that includes the boundary.

    Conjugate gradients are preconditioned by the Laplacian, which sine transforms invert. Their
    number of steps then depends on the contrast in a alone, and not on the grid.
    """
    cells = len(permeability) - 1
    shape, size = (cells - 1, cells - 1), (cells - 1) ** 2
    down = (permeability[1:, 1:-1] + permeability[:-1, 1:-1]) / 2
    right = (permeability[1:-1, 1:] + permeability[1:-1, :-1]) / 2
    centre = (down[1:] + down[:-1] + right[:, 1:] + right[:, :-1]).ravel()
    below, beside = -down[1:-1].ravel(), -np.pad(right[:, 1:-1], ((0, 0), (0, 1))).ravel()[:-1]
    matrix = scipy.sparse.diags_array(
        [centre, below, below, beside, beside], offsets=[0, cells - 1, 1 - cells, 1, -1]
    )
    along = 2 - 2 * np.cos(np.pi * np.arange(1, cells) / cells)
    eigenvalues = (along[:, None] + along).astype(np.float32)

    def inverse_laplacian(values: np.ndarray) -> np.ndarray:
        waves = scipy.fft.dstn(values.reshape(shape).astype(np.float32), type=1)
        return scipy.fft.idstn(waves / eigenvalues, type=1).astype(float).ravel()

    guide = scipy.sparse.linalg.LinearOperator((size, size), inverse_laplacian, dtype=float)
    inner, _ = scipy.sparse.linalg.cg(matrix, source[1:-1, 1:-1].ravel(), rtol=_TOLERANCE, M=guide)
    return np.pad(inner.reshape(shape), 1) / cells**2
