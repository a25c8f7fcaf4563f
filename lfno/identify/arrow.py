"""Normal equations whose unknowns are shared weights, and a start of its own for each window."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.linalg
from jaxtyping import Float


@dataclass(frozen=True)
class Arrow:
    """A symmetric matrix in which the windows' starts meet the weights, but never each other.

    Eliminating the starts, by a Schur complement, takes time in proportion to the windows.
    """

    weights: Float[np.ndarray, "weight weight"]
    arms: Float[np.ndarray, "window start weight"]
    starts: Float[np.ndarray, "window start start"]

    @classmethod
    def dense(cls, matrix: np.ndarray) -> "Arrow":
        """Return a matrix that has no starts."""
        return cls(matrix, np.zeros((0, 0, len(matrix))), np.zeros((0, 0, 0)))

    def __matmul__(self, vector: np.ndarray) -> np.ndarray:
        shared, own = self._split(vector)
        top = self.weights @ shared + own.ravel() @ self._flat(self.arms)
        bottom = self.arms @ shared + (self.starts @ own[..., None])[..., 0]
        return np.concatenate([top, bottom.ravel()])

    def plus_diagonal(self, diagonal: np.ndarray) -> "Arrow":
        """Return the sum with a diagonal matrix."""
        shared, own = self._split(diagonal)
        starts = self.starts + own[..., None] * np.eye(own.shape[1])
        return Arrow(self.weights + np.diag(shared), self.arms, starts)

    def reduced(self) -> Float[np.ndarray, "weight weight"]:
        """Return the matrix for the weights alone, where the starts are free to follow them."""
        return self._eliminate()[0]

    def solver(self) -> Callable[[np.ndarray], np.ndarray]:
        """Factorise, and return the inverse as a function. Raises `LinAlgError` unless definite."""
        reduced, following = self._eliminate()
        factor = scipy.linalg.cho_factor(reduced, check_finite=False)

        def solve(vector: np.ndarray) -> np.ndarray:
            shared, own = self._split(vector)
            shared = shared - own.ravel() @ self._flat(following)
            shared = scipy.linalg.cho_solve(factor, shared, check_finite=False)
            own = np.linalg.solve(self.starts, own[..., None])[..., 0] - following @ shared
            return np.concatenate([shared, own.ravel()])

        return solve

    def _eliminate(self) -> tuple[np.ndarray, np.ndarray]:
        following = np.linalg.solve(self.starts, self.arms)
        return self.weights - self._flat(self.arms).T @ self._flat(following), following

    def _split(self, vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        count = len(self.weights)
        return vector[:count], vector[count:].reshape(self.starts.shape[:2])

    @staticmethod
    def _flat(arms: np.ndarray) -> np.ndarray:
        return arms.reshape(arms.shape[0] * arms.shape[1], arms.shape[2])
