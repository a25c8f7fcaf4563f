"""Dry friction."""

from typing import Any

import numpy as np

from lfno.dynamics.element import Element, Signals

_STEEPNESSES = 3.0, 20.0  # Per deviation of the velocity: a soft switch, and a sharp one.


class Friction(Element):
    """a / √(1 + a²): the sign of a velocity, smoothed so that it can be integrated."""

    name = "friction"

    @staticmethod
    def evaluate(a: Any, b: Any, reach: Any) -> tuple[Any, Any, Any]:
        inverse = 1 / (1 + a * a) ** 0.5
        return a * inverse, inverse * inverse * inverse, 0 * b

    def propose(self, signals: Signals) -> list[np.ndarray]:
        velocity = signals.random.choice(signals.velocities)
        return [steepness * velocity[None] for steepness in _STEEPNESSES]
