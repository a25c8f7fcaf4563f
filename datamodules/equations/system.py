"""What `SimulatedData` needs of an equation."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from datamodules.forcing import DecayingSine, Forcing


class System(ABC):
    """A dynamical system. Subclasses are dataclasses, whose fields are its options."""

    variables: ClassVar[tuple[str, ...]]
    """The names of the variables. The first is the default output."""
    steady: ClassVar[bool] = False
    """Whether it is a map with no time, whose arrays have a time axis of length 1."""

    @property
    def space_shape(self) -> tuple[int, ...]:
        """The output points along each space axis."""
        return ()

    def default_forcing(self) -> Forcing | None:
        """Return what drives the system when no family is named."""
        return DecayingSine()

    @abstractmethod
    def simulate(
        self, forcing: Forcing | None, samples: int, times: np.ndarray, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """Return the `response` of all variables, any `forcing` and `initial`, and `spacing`."""
