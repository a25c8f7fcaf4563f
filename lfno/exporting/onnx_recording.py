"""Recording what a function does to its input tensors, as an ONNX graph.

Whatever does not depend on the inputs is simply computed, so a layer's poles arrive in the graph
as the Green function that they define. Torch's own exporter cannot follow the complex arithmetic.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from lfno.errors import InputError
from lfno.exporting.onnx_graph import Call, Graph, Value
from lfno.exporting.onnx_operations import REARRANGEMENTS, TRANSLATIONS

_NEED_ONLY_A_SHAPE = {
    *(f"new_{fill}" for fill in ("zeros", "ones", "empty", "full")),
    *(f"{fill}_like" for fill in ("zeros", "ones", "empty", "full")),
}


class Recorder(TorchDispatchMode):
    """While it is entered, each operation on a tensor that it follows adds nodes to its `graph`."""

    def __init__(self) -> None:
        super().__init__()
        self.graph = Graph()
        self._followed: dict[int, tuple[Tensor, Value]] = {}  # A tensor that lives keeps its id.

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Guarding against a compiler that is not in use takes seconds to import it.

    def follow(self, tensor: Tensor, parts: Sequence[str]) -> None:
        """Say where in the graph a tensor is."""
        value = Value(tuple(parts), tuple(tensor.shape), tensor.dtype.to_real())
        self._followed[id(tensor)] = tensor, value

    def value(self, argument: Any) -> Any:
        """Return a tensor's place in the graph, and anything else as it is."""
        return self._followed.get(id(argument), (None, argument))[1]

    def __torch_dispatch__(
        self, operation: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options, name = options or {}, operation.overloadpacket.__name__
        follows = any(id(x) in self._followed for x in tree_leaves((arguments, options)))
        if not follows or name in _NEED_ONLY_A_SHAPE:
            return operation(*arguments, **options)
        if name.removesuffix("_") in TRANSLATIONS or name in REARRANGEMENTS:
            try:
                return self._translated(name, operation, arguments, options)
            except (NotImplementedError, TypeError) as error:
                raise _refusal(operation) from error
        simpler = _SPLITS.get(name) or _decompositions().get(operation, operation.decompose)
        with self:
            result = simpler(*arguments, **options)
        if result is NotImplemented:
            raise _refusal(operation)
        return result

    def _translated(self, name: str, operation: Any, arguments: Any, options: Any) -> Tensor:
        values, named = tree_map(self.value, (list(arguments), options))
        if name.endswith("_") and isinstance(values[0], Tensor):
            values[0] = values[0].clone()  # The operation is about to overwrite this constant.
        result = operation(*arguments, **options)
        call = Call(self.graph, tuple(result.shape), result.dtype.to_real(), result.is_complex())
        if name not in REARRANGEMENTS:
            self.follow(result, TRANSLATIONS[name.removesuffix("_")](call, *values, **named))
            return result
        if any(id(x) in self._followed for x in tree_leaves(arguments[1:])):
            raise NotImplementedError
        numbered = torch.arange(arguments[0].numel()).double().view(arguments[0].shape)
        (places,) = self.graph.parts(operation(numbered, *arguments[1:], **options), torch.int64)
        flat = call.each("Reshape", values[0], [-1])
        self.follow(result, [self.graph.node("Gather", part, places) for part in flat])
        return result


def _refusal(operation: Any) -> InputError:
    return InputError(f"It applies `{operation}` to its input, which lfno cannot write as ONNX.")


def _split_with_sizes(x: Tensor, sizes: Sequence[int], dim: int = 0) -> list[Tensor]:
    ranges = [(sum(sizes[:k]), sum(sizes[: k + 1])) for k in range(len(sizes))]
    return [torch.ops.aten.slice(x, dim, *ends) for ends in ranges]


_SPLITS: dict[str, Callable[..., list[Tensor]]] = {
    "split_with_sizes": _split_with_sizes,
    "split": lambda x, size, dim=0: _split_with_sizes(x, [size] * -(-x.shape[dim] // size), dim),
    "unbind": lambda x, dim=0: [torch.ops.aten.select(x, dim, k) for k in range(x.shape[dim])],
}


@cache
def _decompositions() -> Any:
    """Torch's own recipes for its other operations, which a user's operator may need."""
    return torch.export.default_decompositions().materialize()
