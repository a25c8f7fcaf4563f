"""What `SimulatedData` needs of an equation."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from datamodules.forcing import Forcing


class System(ABC):
    """A dynamical system. Subclasses are dataclasses, whose fields join the cache's key."""

    variables: ClassVar[tuple[str, ...]]
    """The names of the variables. The first is the default output."""
    space_axes: ClassVar[int] = 0

    @abstractmethod
    def simulate(
        self, forcing: Forcing, samples: int, times: np.ndarray, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """Return the `forcing`, the `response` of all variables, any `initial`, and the `spacing`."""
