"""Ordinary differential equations, solved for all samples at once."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from datamodules.equations.system import System
from datamodules.forcing import Forcing
from datamodules.solver import solve


class ODE(System):
    """dy/dt = rate(t, y, f). A subclass names its `variables` and defines `rate`."""

    inputs: ClassVar[int] = 1

    @abstractmethod
    def rate(self, t: float, state: np.ndarray, forcing: np.ndarray) -> Sequence[np.ndarray]:
        """Return each variable's rate, from (variable, sample) and (input, sample) arrays."""

    def start(self) -> Sequence[float]:
        """Return the state at time 0."""
        return [0.0] * len(self.variables)

    def simulate(
        self, forcing: Forcing, samples: int, times: np.ndarray, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        signal = forcing.draw(rng, (samples, self.inputs), times[-1])

        def rate(t: float, state: np.ndarray) -> np.ndarray:
            return np.asarray(self.rate(t, state, signal(np.array([t]))[..., 0].T))

        states = solve(rate, np.outer(self.start(), np.ones(samples)), times)
        return {"forcing": signal(times), "response": states.swapaxes(0, 1), "spacing": times[1:2]}
