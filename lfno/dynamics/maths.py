"""The functions that an element may call. Each serves tensors, arrays and compiled scalars."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import overload
from torch import Tensor


def tanh(x: Any) -> Any:
    """The hyperbolic tangent."""
    return x.tanh() if isinstance(x, Tensor) else np.tanh(x)


def sign(x: Any) -> Any:
    """-1, 0 or 1."""
    return x.sign() if isinstance(x, Tensor) else np.sign(x)


def clip(x: Any, limit: Any) -> Any:
    """Hold x between -limit and limit."""
    return x.clamp(-limit, limit) if isinstance(x, Tensor) else np.clip(x, -limit, limit)


@overload(tanh, strict=False)
def _compiled_tanh(x: Any) -> Callable[..., Any]:
    return lambda x: 1 - 2 / (math.exp(2 * x) + 1)  # Several times faster than `math.tanh`.


@overload(sign, strict=False)
def _compiled_sign(x: Any) -> Callable[..., Any]:
    return lambda x: np.sign(x)


@overload(clip, strict=False)
def _compiled_clip(x: Any, limit: Any) -> Callable[..., Any]:
    return lambda x, limit: min(max(x, -limit), limit)
