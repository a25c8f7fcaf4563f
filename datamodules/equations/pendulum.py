"""The driven pendulum, Equation 3 of the LFNO paper."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from datamodules.equations.ode import ODE


@dataclass(frozen=True, kw_only=True)
class Pendulum(ODE):
    """ẍ + damping ẋ + (g / l) sin x = f, from rest."""

    variables = ("x", "v")

    damping: float = 0.5
    gravity_over_length: float = 1.0

    def rate(self, t: float, state: np.ndarray, forcing: np.ndarray) -> Sequence[np.ndarray]:
        x, v = state
        return v, forcing[0] - self.damping * v - self.gravity_over_length * np.sin(x)
