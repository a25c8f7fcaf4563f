"""When the tuned CPU kernels run, and how they share threads and precision with torch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache, wraps
from typing import Any, ParamSpec, TypeVar

import numba
import numpy as np
import torch
from torch import Tensor

P = ParamSpec("P")
T = TypeVar("T")

# Every fast-math liberty except assuming finite values: a NaN must reach the caller.
FAST_MATH = {"contract", "reassoc", "nsz", "arcp"}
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


def share_threads() -> int:
    """Give numba as many threads as torch has, and return their number."""
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    torch.set_num_threads(threads)  # Starting numba's OpenMP pool resets torch's count.
    return threads


def as_array(tensor: Tensor) -> np.ndarray:
    """View a CPU tensor as a C-ordered array, copying only when its layout requires."""
    return tensor.detach().resolve_conj().contiguous().numpy()


@contextmanager
def full_precision(signal: Tensor) -> Iterator[Tensor]:
    """Suspend autocast and yield the signal in at least float32, as transforms need."""
    with torch.autocast(signal.device.type, enabled=False):
        yield signal.to(torch.promote_types(signal.dtype, torch.float32))


def constant(build: Callable[P, T]) -> Callable[P, T]:
    """Cache tensors that depend on the grid alone, in a form that autograd accepts."""

    @lru_cache(maxsize=32)
    def cached(*args: Any, **kwargs: Any) -> T:
        with torch.inference_mode(False):
            return build(*args, **kwargs)

    @wraps(build)
    def lookup(*args: P.args, **kwargs: P.kwargs) -> T:
        source: Callable[..., T] = build if torch.compiler.is_compiling() else cached
        return source(*args, **kwargs)

    return lookup
