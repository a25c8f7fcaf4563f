"""Matrix products at every frequency, with the frequencies side by side in lanes, in float32."""

import math
import re
from functools import lru_cache
from typing import Any

import numpy as np
from torch import Size, Tensor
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
from lfno.core.dispatch import KernelFunction, as_array, kernel, share_threads
from lfno.core.parallel import parallel_kernel

_WORTH_A_THREAD = 2**17  # Products.
_Arrays = tuple[np.ndarray, ...]


class MixSpectra(KernelFunction):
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
    return _contract("bgi,gio->bgo", spectrum, transfer, conjugate=False)


def mix_back(gradient: Tensor, transfer: Tensor) -> Tensor:
    """Return the gradient of `mix` for its spectrum."""
    return _contract("bgo,gio->bgi", gradient, transfer, conjugate=True)


def correlate(spectrum: Tensor, gradient: Tensor, onto: Tensor | None = None) -> Tensor:
    """Return the gradient of `mix` for its transfer function, added to any `onto`."""
    return _contract("bgo,bgi->gio", gradient, spectrum, conjugate=True, onto=onto)


def _contract(
    rule: str, left: Tensor, right: Tensor, *, conjugate: bool, onto: Tensor | None = None
) -> Tensor:
    """Sum left × right, or its conjugate, over the axis that the result lacks."""
    shape, plan, jobs = _planned(rule, left.shape, right.shape)
    result = left.new_empty(shape) if onto is None else onto
    arrays = [as_array(x).view(np.float32).reshape(-1, 2 * shape[3]) for x in (left, right, result)]
    _products(share_threads(jobs), conjugate, onto is not None, plan, tuple(arrays))
    return result


@lru_cache(maxsize=256)
def _planned(rule: str, left: Size, right: Size) -> tuple[tuple[int, ...], np.ndarray, int]:
    """Return the result's shape, the kernel's `plan`, and how many threads the work is worth."""
    left_axes, right_axes, axes = re.split(",|->", rule)
    size = dict(zip(left_axes + right_axes, left[:3] + right[:3], strict=True))
    row, column, inner = (
        next(name for name in "bio" if name not in lacking)
        for lacking in (right_axes, left_axes, axes)
    )
    plan = [[size[name] for name in ("g", row, column, inner)]]
    for first, second, third in map(tuple, (left_axes, right_axes, axes)):
        step = {first: size[second] * size[third], second: size[third], third: 1}
        plan.append([step.get(name, 0) for name in ("g", row, column, inner)])
    shape = *(size[name] for name in axes), left[3]
    return shape, np.array(plan), math.prod(shape) * size[inner] // _WORTH_A_THREAD


@parallel_kernel
def _products(
    thread: int, threads: int, conjugate: bool, add: bool, plan: np.ndarray, arrays: _Arrays
) -> None:
    """`plan` has the counts of group, row, column and inner index, then each array's steps."""
    (groups, rows, columns, inner), (left, right, out) = plan[0], arrays
    width, sign, held = left.shape[1], alternating(), -1
    # A job takes as many frequencies as let the right factor stay in the first cache.
    span = LANES * max(1, min(256 // (columns * inner), -(-width // LANES)))
    x, y, total = tile(inner, span), tile(columns * inner, span), tile(2, span)
    blocks, flip = -(-width // span), 0 - sign if conjugate else splat(1)
    for job in share(groups * blocks * rows, thread, threads):
        g, f, r = job // rows // blocks, job // rows % blocks * span, job % rows
        for k in range(inner if held != job // rows else 0):
            for c in range(columns):
                read_row(y, c * inner + k, right, _line(plan[2], g, r, c, k), f)
        held = job // rows
        for k in range(inner):
            read_row(x, k, left, _line(plan[1], g, r, 0, k), f)
        for c in range(0, columns, 2):  # Two columns share each load, and fill the multipliers.
            other = min(c + 1, columns - 1)
            lines = _line(plan[3], g, r, c, 0), _line(plan[3], g, r, other, 0)
            for row in range(2 if add else 0):
                read_row(total, row, out, lines[row], f)
            for j in range(0, span, LANES):
                a = b = other_a = other_b = splat(0)
                for k in range(inner):
                    real, imaginary = reals(load(x, k, j)), imaginaries(load(x, k, j))
                    one, two = load(y, c * inner + k, j), load(y, other * inner + k, j)
                    a, b = a + real * one, b + imaginary * one
                    other_a, other_b = other_a + real * two, other_b + imaginary * two
                one = flip * a + sign * exchanged(flip * b)
                two = flip * other_a + sign * exchanged(flip * other_b)
                store(total, 0, j, one + load(total, 0, j) if add else one)
                store(total, 1, j, two + load(total, 1, j) if add else two)
            for row in range(2):
                write_row(total, row, out, lines[row], f)


@kernel(forceinline=True)
def _line(steps: np.ndarray, group: int, row: int, column: int, inner: int) -> int:
    return group * steps[0] + row * steps[1] + column * steps[2] + inner * steps[3]
