"""What `SimulatedData` needs of an equation."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from datamodules.forcing import Forcing


class System(ABC):
    """A dynamical system. Subclasses are dataclasses, whose fields join the cache's key."""

    variables: ClassVar[tuple[str, ...]]
    """The names of the variables. The first is the default output."""

    @property
    def space_shape(self) -> tuple[int, ...]:
        """The output points along each space axis."""
        return ()

    @abstractmethod
    def simulate(
        self, forcing: Forcing, samples: int, times: np.ndarray, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """Return `forcing`, the `response` of all variables, any `initial`, and `spacing`."""
