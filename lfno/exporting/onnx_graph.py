"""An ONNX graph under construction. ONNX has no complex numbers, so a value may have two parts."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor

from lfno.errors import InputError

_MOST_NODES = 200_000  # A model that steps has some hundreds for each frame.


class Value(NamedTuple):
    """The names of a tensor's real part and of any imaginary one."""

    parts: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: torch.dtype
    """Of a part."""


def element_type(dtype: torch.dtype) -> int:
    """Return ONNX's code for a real type."""
    return helper.np_dtype_to_tensor_dtype(torch.empty(0, dtype=dtype).numpy().dtype)


class Graph:
    """Nodes in the order that they run, and the constants that they read."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, onnx.TensorProto] = {}

    def node(self, kind: str, *inputs: str | Sequence[int], **attributes: Any) -> str:
        """Add a node, and return its output's name. A list of integers becomes a constant."""
        names = [x if isinstance(x, str) else self.stored(np.array(x, np.int64)) for x in inputs]
        if len(self.nodes) >= _MOST_NODES:
            raise InputError(f"It takes over {_MOST_NODES:,} operations. Give fewer `--steps`.")
        output = f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def stored(self, array: np.ndarray) -> str:
        """Return a constant's name. Equal ones are stored once."""
        digest = hashlib.sha256(repr((array.shape, array.dtype)).encode() + array.tobytes())
        name = f"constant_{digest.hexdigest()[:16]}"
        if name not in self._constants:
            self._constants[name] = numpy_helper.from_array(array, name)
        return name

    def parts(self, value: Value | Tensor | complex, dtype: torch.dtype) -> tuple[str, ...]:
        """Return the parts of a value, a constant tensor or a number, in a real type."""
        if isinstance(value, Value):
            if value.dtype == dtype:
                return value.parts
            return tuple(self.node("Cast", x, to=element_type(dtype)) for x in value.parts)
        tensor = value if isinstance(value, Tensor) else torch.from_numpy(np.array(value))
        pieces = (tensor.real, tensor.imag) if tensor.is_complex() else (tensor,)
        return tuple(self.stored(x.to(dtype).numpy(force=True)) for x in pieces)

    def total(self, left: Sequence[str], right: Sequence[str], shape: Sequence[int]) -> list[str]:
        """Add two values, either of which may be real."""
        sums = [self.node("Add", a, b) for a, b in zip(left, right, strict=False)]
        unpaired = [*left[len(sums) :], *right[len(sums) :]]
        return sums + [self.node("Expand", x, shape) for x in unpaired]

    def product(self, left: Sequence[str], right: Sequence[str], kind: str = "Mul") -> list[str]:
        """Multiply two values, entry by entry or as matrices."""
        terms = [self.node(kind, a, b) for a in left for b in right]
        if len(terms) < 4:
            return terms
        return [self.node("Sub", terms[0], terms[3]), self.node("Add", terms[1], terms[2])]

    def finished(self, output: str) -> tuple[list[onnx.NodeProto], list[onnx.TensorProto]]:
        """Return the nodes and the constants that an output needs."""
        needed, nodes = {output}, []
        for node in reversed(self.nodes):
            if node.output[0] in needed:
                needed.update(node.input)
                nodes.append(node)
        return nodes[::-1], [x for name, x in self._constants.items() if name in needed]


Translation = Callable[..., Sequence[str]]
"""From a `Call` and an operation's arguments, the parts of its result."""


class Call(NamedTuple):
    """One result of a torch operation, which is to be computed in a graph."""

    graph: Graph
    shape: tuple[int, ...]
    dtype: torch.dtype
    """Of a part."""
    is_complex: bool

    def parts(self, value: Value | Tensor | complex) -> tuple[str, ...]:
        """Return an operand's parts, in the result's precision."""
        return self.graph.parts(value, self.dtype)

    def real(self, value: Value | Tensor | float) -> str:
        """Return an operand of an operation that is translated for real numbers only."""
        if len(parts := self.parts(value)) > 1:
            raise NotImplementedError
        return parts[0]

    def filled(self, value: Value | Tensor | complex) -> tuple[str, ...]:
        """Return as many parts as the result has."""
        parts = self.parts(value)
        if self.is_complex and len(parts) == 1:
            zeros = self.graph.node("Expand", self.real(0), getattr(value, "shape", ()))
            return parts[0], zeros
        return parts[: 1 + self.is_complex]

    def each(self, kind: str, value: Value, *inputs: Any, **attributes: Any) -> list[str]:
        """Apply one node to each part."""
        return [self.graph.node(kind, x, *inputs, **attributes) for x in self.filled(value)]
