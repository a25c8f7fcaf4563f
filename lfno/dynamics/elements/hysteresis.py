"""Hysteresis."""

from typing import Any

import numpy as np

from lfno.dynamics.element import Element, Signals
from lfno.dynamics.maths import clip, sign

_MIXTURES = 2


class Hysteresis(Element):
    """|a| b. With a velocity and a hidden force, these are the terms of Bouc-Wen's and Dahl's laws.

    With a velocity for both, it is quadratic drag.
    """

    name = "hysteresis"
    arguments = 2

    @staticmethod
    def evaluate(a: Any, b: Any, reach: Any) -> tuple[Any, Any, Any]:
        size = abs(clip(a, reach))
        within = (1 - sign(abs(a) - reach)) / 2
        return size * b, within * sign(a) * b, size

    def propose(self, signals: Signals) -> list[np.ndarray]:
        velocity = signals.random.choice(signals.velocities)
        others = [signals.random.choice(signals.outputs)]
        others += [signals.mixture() for _ in range(_MIXTURES)]
        pairs = [(velocity, velocity)]
        for other in others:
            pairs += [(velocity, other), (other, velocity)]
        return [np.stack(pair) for pair in pairs]
