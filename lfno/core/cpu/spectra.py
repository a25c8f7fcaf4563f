"""Matrix products at every frequency, with the frequencies side by side in lanes, in float32."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lfno.core.cpu.lanes import (
    LANES,
    alternating,
    exchanged,
    imaginaries,
    load,
    reals,
    splat,
    store,
)
from lfno.core.cpu.tiles import read_row, share, tile, write_row
from lfno.core.dispatch import as_array, kernel, share_threads
from lfno.core.parallel import parallel_kernel

_Arrays = tuple[np.ndarray, ...]


class MixSpectra(torch.autograd.Function):
    """The product bgif,giof → bgof of complex tensors."""

    @staticmethod
    def forward(ctx: Any, spectrum: Tensor, transfer: Tensor) -> Tensor:
        ctx.save_for_backward(spectrum := spectrum.contiguous(), transfer := transfer.contiguous())
        return mix(spectrum, transfer)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        (spectrum, transfer), gradient = ctx.saved_tensors, gradient.contiguous()
        return mix_back(gradient, transfer), correlate(spectrum, gradient)


def mix(spectrum: Tensor, transfer: Tensor) -> Tensor:
    """Return bgif,giof → bgof."""
    return _contract("bgi", spectrum, "gio", transfer, "bgo", conjugate=False)


def mix_back(gradient: Tensor, transfer: Tensor) -> Tensor:
    """Return the gradient of `mix` for its spectrum."""
    return _contract("bgo", gradient, "gio", transfer, "bgi", conjugate=True)


def correlate(spectrum: Tensor, gradient: Tensor, onto: Tensor | None = None) -> Tensor:
    """Return the gradient of `mix` for its transfer function, added to any `onto`."""
    return _contract("bgo", gradient, "bgi", spectrum, "gio", conjugate=True, onto=onto)


def _contract(
    left_axes: str,
    left: Tensor,
    right_axes: str,
    right: Tensor,
    axes: str,
    *,
    conjugate: bool,
    onto: Tensor | None = None,
) -> Tensor:
    """Sum left × right, or its conjugate, over the axis that the result lacks."""
    size = dict(zip(left_axes + right_axes, left.shape[:3] + right.shape[:3], strict=True))
    result = left.new_empty(*map(size.__getitem__, axes), left.shape[3]) if onto is None else onto
    row, column, inner = (
        next(name for name in "bio" if name not in lacking)
        for lacking in (right_axes, left_axes, axes)
    )

    arrays, plan = [], [[size[name] for name in ("g", row, column, inner)]]
    for names, values in ((left_axes, left), (right_axes, right), (axes, result)):
        step = dict(
            zip(names, (values.shape[1] * values.shape[2], values.shape[2], 1), strict=True)
        )
        plan.append([step.get(name, 0) for name in ("g", row, column, inner)])
        arrays.append(as_array(values).view(np.float32).reshape(-1, 2 * values.shape[3]))
    _products(
        share_threads(result.numel() * size[inner] // 2**17),
        conjugate,
        onto is not None,
        np.array(plan),
        tuple(arrays),
    )
    return result


@parallel_kernel
def _products(
    thread: int, threads: int, conjugate: bool, add: bool, plan: np.ndarray, arrays: _Arrays
) -> None:
    """`plan` has the counts of group, row, column and inner index, then each array's steps."""
    (groups, rows, columns, inner), (left, right, out) = plan[0], arrays
    width, sign, held = left.shape[1], alternating(), -1
    # A job takes as many frequencies as let the right factor stay in the first cache.
    span = LANES * max(1, min(256 // (columns * inner), -(-width // LANES)))
    x, y, total = tile(inner, span), tile(columns * inner, span), tile(1, span)
    blocks, flip = -(-width // span), 0 - sign if conjugate else splat(1)
    for job in share(groups * blocks * rows, thread, threads):
        g, f, r = job // rows // blocks, job // rows % blocks * span, job % rows
        for index in range(len(y) if held != job // rows else 0):
            read_row(y, index, right, _line(plan[2], g, r, index // inner, index % inner), f)
        held = job // rows
        for k in range(inner):
            read_row(x, k, left, _line(plan[1], g, r, 0, k), f)
        for c in range(columns):
            line = _line(plan[3], g, r, c, 0)
            if add:
                read_row(total, 0, out, line, f)
            for j in range(0, span, LANES):
                a = b = splat(0)
                for k in range(inner):
                    a += reals(load(x, k, j)) * load(y, c * inner + k, j)
                    b += imaginaries(load(x, k, j)) * load(y, c * inner + k, j)
                value = flip * a + sign * exchanged(flip * b)
                store(total, 0, j, value + load(total, 0, j) if add else value)
            write_row(total, 0, out, line, f)


@kernel(forceinline=True)
def _line(steps: np.ndarray, group: int, row: int, column: int, inner: int) -> int:
    return group * steps[0] + row * steps[1] + column * steps[2] + inner * steps[3]
