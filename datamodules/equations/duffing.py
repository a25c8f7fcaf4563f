"""The Duffing oscillator, Equation 2 of the LFNO paper."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from datamodules.equations.ode import ODE


@dataclass(frozen=True, kw_only=True)
class Duffing(ODE):
    """ẍ + damping ẋ + stiffness x + cubic x³ = f, from rest."""

    variables = ("x", "v")

    damping: float = 0.5
    stiffness: float = 1.0
    cubic: float = 1.0

    def rate(self, t: float, state: np.ndarray, forcing: np.ndarray) -> Sequence[np.ndarray]:
        x, v = state
        return v, forcing[0] - self.damping * v - (self.stiffness + self.cubic * x * x) * x
