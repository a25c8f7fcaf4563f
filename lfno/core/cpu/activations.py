"""Activations over flat float32 arrays, as arithmetic that vectorises, accurate to about 1e-6."""

from typing import Any

import numpy as np

from lfno.core.dispatch import kernel

ACTIVATIONS = ("relu", "sin", "gelu", "gated")
_RELU, _SIN, _GELU, _GATED = range(4)
_f32: Any = np.float32


@kernel()
def activate(kind: int, hidden: np.ndarray, active: np.ndarray) -> None:
    """Write the activation of `hidden` to `active`."""
    if kind == _RELU:
        for t in range(len(hidden)):
            active[t] = hidden[t] * _f32(hidden[t] > 0)
    elif kind == _SIN:
        for t in range(len(hidden)):
            active[t] = _sine(hidden[t])[0]
    elif kind == _GELU:
        for t in range(len(hidden)):
            active[t] = _gelu(hidden[t])[0]
    else:
        values = hidden[len(hidden) // 2 :]
        for t in range(len(values)):
            active[t] = hidden[t] * _tanh(values[t])


@kernel()
def activate_and_chain(
    kind: int, hidden: np.ndarray, active: np.ndarray, dactive: np.ndarray
) -> None:
    """Write the activation to `active`, and replace `hidden` by its own gradient."""
    if kind == _RELU:
        for t in range(len(hidden)):
            slope = _f32(hidden[t] > 0)
            active[t], hidden[t] = slope * hidden[t], slope * dactive[t]
    elif kind == _SIN:
        for t in range(len(hidden)):
            active[t], slope = _sine(hidden[t])
            hidden[t] = slope * dactive[t]
    elif kind == _GELU:
        for t in range(len(hidden)):
            active[t], slope = _gelu(hidden[t])
            hidden[t] = slope * dactive[t]
    else:
        values = hidden[len(hidden) // 2 :]
        for t in range(len(values)):
            gate, squashed, gradient = hidden[t], _tanh(values[t]), dactive[t]
            active[t], hidden[t] = gate * squashed, gradient * squashed
            values[t] = gradient * gate * (_f32(1) - squashed * squashed)


@kernel(forceinline=True)
def _sine(angle: float) -> tuple[float, float]:
    """Return the sine and cosine, by polynomials on [-π/2, π/2]."""
    half_turns = np.rint(angle * _f32(1 / np.pi))
    r = angle - half_turns * _f32(np.pi)
    sign = _f32(1) - _f32(4) * abs(half_turns * _f32(0.5) - np.rint(half_turns * _f32(0.5)))
    q = r * r
    sine = _f32(-1.9806615e-4) + q * _f32(2.6000548e-6)
    sine = _f32(1) + q * (_f32(-0.16666657) + q * (_f32(8.3330173e-3) + q * sine))
    cosine = _f32(-1.3853704e-3) + q * _f32(2.3153932e-5)
    cosine = _f32(0.99999995) + q * (_f32(-0.49999905) + q * (_f32(4.1663585e-2) + q * cosine))
    return sign * r * sine, sign * cosine


@kernel(forceinline=True)
def _tanh(x: float) -> float:
    """Lambert's continued fraction at x / 2, cut after seven terms, then the double angle."""
    half = _f32(0.5) * min(max(x, _f32(-9)), _f32(9))
    q = half * half
    top = half * (_f32(135135) + q * (_f32(17325) + q * (_f32(378) + q)))
    bottom = _f32(135135) + q * (_f32(62370) + q * (_f32(3150) + q * _f32(28)))
    return _f32(2) * top * bottom / (top * top + bottom * bottom)


@kernel(forceinline=True)
def _gelu(x: float) -> tuple[float, float]:
    """Return the tanh form of GELU and its slope."""
    scale, cubic = _f32(np.sqrt(2 / np.pi)), _f32(0.044715) * x * x
    squashed = _tanh(scale * x * (_f32(1) + cubic))
    gate = _f32(0.5) * (_f32(1) + squashed)
    steepness = scale * (_f32(1) + _f32(3) * cubic) * gate * (_f32(1) - squashed)
    return x * gate, gate + x * steepness
