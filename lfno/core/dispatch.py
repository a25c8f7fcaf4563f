"""When the tuned CPU kernels run, and how they share threads and precision with torch."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import lru_cache, wraps
from typing import Any, cast
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import FunctionCtx

from lfno.core.kernel_cache import keep_on_disk
from lfno.core.kernel_compiler import Kernel
from lfno.core.threads import share_threads as share_threads

# Every fast-math liberty except assuming finite values: a NaN must reach the caller.
FAST_MATH = {"contract", "reassoc", "nsz", "arcp"}
_HUGE = 2**20  # Floats in the smallest array for which NumPy asks for huge pages.
_remembered: WeakKeyDictionary[nn.Module, tuple[Any, Any]] = WeakKeyDictionary()
_plain = ContextVar("plain", default=False)
_pinning = ContextVar("pinning", default=False)


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile a function with numba on first use, and keep the result on disk.

    A kernel may take other kernels as arguments.
    """
    options = {"nogil": True, "fastmath": FAST_MATH, "error_model": "numpy"} | options

    def decorate(function: Callable[..., Any]) -> Any:
        compiled = Kernel(function, options)
        keep_on_disk(compiled)
        return compiled

    return decorate


class KernelFunction(torch.autograd.Function):
    """A function that skips autograd in inference mode, where that would double a small call."""

    @classmethod
    def apply(cls, *arguments: Any) -> Any:
        if torch.is_inference_mode_enabled():
            return cls.forward(FunctionCtx(), *arguments)
        return super().apply(*arguments)


def plain_definitions() -> AbstractContextManager[None]:
    """Run every layer by its plain torch definition, which also has higher derivatives."""
    return _switched_on(_plain)


@contextmanager
def _switched_on(switch: ContextVar[bool]) -> Iterator[None]:
    token = switch.set(True)
    try:
        yield
    finally:
        switch.reset(token)


def tuned_path(tensor: Tensor) -> bool:
    """Whether a tuned CPU kernel may serve this tensor."""
    return tensor.is_cpu and not torch.compiler.is_compiling() and not _plain.get()


def tuned_float32(*tensors: Tensor) -> bool:
    """Whether a tuned CPU kernel that computes in float32 may serve these tensors."""
    narrow = all(tensor.dtype in (torch.float32, torch.complex64) for tensor in tensors)
    return narrow and tuned_path(tensors[0])


def fresh(*shape: int) -> Tensor:
    """Return an empty float32 tensor for a kernel's result, starting on a cache line.

    NumPy asks Linux for huge pages, which are far quicker to touch for the first time.
    """
    if (size := math.prod(shape)) < _HUGE:
        return torch.empty(shape, dtype=torch.float32, device="cpu")
    spare = np.empty(size + 16, np.float32)
    start = -spare.__array_interface__["data"][0] % 64 // 4
    return torch.from_numpy(spare[start : start + size].reshape(shape))


def as_array(tensor: Tensor) -> np.ndarray:
    """View a CPU tensor as a C-ordered array, copying only when its layout requires."""
    return tensor.contiguous().numpy(force=True)


def full_precision(signal: Tensor) -> AbstractContextManager[Tensor]:
    """Suspend autocast and yield the signal in at least float32, as transforms need."""
    device = signal.device.type
    if signal.dtype != torch.float32:
        signal = signal.to(torch.promote_types(signal.dtype, torch.float32))
    casting = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    return _without_autocast(signal) if casting else nullcontext(signal)


@contextmanager
def _without_autocast(signal: Tensor) -> Iterator[Tensor]:
    with torch.autocast(signal.device.type, enabled=False):
        yield signal


def constant[**P, T](build: Callable[P, T], keep: int = 32) -> Callable[P, T]:
    """Cache tensors that depend on the grid alone, in a form that autograd accepts."""

    @lru_cache(maxsize=keep)
    def cached(*args: Any, **kwargs: Any) -> T:
        with torch.inference_mode(False):
            return build(*args, **kwargs)

    pinned: dict[Any, T] = {}

    @wraps(build)
    def lookup(*args: P.args, **kwargs: P.kwargs) -> T:
        if torch.compiler.is_compiling():
            return pinned[args] if pinned and args in pinned else build(*args, **kwargs)
        source: Callable[..., T] = cached
        result = source(*args, **kwargs)
        if _pinning.get() and not kwargs:
            pinned.setdefault(args, result)
        return result

    return lookup


def pinning_constants() -> AbstractContextManager[None]:
    """Keep each `constant` that is used within this, for `torch.compile` to take as an input."""
    return _switched_on(_pinning)


def remembered[T](module: nn.Module, build: Callable[..., T], *arguments: Any) -> T:
    """Return build(*arguments), which predictions share until the module's weights change."""
    if torch.is_grad_enabled() or not tuned_float32(
        *(weights := [*module.parameters(), *module.buffers()])
    ):
        return build(*arguments)
    key = build.__name__, arguments, [as_array(weight).tobytes() for weight in weights]
    known, result = _remembered.get(module, (None, None))
    if known != key:
        _remembered[module] = key, (result := build(*arguments))
    return cast(T, result)
