"""Table 5 of the LFNO paper: what an operator costs to run."""

import math
import statistics
import time
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from lfno.core.dispatch import plain_definitions
from lfno.data import Trajectories
from lfno.inference.surrogate import Surrogate

_COUNTED_STEPS = 64  # A march costs the same at every step, so a few are counted and scaled.


class Costs(NamedTuple):
    """The cost of one sample, on the CPU."""

    parameters: int
    """A complex number counts once, as in the paper."""
    milliseconds: float
    """The median time of a prediction."""
    multiply_accumulates: float
    """Real ones, in the matrix products and FFTs of the plain definition."""
    megabytes: float
    """The most tensor memory in use during a forward and backward pass."""


def measure(surrogate: Surrogate, sample: Trajectories, spacing: tuple[float, ...]) -> Costs:
    """Measure a surrogate on one sample."""
    with torch.inference_mode():
        seconds = _median_seconds(lambda: surrogate.respond(sample, spacing))

    def differentiate() -> None:
        total = surrogate.respond(sample, spacing).sum()
        trained = [weight for weight in surrogate.parameters() if weight.requires_grad]
        torch.autograd.grad(total, trained, allow_unused=True)

    differentiate()  # The first pass also builds the grid's constants.
    with _Meter() as training:
        differentiate()
    counted = sample.in_time(slice(_COUNTED_STEPS)) if surrogate.traits.has_state else sample
    with torch.no_grad():
        operations = count_operations(lambda: surrogate.respond(counted, spacing))
    operations *= sample.response.shape[2] / counted.response.shape[2]
    return Costs(count_parameters(surrogate), 1e3 * seconds, operations, training.peak / 1e6)


def count_operations(job: Callable[[], object]) -> float:
    """Count the real multiply-accumulates of a call, with every layer in its plain definition."""
    with plain_definitions(), _Meter() as meter:
        job()
    return meter.operations


def count_parameters(module: torch.nn.Module) -> int:
    """Count the weights. A layer lists those that it stores as real pairs in `complex_pairs`."""
    return sum(
        weight.numel() // (2 if name in getattr(layer, "complex_pairs", ()) else 1)
        for layer in module.modules()
        for name, weight in layer.named_parameters(recurse=False)
    )


def _median_seconds(job: Callable[[], object]) -> float:
    job()
    times: list[float] = []
    while len(times) < 3 or (sum(times) < 0.2 and len(times) < 50):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


class _Meter(TorchDispatchMode):
    """Watches every tensor operation, to add up arithmetic and live memory."""

    def __init__(self) -> None:
        super().__init__()
        self.operations, self.peak = 0.0, 0
        self._live: dict[int, int] = {}

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **kwargs or {})
        self.operations += _multiply_accumulates(function.overloadpacket.__name__, args, result)
        from_kernel = function is torch.ops.aten.lift_fresh.default  # A wrapped NumPy array.
        given = {x.untyped_storage().data_ptr() for x in tree_leaves(args) if isinstance(x, Tensor)}
        for storage in (x.untyped_storage() for x in tree_leaves(result) if isinstance(x, Tensor)):
            if (address := storage.data_ptr()) not in given or from_kernel:
                self._live[address] = storage.nbytes()
                weakref.finalize(storage, self._live.pop, address, None)
        self.peak = max(self.peak, sum(self._live.values()))
        return result


def _multiply_accumulates(name: str, args: Any, result: Any) -> float:
    if name in ("mm", "bmm", "addmm", "baddbmm"):
        left = args[name in ("addmm", "baddbmm")]
        return result.numel() * left.shape[-1] * (4 if result.is_complex() else 1)
    if name.startswith("_fft_"):  # 5 n log₂ n flops if complex, and half that if real.
        signal = result if name == "_fft_c2r" else args[0]
        size = math.prod(signal.shape[axis] for axis in args[1])
        return (2.5 if name == "_fft_c2c" else 1.25) * signal.numel() * math.log2(size)
    return 0
