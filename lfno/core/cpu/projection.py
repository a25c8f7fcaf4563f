"""`Basis.through` in float32, as two passes over the signal, a few rows of the last axis at a time.

`Split` activates the signal, and gives its coefficients and its local map. `Merge` adds the
synthesis to that map. Signals are (batch, channel, row, point).
"""

from typing import Any

import numpy as np
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from lfno.core.arrays import reshaped
from lfno.core.cpu.activations import NONE, activate, activate_and_chain
from lfno.core.cpu.lanes import LANES
from lfno.core.cpu.tiles import (
    POINTS,
    add_row_products,
    add_up,
    cut,
    product,
    read_row,
    share,
    sums_for,
    tile,
    weight_and_bias,
    write_row,
)
from lfno.core.dispatch import KernelFunction, as_array, fresh, kernel, share_threads
from lfno.core.parallel import parallel_kernel
from lfno.errors import InputError

_Arrays = tuple[np.ndarray, ...]


def in_tiles(matrix: Tensor) -> _Arrays:
    """Cut a (function, point) matrix into (tile, function, point) and (tile, point, function)."""
    (count, points), (tiles, columns) = matrix.shape, cut.py_func(matrix.shape[1])
    rows = pad(matrix, (0, tiles * columns - points)).unflatten(1, (tiles, -1)).transpose(0, 1)
    return as_array(rows), as_array(pad(rows.mT, (0, -count % LANES)))


class Split(KernelFunction):
    """Return a @ analysis.T and weight @ a + bias, for a = activation(signal)."""

    @staticmethod
    def forward(
        ctx: Any, activation: int, analysis: _Arrays, signal: Tensor, weight: Tensor, bias: Tensor
    ) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(signal := signal.contiguous(), weight)
        ctx.activation, ctx.analysis = activation, analysis
        local = np.concatenate([as_array(weight), as_array(bias)[:, None]], axis=1)
        return _analysed(activation, signal, analysis, local)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, for_coefficients: Tensor, for_local: Tensor) -> tuple[Any, ...]:
        signal, weight = map(as_array, ctx.saved_tensors)
        threads, for_signal = share_threads(), fresh(*signal.shape)
        sums = sums_for(weight, threads)
        given = signal, weight, ctx.analysis[0], as_array(for_coefficients), as_array(for_local)
        _split_back(threads, ctx.activation, (*given, for_signal.numpy(), sums))
        return None, None, for_signal, *weight_and_bias(sums)


class Merge(KernelFunction):
    """Add coefficients @ synthesis to `onto`, in place. With no channels it counts as zero."""

    @staticmethod
    def forward(ctx: Any, onto: Tensor, coefficients: Tensor, synthesis: _Arrays) -> Tensor:
        ctx.synthesis, ctx.added = synthesis, onto.shape[1] > 0
        if onto.shape[1] not in (0, coefficients.shape[1]):
            raise InputError(
                f"The local map has {onto.shape[1]} outputs, not {coefficients.shape[1]}."
            )
        if ctx.added:
            ctx.mark_dirty(onto)
        else:
            onto = fresh(*coefficients.shape[:3], onto.shape[3])
        arrays = as_array(coefficients), synthesis[0], as_array(onto)
        _merge(share_threads(), ctx.added, arrays)
        return onto

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        gradient, no_map = gradient.contiguous(), np.empty((0, gradient.shape[1] + 1), np.float32)
        for_coefficients, _ = _analysed(NONE, gradient, ctx.synthesis, no_map)
        return gradient if ctx.added else None, for_coefficients, None


def _analysed(
    activation: int, signal: Tensor, matrix: _Arrays, local: np.ndarray
) -> tuple[Tensor, Tensor]:
    coefficients = fresh(*signal.shape[:3], matrix[0].shape[1])
    mapped = fresh(len(signal), len(local), *signal.shape[2:])
    arrays = as_array(signal), local, matrix[1], coefficients.numpy(), mapped.numpy()
    _split(share_threads(), activation, arrays)
    return coefficients, mapped


@parallel_kernel
def _split(thread: int, threads: int, kind: int, arrays: _Arrays) -> None:
    signal, local, analysis, coefficients, mapped = arrays
    channels, (tiles, columns, count) = signal.shape[1], analysis.shape
    rows, jobs = _jobs(signal, columns, thread, threads)
    x, y = tile(channels + 1, rows * columns), tile(len(local), rows * columns)
    x[channels], sums = 1, tile(channels * rows, count)
    by_row = reshaped(x, (channels * rows, columns))
    for sample, first in jobs:
        for index in range(tiles):
            _read(by_row, signal[sample], first, index * columns)
            activate(kind, x, channels)
            product(sums, by_row, analysis[index], index > 0)
            product(y, local, x, False)
            _write(reshaped(y, (len(y) * rows, columns)), mapped[sample], first, index * columns)
        _write(sums, coefficients[sample], first, 0)


@parallel_kernel
def _merge(thread: int, threads: int, add: bool, arrays: _Arrays) -> None:
    coefficients, synthesis, result = arrays
    channels, (tiles, count, columns) = result.shape[1], synthesis.shape
    rows, jobs = _jobs(result, columns, thread, threads)
    y, weights = tile(channels * rows, columns), tile(channels * rows, count + -count % LANES)
    for sample, first in jobs:
        _read(weights, coefficients[sample], first, 0)
        for index in range(tiles):
            if add:
                _read(y, result[sample], first, index * columns)
            product(y, weights[:, :count], synthesis[index], add)
            _write(y, result[sample], first, index * columns)


@parallel_kernel
def _split_back(thread: int, threads: int, kind: int, arrays: _Arrays) -> None:
    signal, weight, analysis, for_coefficients, for_local, for_signal, for_weight = arrays
    (outputs, channels), (tiles, count, columns) = weight.shape, analysis.shape
    rows, jobs = _jobs(signal, columns, thread, threads)
    x, dx = tile(channels + 1, rows * columns), tile(channels, rows * columns)
    dy, dweight = tile(outputs, rows * columns), tile(outputs, (channels + 1) * LANES)
    x[channels], dsums = 1, tile(channels * rows, count + -count % LANES)
    x_rows, dx_rows = (
        reshaped(x, (channels * rows, columns)),
        reshaped(dx, (channels * rows, columns)),
    )
    dy_rows = reshaped(dy, (outputs * rows, columns))
    for sample, first in jobs:
        _read(dsums, for_coefficients[sample], first, 0)
        for index in range(tiles):
            _read(x_rows, signal[sample], first, index * columns)
            _read(dy_rows, for_local[sample], first, index * columns)
            product(dx_rows, dsums[:, :count], analysis[index], False)
            product(dx, weight.T, dy, True)
            activate_and_chain(kind, x, dx, channels)
            add_row_products(dweight, dy, x)
            _write(dx_rows, for_signal[sample], first, index * columns)
    add_up(for_weight[thread], dweight)


@kernel()
def _jobs(
    signal: np.ndarray, columns: int, thread: int, threads: int
) -> tuple[int, list[tuple[int, int]]]:
    """Return the rows in a tile, and this thread's share of (sample, first row)."""
    rows = min(POINTS // columns, signal.shape[2])
    blocks = -(-signal.shape[2] // rows)
    jobs = share(len(signal) * blocks, thread, threads)
    return rows, [(job // blocks, job % blocks * rows) for job in jobs]


@kernel()
def _read(out: np.ndarray, source: np.ndarray, first: int, start: int) -> None:
    """Fill (channel × row, point) from source[:, first:, start:], with zeros past its ends."""
    channels, lines, points = source.shape
    rows, flat = len(out) // max(channels, 1), reshaped(source, (channels * lines, points))
    for channel in range(channels):
        for row in range(rows):
            begin = start if first + row < lines else points
            read_row(out, channel * rows + row, flat, channel * lines + first + row, begin)


@kernel()
def _write(values: np.ndarray, target: np.ndarray, first: int, start: int) -> None:
    channels, lines, points = target.shape
    rows, flat = len(values) // max(channels, 1), reshaped(target, (channels * lines, points))
    for channel in range(channels):
        for row in range(min(rows, lines - first)):
            write_row(values, channel * rows + row, flat, channel * lines + first + row, start)
