"""When the tuned CPU kernels run, and how they share threads and precision with torch."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import lru_cache, wraps
from typing import Any, ParamSpec, TypeVar, cast
from weakref import WeakKeyDictionary

import numba
import numpy as np
import torch
from torch import Tensor, nn

P = ParamSpec("P")
T = TypeVar("T")

# Every fast-math liberty except assuming finite values: a NaN must reach the caller.
FAST_MATH = {"contract", "reassoc", "nsz", "arcp"}
_remembered: WeakKeyDictionary[nn.Module, tuple[Any, Any]] = WeakKeyDictionary()
_plain = ContextVar("plain", default=False)


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile a function with numba on first use, and keep the result on disk."""
    return numba.njit(cache=True, nogil=True, fastmath=FAST_MATH, error_model="numpy", **options)


@contextmanager
def plain_definitions() -> Iterator[None]:
    """Run every layer by its plain torch definition, which also has higher derivatives."""
    token = _plain.set(True)
    try:
        yield
    finally:
        _plain.reset(token)


def tuned_path(tensor: Tensor) -> bool:
    """Whether a tuned CPU kernel may serve this tensor."""
    return tensor.is_cpu and not torch.compiler.is_compiling() and not _plain.get()


def tuned_float32(*tensors: Tensor) -> bool:
    """Whether a tuned CPU kernel that computes in float32 may serve these tensors."""
    narrow = all(tensor.dtype in (torch.float32, torch.complex64) for tensor in tensors)
    return narrow and tuned_path(tensors[0])


def share_threads(jobs: int | None = None) -> int:
    """Give numba as many threads as torch has, or as there are jobs, and return their number."""
    threads = torch.get_num_threads()
    used = min(threads if jobs is None else max(jobs, 1), threads, numba.config.NUMBA_NUM_THREADS)
    numba.set_num_threads(used)
    if torch.get_num_threads() != threads:  # Starting numba's OpenMP pool resets torch's count.
        torch.set_num_threads(threads)
    return used


def fresh(*shape: int) -> Tensor:
    """Return an empty float32 tensor for a kernel's result, starting on a cache line.

    NumPy asks Linux for huge pages, which are far quicker to touch for the first time.
    """
    spare = np.empty((size := math.prod(shape)) + 16, np.float32)
    start = -spare.__array_interface__["data"][0] % 64 // 4
    return torch.from_numpy(spare[start : start + size].reshape(shape))


def as_array(tensor: Tensor) -> np.ndarray:
    """View a CPU tensor as a C-ordered array, copying only when its layout requires."""
    return tensor.detach().resolve_conj().contiguous().numpy()


@contextmanager
def full_precision(signal: Tensor) -> Iterator[Tensor]:
    """Suspend autocast and yield the signal in at least float32, as transforms need."""
    device = signal.device.type
    casting = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    with torch.autocast(device, enabled=False) if casting else nullcontext():
        yield signal.to(torch.promote_types(signal.dtype, torch.float32))


def constant(build: Callable[P, T], keep: int = 32) -> Callable[P, T]:
    """Cache tensors that depend on the grid alone, in a form that autograd accepts."""

    @lru_cache(maxsize=keep)
    def cached(*args: Any, **kwargs: Any) -> T:
        with torch.inference_mode(False):
            return build(*args, **kwargs)

    @wraps(build)
    def lookup(*args: P.args, **kwargs: P.kwargs) -> T:
        source: Callable[..., T] = build if torch.compiler.is_compiling() else cached
        return source(*args, **kwargs)

    return lookup


def remembered(module: nn.Module, build: Callable[..., T], *arguments: Any) -> T:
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
