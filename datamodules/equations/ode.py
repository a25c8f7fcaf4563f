"""Ordinary differential equations, solved for all samples at once."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from datamodules.equations.system import System
from datamodules.forcing import Forcing, Silence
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

    def starts(self, rng: np.random.Generator, samples: int) -> np.ndarray:
        """Return (variable, 1), or (variable, sample) for states that become an input."""
        return np.array(self.start(), float)[:, None]

    def simulate(
        self, forcing: Forcing | None, samples: int, times: np.ndarray, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        signal = (forcing or Silence()).draw(rng, (samples, self.inputs), times[-1])

        def rate(t: float, state: np.ndarray) -> np.ndarray:
            return np.asarray(self.rate(t, state, signal(np.array([t]))[..., 0].T))

        start = self.starts(rng, samples)
        states = solve(rate, np.broadcast_to(start, (len(start), samples)), times).swapaxes(0, 1)
        arrays = {"response": states, "spacing": times[1:2]}
        arrays |= {"initial": states[:, :, 0]} if start.shape[1] > 1 else {}
        return arrays | ({"forcing": signal(times)} if forcing else {})
