"""Powers, which fit springs and reactions exactly. Past their reach they follow their tangent."""

from typing import Any

import numpy as np

from lfno.dynamics.element import Element, Signals
from lfno.dynamics.maths import clip

_GENTLE = 0.5  # Scales a signal so that its powers stay near 1 over its range.
_MIXTURES = 3


class Power(Element):
    """What the powers share."""

    def propose(self, signals: Signals) -> list[np.ndarray]:
        """Try an output, as a spring does, a velocity, as a damper does, and some mixtures."""
        rows = [signals.random.choice(signals.outputs), signals.random.choice(signals.velocities)]
        rows += [signals.mixture() for _ in range(_MIXTURES)]
        return [_GENTLE * row[None] for row in rows]


class Square(Power):
    """a². Two of these make any product."""

    name = "square"

    @staticmethod
    def evaluate(a: Any, b: Any, reach: Any) -> tuple[Any, Any, Any]:
        near = clip(a, reach)
        return near * (2 * a - near), 2 * near, 0 * b


class Cube(Power):
    """a³."""

    name = "cube"

    @staticmethod
    def evaluate(a: Any, b: Any, reach: Any) -> tuple[Any, Any, Any]:
        near = clip(a, reach)
        return near * near * (3 * a - 2 * near), 3 * near * near, 0 * b
