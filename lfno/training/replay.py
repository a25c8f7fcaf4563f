"""A loss and its gradient as a CUDA graph, recorded from the kernels that torch launches anyway.

A step of these small operators is a thousand short kernels, and a GPU spends it waiting for Python
to launch them. Recording takes as long as a few steps, where compiling takes minutes.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from lfno.core.dispatch import pinning_constants
from lfno.traits import traits_of

_REHEARSALS = 2  # Calls before recording, in which libraries make their plans and tables.
_MOST_GRAPHS = 4  # Each keeps a step's memory. Any further shape of batch is not recorded.
_KNOWN_PACKAGES = "lfno", "torch", "torchmetrics"


def is_replayable(module: nn.Module) -> bool:
    """Whether a module is known to launch the same kernels in every step.

    A replay runs no Python. So it would skip a user's hooks, and freeze any choice that their own
    code makes. The marching operators choose on the host.
    """
    return all(
        type(part).__module__.partition(".")[0] in _KNOWN_PACKAGES
        and not (part._forward_hooks or part._forward_pre_hooks or part._backward_hooks)
        and not (traits_of(part).has_state or traits_of(part).stops)
        for part in module.modules()
    )


class Replayed:
    """Calls `function(inputs, settings)`, which gives a loss of a module's weights."""

    def __init__(
        self, function: Callable[[Sequence[Tensor], Any], Tensor], module: nn.Module
    ) -> None:
        self.function, self.parameters = function, list(module.parameters())
        self.recordings: dict[Any, _Recording] = {}

    def __call__(self, inputs: Sequence[Tensor], settings: Any = None) -> Tensor:
        """Return the loss. There is a graph for each shape of `inputs`, and each `settings`."""
        weights = [x for x in self.parameters if x.requires_grad]
        key = settings, *((x.shape, x.dtype) for x in inputs), *(x.data_ptr() for x in weights)
        if key not in self.recordings:
            if len(self.recordings) >= _MOST_GRAPHS:
                return self.function(inputs, settings)
            self.recordings[key] = _Recording(lambda x: self.function(x, settings), inputs, weights)
        recording = self.recordings[key]
        recording.replay(inputs)
        return _Known.apply(recording.loss, recording.gradient, *recording.weights)


class _Recording:
    """One graph, with the memory that it reads and writes."""

    def __init__(
        self,
        function: Callable[[Sequence[Tensor]], Tensor],
        inputs: Sequence[Tensor],
        weights: Sequence[Tensor],
    ) -> None:
        self.inputs, self.weights = [x.clone() for x in inputs], weights
        self.graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        # A table that left its cache would leave the graph reading freed memory.
        with pinning_constants():
            with torch.cuda.stream(stream):
                for _ in range(_REHEARSALS):
                    self._differentiate(function)
            with torch.cuda.graph(self.graph, stream=stream, capture_error_mode="thread_local"):
                self.loss, self.gradient = self._differentiate(function)

    def _differentiate(
        self, function: Callable[[Sequence[Tensor]], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Return the loss and its flat gradient, and forget the weights that it does not use."""
        loss = function(self.inputs)
        gradients = torch.autograd.grad(loss, self.weights, allow_unused=True)
        self.weights = [x for x, g in zip(self.weights, gradients, strict=True) if g is not None]
        return loss.detach(), torch.cat([x.flatten() for x in gradients if x is not None])

    def replay(self, inputs: Sequence[Tensor]) -> None:
        """Renew `loss` and `gradient`."""
        for own, given in zip(self.inputs, inputs, strict=True):
            own.copy_(given)
        self.graph.replay()


class _Known(torch.autograd.Function):
    """A loss whose gradient is at hand, so that clipping, accumulation and DDP work as ever."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, gradient: Tensor, *weights: Tensor) -> Tensor:
        ctx.gradient, ctx.shapes = gradient.clone(), [x.shape for x in weights]
        return loss.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        parts = (scale * ctx.gradient).split([shape.numel() for shape in ctx.shapes])
        return None, None, *map(Tensor.view, parts, ctx.shapes)
