"""Fitted numbers that have a name and a standard deviation."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple


class Estimate(NamedTuple):
    """A number in the data's units. Its deviation is NaN if it was given, or is unknown."""

    value: float
    deviation: float = math.nan

    def __str__(self) -> str:
        known = not math.isnan(self.deviation)
        return f"{self.value:.6g} ± {self.deviation:.2g}" if known else f"{self.value:.6g}"


class HasConstants(ABC):
    """An operator inherits this to have its constants listed in `Surrogate.estimates`."""

    @abstractmethod
    def constants(self) -> dict[str, Estimate]:
        """Return each constant by its name."""
