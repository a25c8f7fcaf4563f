"""What `SimulatedData` needs of an equation."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from datamodules.forcing import Forcing


class System(ABC):
    """A dynamical system. Subclasses are dataclasses, whose fields join the cache's key."""

    variables: ClassVar[tuple[str, ...]]
    """The names of the variables. The first is the default output."""
    forced: ClassVar[bool] = True
    """Whether the system is driven even when no forcing family is named."""

    @property
    def space_shape(self) -> tuple[int, ...]:
        """The output points along each space axis."""
        return ()

    @abstractmethod
    def simulate(
        self, forcing: Forcing | None, samples: int, times: np.ndarray, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """Return the `response` of all variables, any `forcing` and `initial`, and `spacing`."""
