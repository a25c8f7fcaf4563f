"""One thing that a user should know about a fit."""

from dataclasses import dataclass
from typing import Literal

Grade = Literal["failed", "rough", "good"]
"""From the worst to the best."""
SMALL = 0.02
"""An error of this share of an output's spread needs no explanation."""


@dataclass(frozen=True)
class Finding:
    """A sentence with its figure, and what to try next."""

    text: str
    at_best: Grade = "good"
    """The best verdict that it allows. With `good` it is only a note."""
    without_readings: str | None = None
    """If the text quotes a value of the data, a form that may leave the user's machine."""


def percent(share: float) -> str:
    """Write a share as a percentage, to at least two digits."""
    return f"{100 * share:,.0f}%" if 0.1 <= share < 1e5 else f"{100 * share:.2g}%"
