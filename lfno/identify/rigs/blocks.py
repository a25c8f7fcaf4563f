"""The blocks along the diagonal of A. In a modal model, no value of their weights is unstable."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Float

# Rates are held between these, per sample. Past either, a pole is beyond what any record shows.
_SLOWEST, _FASTEST = 1e-12, 1e2
# A log-normal prior. With none, a spare mode loses all damping to follow a peak of the noise, and
# then rings for ever on new data.
_USUAL_DAMPING, _DAMPING_SPREAD = 0.07, 1.2


@dataclass(frozen=True, eq=False)
class Block(ABC):
    """A few states that evolve together."""

    weights: np.ndarray

    @abstractmethod
    def matrix(self) -> Float[np.ndarray, "state state"]:
        """Return this block of A."""

    @abstractmethod
    def tangents(self) -> Float[np.ndarray, "weight state state"]:
        """Return its derivative by each weight."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of states."""

    @property
    def rings(self) -> bool:
        """Whether it is a mode that oscillates as it dies out."""
        return False

    def poles(self) -> np.ndarray:
        """Return the eigenvalues."""
        return np.linalg.eigvals(self.matrix())

    def moved(self, weights: np.ndarray) -> Self:
        """Return the same kind of block with other weights."""
        return replace(self, weights=weights)

    def precisions(self) -> np.ndarray:
        """Return each weight's prior pull to zero. A rate has none: no time scale is special."""
        return np.zeros(len(self.weights))

    def pace(self) -> float:
        """Return the rate at which its states move when left alone."""
        return float(np.abs(self.matrix()[0]).max())

    def choices(self, duration: float) -> float:
        """Return how many distinct places a search could have found it at, in so long a window."""
        return 1.0

    def rescaled(self, sizes: np.ndarray) -> tuple[Self, np.ndarray]:
        """Return the block for states of about unit size, and what each is to be divided by."""
        return self, np.full(self.size, np.sqrt(np.mean(sizes**2)))


def _positive(logarithms: np.ndarray) -> np.ndarray:
    return np.exp(logarithms.clip(np.log(_SLOWEST), np.log(_FASTEST)))


class Lag(Block):
    """One real pole. Its weight is the logarithm of its rate."""

    size = 1

    @classmethod
    def of(cls, rate: float) -> "Lag":
        """Return the lag that decays at a rate."""
        return cls(np.log([max(rate, _SLOWEST)]))

    def matrix(self) -> np.ndarray:
        return -_positive(self.weights)[None]

    def tangents(self) -> np.ndarray:
        return self.matrix()[None]


class Oscillator(Block):
    """Two poles, complex or real.

    The weights are the logarithms of its frequency, and of its damping ratio over a usual one.
    """

    size = 2

    @classmethod
    def at(cls, frequency: float, damping: float) -> "Oscillator":
        """Return the oscillator with a natural frequency and a damping ratio."""
        return cls(np.log([frequency, damping / _USUAL_DAMPING]))

    @classmethod
    def of(cls, first: complex, second: complex) -> "Oscillator":
        """Return the oscillator with two stable poles."""
        frequency = max(np.sqrt(abs(first * second)), _SLOWEST)
        damping = max(-np.real(first + second) / (2 * frequency), _SLOWEST)
        return cls.at(frequency, damping)

    def matrix(self) -> np.ndarray:
        frequency, damping = self._mode()
        return frequency * np.array([[0, 1], [-1, -2 * damping]])

    @property
    def rings(self) -> bool:
        return bool(self._mode()[1] < 1)

    def _mode(self) -> np.ndarray:
        return _positive(self.weights + np.log([1, _USUAL_DAMPING]))

    def precisions(self) -> np.ndarray:
        return np.array([0, _DAMPING_SPREAD**-2])

    def tangents(self) -> np.ndarray:
        matrix = self.matrix()
        return np.stack([matrix, np.diag([0, matrix[1, 1]])])

    def choices(self, duration: float) -> float:
        frequency, damping = self._mode()
        return max(min(1 / (2 * damping), frequency * duration), 1.0)


class Integrator(Block):
    """A pole at zero. It has no weights."""

    size = 1

    @classmethod
    def of(cls) -> "Integrator":
        """Return an integrator."""
        return cls(np.zeros(0))

    def matrix(self) -> np.ndarray:
        return np.zeros((1, 1))

    def tangents(self) -> np.ndarray:
        return np.zeros((0, 1, 1))


@dataclass(frozen=True, eq=False)
class Free(Block):
    """Any matrix, in units of `rate`. It may be unstable, as a self-excited oscillator's is."""

    rate: float = 1.0

    @property
    def size(self) -> int:
        return round(len(self.weights) ** 0.5)

    def matrix(self) -> np.ndarray:
        return self.rate * self.weights.reshape(self.size, self.size)

    def tangents(self) -> np.ndarray:
        return self.rate * np.eye(len(self.weights)).reshape(-1, self.size, self.size)

    def precisions(self) -> np.ndarray:
        return np.ones(len(self.weights))

    def pace(self) -> float:
        return self.rate

    def rescaled(self, sizes: np.ndarray) -> tuple[Self, np.ndarray]:
        return self.moved(self.weights * np.outer(1 / sizes, sizes).ravel()), sizes
