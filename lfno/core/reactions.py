"""Nonlinearities F. Any other function of a NumPy array serves as well."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from lfno.errors import InputError


class Reaction(ABC):
    """F(u), value by value."""

    @abstractmethod
    def __call__(self, u: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class PowerLaw(Reaction):
    """`gain` |u|^(power - 1) u, or if not `odd`, `gain` |u|^power."""

    power: float = 3.0
    gain: float = 1.0
    odd: bool = True

    def __post_init__(self) -> None:
        if not self.power > 1:
            raise InputError(f"`power` must be above 1, got {self.power}.")

    def __call__(self, u: np.ndarray) -> np.ndarray:
        return self.gain * np.abs(u) ** self.power * (np.sign(u) if self.odd else 1)


@dataclass(frozen=True)
class AllenCahn(Reaction):
    """rate (u - u³)."""

    rate: float = 1.0

    def __call__(self, u: np.ndarray) -> np.ndarray:
        return self.rate * u * (1 - u * u)


@dataclass(frozen=True)
class FisherKPP(Reaction):
    """rate u (1 - u)."""

    rate: float = 1.0

    def __call__(self, u: np.ndarray) -> np.ndarray:
        return self.rate * u * (1 - u)


@dataclass(frozen=True)
class Nagumo(Reaction):
    """rate u (1 - u) (u - threshold)."""

    rate: float = 1.0
    threshold: float = 0.25

    def __call__(self, u: np.ndarray) -> np.ndarray:
        return self.rate * u * (1 - u) * (u - self.threshold)
