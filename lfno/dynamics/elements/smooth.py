"""A general-purpose smooth nonlinearity."""

from typing import Any

import numpy as np

from lfno.dynamics.element import Element, Signals
from lfno.dynamics.maths import tanh

_GUESSES = 8  # More than for other elements, since it is the one that has to fit everything else.


class Tanh(Element):
    """tanh(a). Enough of these approximate any smooth function."""

    name = "tanh"

    @staticmethod
    def evaluate(a: Any, b: Any, reach: Any) -> tuple[Any, Any, Any]:
        value = tanh(a)
        return value, 1 - value * value, 0 * b

    def propose(self, signals: Signals) -> list[np.ndarray]:
        """Bend gently, somewhere within the signal's range."""
        slopes = signals.random.uniform(0.3, 1.0, _GUESSES)
        centres = signals.random.normal(size=_GUESSES)
        return [
            slope * (signals.plain() - centre * signals.one)[None]
            for slope, centre in zip(slopes, centres, strict=True)
        ]
