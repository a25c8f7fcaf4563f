"""The functions that an element may call. Each serves tensors, arrays and compiled scalars."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import overload
from torch import Tensor

from lfno.core.dispatch import FAST_MATH

_SATURATED = 20.0  # Past this, tanh is 1 to rounding.
_INLINE = {"forceinline": True, "fastmath": FAST_MATH, "error_model": "numpy"}


def tanh(x: Any) -> Any:
    """The hyperbolic tangent."""
    return x.tanh() if isinstance(x, Tensor) else np.tanh(x)


def sign(x: Any) -> Any:
    """-1, 0 or 1."""
    return x.sign() if isinstance(x, Tensor) else np.sign(x)


def clip(x: Any, limit: Any) -> Any:
    """Hold x between -limit and limit."""
    return x.clamp(-limit, limit) if isinstance(x, Tensor) else np.clip(x, -limit, limit)


@overload(tanh, strict=False, jit_options=_INLINE)
def _compiled_tanh(x: Any) -> Callable[..., Any]:
    """With no call to a library, so that it runs in vector registers. It is exact to rounding."""

    def rational(x: float) -> float:
        y = clip(x, _SATURATED) / 8
        square = y * y
        # Lambert's continued fraction gives tanh(y) = odd / even, and three squarings exp(2x).
        odd = y * (135135 + square * (17325 + square * (378 + square)))
        even = 135135 + square * (62370 + square * (3150 + square * 28))
        above, below = (even + odd) ** 8, (even - odd) ** 8
        return (above - below) / (above + below)

    return rational


@overload(sign, strict=False, jit_options=_INLINE)
def _compiled_sign(x: Any) -> Callable[..., Any]:
    return lambda x: 1.0 if x > 0 else -1.0 if x < 0 else x


@overload(clip, strict=False, jit_options=_INLINE)
def _compiled_clip(x: Any, limit: Any) -> Callable[..., Any]:
    return lambda x, limit: limit if x > limit else -limit if x < -limit else x  # Keeps a NaN.
