"""Activations over tiles, as arithmetic on lanes, accurate to about 1e-6."""

import math
from typing import Any

import numpy as np

from lfno.core.cpu.lanes import LANES, at_least, at_most, load, nearest, store
from lfno.core.dispatch import kernel

ACTIVATIONS = (None, "relu", "sin", "gelu", "gated")
NONE, _RELU, _SIN, _GELU = range(4)


@kernel()
def activate(kind: int, hidden: np.ndarray, units: int) -> None:
    """Activate the first `units` rows in place. A gated unit's second row lies `units` further."""
    for row in range(units if kind != NONE else 0):
        for j in range(0, hidden.shape[1], LANES):
            x = load(hidden, row, j)
            if kind == _RELU:
                x = at_least(x, 0)
            elif kind == _SIN:
                x = _sine(x)[0]
            elif kind == _GELU:
                x = _gelu(x)[0]
            else:
                x = x * _tanh(load(hidden, units + row, j))
            store(hidden, row, j, x)


@kernel()
def activate_and_chain(kind: int, hidden: np.ndarray, gradient: np.ndarray, units: int) -> None:
    """Do as `activate` does, and turn the activation's `gradient` into that of its argument."""
    for row in range(units if kind != NONE else 0):
        for j in range(0, hidden.shape[1], LANES):
            x, outer = load(hidden, row, j), load(gradient, row, j)
            if kind == _RELU:
                value, slope = at_least(x, 0), x > 0
            elif kind == _SIN:
                value, slope = _sine(x)
            elif kind == _GELU:
                value, slope = _gelu(x)
            else:
                slope = _tanh(load(hidden, units + row, j))
                value = x * slope
                store(gradient, units + row, j, outer * (x - value * slope))
            store(hidden, row, j, value)
            store(gradient, row, j, outer * slope)


@kernel(forceinline=True)
def _sine(angle: Any) -> tuple[Any, Any]:
    """Return the sine and cosine, by polynomials on one turn."""
    turns = angle * (0.5 / math.pi)
    r = turns - nearest(turns)
    q = r * r
    sine = -76.5796879 + q * (41.2037436 + q * -12.2688599)
    cosine = -85.4501395 + q * (60.167631 + q * (-25.9675992 + q * 6.52865816))
    return (
        r * (6.28318279 + q * (-41.3414194 + q * (81.5961388 + q * sine))),
        0.999999989 + q * (-19.7392045 + q * (64.9391175 + q * cosine)),
    )


@kernel(forceinline=True)
def _tanh(x: Any) -> Any:
    """Lambert's continued fraction at x / 2, cut after seven terms, then the double angle."""
    half = 0.5 * at_most(at_least(x, -9), 9)
    q = half * half
    top = half * (135135 + q * (17325 + q * (378 + q)))
    bottom = 135135 + q * (62370 + q * (3150 + q * 28))
    return 2 * top * bottom / (top * top + bottom * bottom)


@kernel(forceinline=True)
def _gelu(x: Any) -> tuple[Any, Any]:
    """Return the tanh form of GELU and its slope."""
    scale, cubic = math.sqrt(2 / math.pi), 0.044715 * x * x
    squashed = _tanh(scale * x * (1 + cubic))
    gate = 0.5 + 0.5 * squashed
    return x * gate, gate + x * scale * (1 + 3 * cubic) * gate * (1 - squashed)
