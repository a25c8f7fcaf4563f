"""Nonlinearities with corners: stops, dead zones and rectifiers."""

from typing import Any

import numpy as np

from lfno.dynamics.element import Element, Signals
from lfno.dynamics.maths import clip, sign

_LEVELS = 0.5, 1.3  # Where a first guess saturates, in deviations of its signal.


class Saturation(Element):
    """a, held between -1 and 1. Taken away from a line, it leaves a dead zone."""

    name = "saturation"

    @staticmethod
    def evaluate(a: Any, b: Any, reach: Any) -> tuple[Any, Any, Any]:
        return clip(a, 1.0), (1 - sign(abs(a) - 1)) / 2, 0 * b

    def propose(self, signals: Signals) -> list[np.ndarray]:
        """Limit an actuator, or a sensor."""
        rows = [signals.random.choice(x) for x in (signals.inputs, signals.outputs) if len(x)]
        return [row[None] / level for row in rows for level in _LEVELS]


class Rectifier(Element):
    """|a|: a diode, a one-sided stop, or a sensor that cannot tell the direction."""

    name = "rectifier"

    @staticmethod
    def evaluate(a: Any, b: Any, reach: Any) -> tuple[Any, Any, Any]:
        return abs(a), sign(a), 0 * b

    def propose(self, signals: Signals) -> list[np.ndarray]:
        centres = signals.random.normal(size=3)
        return [(signals.plain() - centre * signals.one)[None] for centre in centres]
