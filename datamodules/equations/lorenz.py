"""The forced Lorenz system, Equation 4 of the LFNO paper."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from datamodules.equations.ode import ODE


@dataclass(frozen=True, kw_only=True)
class Lorenz(ODE):
    """ẋ = gamma (y - x), ẏ = x (rho - z) - y, ż = x y - beta z - f, from (1, 0, 0)."""

    variables = ("x", "y", "z")

    rho: float = 5.0
    gamma: float = 10.0
    beta: float = 8 / 3

    def start(self) -> Sequence[float]:
        return 1.0, 0.0, 0.0

    def rate(self, t: float, state: np.ndarray, forcing: np.ndarray) -> Sequence[np.ndarray]:
        x, y, z = state
        return self.gamma * (y - x), x * (self.rho - z) - y, x * y - self.beta * z - forcing[0]
