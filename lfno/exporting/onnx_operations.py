"""Torch's basic operations as ONNX nodes, under their names in `torch.ops.aten`."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from lfno.errors import InputError
from lfno.exporting.onnx_graph import Call, Translation, Value

_FUNCTIONS = "Abs", "Cos", "Erf", "Exp", "Log", "Reciprocal", "Relu", "Sigmoid", "Sin", "Sqrt"
_RESHAPES = "view", "_unsafe_view", "squeeze", "unsqueeze", "alias", "detach", "clone", "_to_copy"
_GELU_CUBIC = 0.044715
_LONGEST_FACTOR = 4096  # Of a transform's length. Its matrix then takes 130 MB.


def _reshape(call: Call, x: Value, *_: Any, **__: Any) -> Sequence[str]:
    if x.shape == call.shape:
        return call.filled(x)
    return call.each("Reshape", x, call.shape, allowzero=1)


def _permute(call: Call, x: Value, order: Sequence[int]) -> Sequence[str]:
    return call.each("Transpose", x, perm=[axis % len(x.shape) for axis in order])


def _transpose(call: Call, x: Value, first: int = 0, second: int = -1) -> Sequence[str]:
    order = list(range(len(x.shape)))
    order[first], order[second] = order[second], order[first]
    return _permute(call, x, order)


def _slice(
    call: Call, x: Value, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Sequence[str]:
    start, end, step = slice(start, end, step).indices(x.shape[dim])
    return call.each("Slice", x, [start], [end], [dim], [step])


def _select(call: Call, x: Value, dim: int, index: int) -> Sequence[str]:
    return call.each("Gather", x, call.graph.parts(index, torch.int64)[0], axis=dim)


def _cat(call: Call, values: Sequence[Value], dim: int = 0) -> Sequence[str]:
    parts = [call.filled(x) for x in values if math.prod(x.shape)]
    return [call.graph.node("Concat", *alike, axis=dim) for alike in zip(*parts, strict=True)]


def _stack(call: Call, values: Sequence[Value], dim: int = 0) -> Sequence[str]:
    parts = [call.each("Unsqueeze", x, [dim]) for x in values]
    return [call.graph.node("Concat", *alike, axis=dim) for alike in zip(*parts, strict=True)]


def _pad(call: Call, x: Value, widths: Sequence[int], value: float = 0) -> Sequence[str]:
    rest = [0] * (len(x.shape) - len(widths) // 2)
    pads = [*rest, *widths[-2::-2], *rest, *widths[::-2]]
    fills = call.real(value), call.real(0)
    return [call.graph.node("Pad", x, pads, fills[k]) for k, x in enumerate(call.parts(x))]


def _add(call: Call, x: Value, y: Value, alpha: complex = 1) -> Sequence[str]:
    scaled = call.parts(y) if alpha == 1 else _multiply(call, y, alpha)
    return call.graph.total(call.parts(x), scaled, call.shape)


def _multiply(call: Call, x: Any, y: Any, kind: str = "Mul") -> Sequence[str]:
    return call.graph.product(call.parts(x), call.parts(y), kind)


def _matrix_product(call: Call, x: Value, y: Value) -> Sequence[str]:
    """A filter on each channel alone is many products of 1 × 1 matrices, which are slow as such."""
    return _multiply(call, x, y, "Mul" if x.shape[-1] == 1 else "MatMul")


def _add_product(
    call: Call, bias: Value, x: Value, y: Value, beta: float = 1, alpha: float = 1
) -> Sequence[str]:
    if (beta, alpha) != (1, 1):
        raise NotImplementedError
    return call.graph.total(call.parts(bias), _matrix_product(call, x, y), call.shape)


def _real(kind: str, call: Call, *operands: Any) -> Sequence[str]:
    return [call.graph.node(kind, *map(call.real, operands))]


def _gelu(call: Call, x: Value, approximate: str = "none") -> Sequence[str]:
    node, number, value = call.graph.node, call.real, call.real(x)
    if approximate == "tanh":
        slope = node("Add", number(1), node("Mul", number(_GELU_CUBIC), node("Mul", value, value)))
        step = node("Tanh", node("Mul", slope, node("Mul", number(math.sqrt(2 / math.pi)), value)))
    else:
        step = node("Erf", node("Mul", number(math.sqrt(0.5)), value))
    return [node("Mul", node("Mul", number(0.5), value), node("Add", number(1), step))]


def _clamp(call: Call, x: Value, low: Any = None, high: Any = None) -> Sequence[str]:
    raised = call.graph.node("Max", call.real(x), call.real(-math.inf if low is None else low))
    return [call.graph.node("Min", raised, call.real(math.inf if high is None else high))]


def _where(call: Call, condition: Value, yes: Any, no: Any) -> Sequence[str]:
    (chosen,) = call.graph.parts(condition, torch.bool)
    pairs = zip(call.filled(yes), call.filled(no), strict=True)
    return [call.graph.node("Where", chosen, *pair) for pair in pairs]


def _compare(kind: str, call: Call, x: Value, y: Any) -> Sequence[str]:
    return _real(kind, call._replace(dtype=torch.float64), x, y)


def _sum(
    call: Call, x: Value, dim: Sequence[int] | None = None, keepdim: bool = False, **_: Any
) -> Sequence[str]:
    return call.each("ReduceSum", x, dim or range(len(x.shape)), keepdims=int(keepdim))


def _mean(call: Call, x: Value, *arguments: Any, **options: Any) -> Sequence[str]:
    share = call.parts(math.prod(call.shape) / math.prod(x.shape))
    return call.graph.product(_sum(call, x, *arguments, **options), share)


def _convolution(call: Call, x: Value, weight: Any, bias: Any, *layout: Any) -> Sequence[str]:
    strides, padding, dilations, transposed, _, groups = layout
    if transposed:
        raise NotImplementedError
    operands = map(call.real, [x, weight] if bias is None else [x, weight, bias])
    shape = {"strides": strides, "pads": [*padding, *padding], "dilations": dilations}
    return [call.graph.node("Conv", *operands, group=groups, **shape)]


def _as_pairs(call: Call, parts: Sequence[str]) -> str:
    columns = [call.graph.node("Unsqueeze", part, [-1]) for part in parts]
    return call.graph.node("Concat", *columns, axis=-1)


def _from_pairs(call: Call, pairs: str) -> list[str]:
    indices = (call.graph.parts(k, torch.int64)[0] for k in range(1 + call.is_complex))
    return [call.graph.node("Gather", pairs, index, axis=-1) for index in indices]


def _fourier(
    call: Call, x: Value, axes: Sequence[int], normalisation: int, forward: bool
) -> Sequence[str]:
    parts = call.parts(x)
    for axis in axes:
        order = [k for k in range(len(x.shape)) if k != axis] + [axis]
        rows = [call.graph.node("Transpose", part, perm=order) for part in parts]
        gain = x.shape[axis] ** (-normalisation / 2)  # Torch divides by 1, √n or n.
        rows = _transformed(call, rows, x.shape[axis], -1 if forward else 1, gain)
        shaped = [call.graph.node("Reshape", row, [x.shape[k] for k in order]) for row in rows]
        back = [order.index(k) for k in range(len(order))]
        parts = tuple(call.graph.node("Transpose", part, perm=back) for part in shaped)
    return parts[: 1 + call.is_complex]


def _transformed(call: Call, parts: Sequence[str], size: int, sign: int, gain: float) -> list[str]:
    """Transform the last axis by one step of Cooley and Tukey's, which is two matrix products.

    ONNX's own DFT is far slower in its runtime, and many others lack it.
    """
    short = max(k for k in range(1, math.isqrt(size) + 1) if size % k == 0)
    if (long := size // short) > _LONGEST_FACTOR:
        raise InputError(f"Its Fourier transform of {size:,} points needs a length with factors.")

    def waves(rows: int, columns: int, period: int, scale: float = 1.0) -> tuple[str, ...]:
        turns = torch.outer(torch.arange(rows), torch.arange(columns)).double() / period
        return call.parts(scale * torch.exp(sign * 2j * math.pi * turns))

    node, product = call.graph.node, call.graph.product
    table = [node("Reshape", part, [-1, short, long]) for part in parts]
    table = product(waves(short, short, short), table, "MatMul")
    table = product(table, waves(short, long, size, gain))
    table = product(table, waves(long, long, long), "MatMul")
    return [node("Transpose", part, perm=[0, 2, 1]) for part in table]


def _from_real(call: Call, x: Value, axes: Sequence[int], normalisation: int, _: bool) -> list[str]:
    whole = _fourier(call, x, axes, normalisation, forward=True)
    return [call.graph.node("Slice", y, [0], [call.shape[axes[-1]]], [axes[-1]]) for y in whole]


def _to_real(
    call: Call, x: Value, axes: Sequence[int], normalisation: int, size: int
) -> Sequence[str]:
    """Count each bin for its mirror image too, and take the real part of the inverse."""
    later = len(x.shape) - 1 - axes[-1]
    bins = torch.arange(x.shape[axes[-1]]).view(-1, *[1] * later)
    counted = _multiply(call, x, torch.where(2 * bins % size == 0, 1, 2))
    widths = [0, 0] * later + [0, size - len(bins)]
    padded = _pad(call, Value(tuple(counted), x.shape, call.dtype), widths)
    return _fourier(call, Value(tuple(padded), call.shape, call.dtype), axes, normalisation, False)


TRANSLATIONS: dict[str, Translation] = {
    **dict.fromkeys(_RESHAPES, _reshape),
    **{name.lower(): partial(_real, name) for name in (*_FUNCTIONS, "Tanh", "Asinh", "Pow")},
    "maximum": partial(_real, "Max"),
    "minimum": partial(_real, "Min"),
    "gt": partial(_compare, "Greater"),
    "lt": partial(_compare, "Less"),
    "rsqrt": lambda call, x: _real("Pow", call, x, -0.5),
    "permute": _permute,
    "transpose": _transpose,
    "t": _transpose,
    "expand": lambda call, x, *_, **__: call.each("Expand", x, call.shape),
    "slice": _slice,
    "select": _select,
    "cat": _cat,
    "stack": _stack,
    "constant_pad_nd": _pad,
    "add": _add,
    "sub": lambda call, x, y, alpha=1: _add(call, x, y, -alpha),
    "rsub": lambda call, x, y, alpha=1: _add(call, y, x, -alpha),
    "neg": lambda call, x: call.each("Neg", x),
    "mul": _multiply,
    "div": lambda call, x, y: call.each("Div", x, call.real(y)),
    **dict.fromkeys(("mm", "bmm"), _matrix_product),
    **dict.fromkeys(("addmm", "baddbmm"), _add_product),
    "mv": partial(_multiply, kind="MatMul"),
    "gelu": _gelu,
    "clamp": _clamp,
    "where": _where,
    "masked_fill": lambda call, x, mask, value: _where(call, mask, value, x),
    "sum": _sum,
    "mean": _mean,
    "_softmax": lambda call, x, dim, _: call.each("Softmax", x, axis=dim),
    "convolution": _convolution,
    "complex": lambda call, real, imaginary: [
        call.graph.node("Expand", call.real(x), call.shape) for x in (real, imaginary)
    ],
    "_conj": lambda call, x: [x.parts[0], call.graph.node("Neg", x.parts[1])],
    "view_as_real": lambda call, x: [_as_pairs(call, x.parts)],
    "view_as_complex": lambda call, x: _from_pairs(call, call.real(x)),
    "_fft_c2c": _fourier,
    "_fft_r2c": _from_real,
    "_fft_c2r": _to_real,
}

REARRANGEMENTS = {
    *("index", "index_select", "gather", "flip", "roll", "repeat", "unfold", "diagonal"),
    *(f"{kind}_pad{axes}d" for kind in ("replication", "reflection") for axes in (1, 2, 3)),
}
"""Each entry of the result is an entry of the first argument."""
