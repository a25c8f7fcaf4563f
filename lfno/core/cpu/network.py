"""`PointwiseNetwork` in float32, a few units on a tile of points at a time.

The hidden layer never leaves the cache. A bias is the weight of one more input, fixed at 1.
"""

from typing import Any

import numpy as np
from torch import Tensor
from torch.autograd.function import once_differentiable

from lfno.core.arrays import reshaped, zeros
from lfno.core.cpu.activations import activate, activate_and_chain
from lfno.core.cpu.lanes import LANES
from lfno.core.cpu.tiles import (
    add_row_products,
    add_up,
    cut,
    product,
    read,
    share,
    sums_for,
    tile,
    weight_and_bias,
    write,
)
from lfno.core.dispatch import KernelFunction, as_array, fresh, kernel, share_threads
from lfno.core.parallel import parallel_kernel

_MOST_UNITS = 16  # In a group.
_Arrays = tuple[np.ndarray, ...]


class FusedNetwork(KernelFunction):
    """second(activation(first(x))), plus x if `residual`, for x shaped (batch, channel, point)."""

    @staticmethod
    def forward(
        ctx: Any, activation: int, residual: bool, signal: Tensor, *weights: Tensor
    ) -> Tensor:
        """`weights` are the first layer's matrix and bias, then the second's."""
        ctx.save_for_backward(signal := signal.contiguous(), *weights)
        ctx.form = activation, residual
        result = fresh(len(signal), len(weights[3]), signal.shape[2])
        arrays = tuple(map(as_array, (signal, *weights)))
        _forward(share_threads(), *ctx.form, arrays, result.numpy())
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        signal, first, _, second, _ = arrays = tuple(map(as_array, ctx.saved_tensors))
        threads, for_signal = share_threads(), fresh(*signal.shape)
        sums = [sums_for(x, threads) for x in (first, second)]
        _backward(threads, *ctx.form, arrays, (as_array(gradient), for_signal.numpy(), *sums))
        return None, None, for_signal, *weight_and_bias(sums[0]), *weight_and_bias(sums[1])


@parallel_kernel
def _forward(
    thread: int, threads: int, kind: int, residual: bool, arrays: _Arrays, result: np.ndarray
) -> None:
    signal, offsets = arrays[0], arrays[4]
    (batch, channels, points), (first, second) = signal.shape, _in_groups(arrays)
    tiles, columns = cut(points)
    x, hidden = _with_ones(channels, columns), tile(first.shape[1], columns)
    y = tile(len(offsets), columns)
    for job in share(batch * tiles, thread, threads):
        sample, start = job // tiles, job % tiles * columns
        read(x, signal[sample], start)
        for row in range(len(y)):
            for j in range(columns):
                y[row, j] = offsets[row] + x[row, j] if residual else offsets[row]
        for group in range(len(first)):
            product(hidden, first[group], x, False)
            activate(kind, hidden, second.shape[2])
            product(y, second[group], hidden, True)
        write(y, result[sample], start)


@parallel_kernel
def _backward(
    thread: int, threads: int, kind: int, residual: bool, arrays: _Arrays, results: _Arrays
) -> None:
    signal, (gradient, for_signal, for_first, for_second) = arrays[0], results
    (batch, channels, points), (first, second) = signal.shape, _in_groups(arrays)
    (groups, outputs, size), rows, (tiles, columns) = second.shape, first.shape[1], cut(points)
    x, hidden, dhidden = _with_ones(channels, columns), tile(rows, columns), tile(rows, columns)
    dx, dy = tile(channels, columns), tile(outputs, columns)
    dfirst = zeros((groups, rows, (channels + 1) * LANES), np.float32)
    dsecond = zeros((groups, size, outputs * LANES), np.float32)
    doffsets = tile(outputs, LANES)
    for job in share(batch * tiles, thread, threads):
        sample, start = job // tiles, job % tiles * columns
        read(x, signal[sample], start)
        read(dy, gradient[sample], start)
        if residual:
            read(dx, gradient[sample], start)
        for group in range(groups):
            product(hidden, first[group], x, False)
            product(dhidden, second[group].T, dy, False)
            activate_and_chain(kind, hidden, dhidden, size)
            add_row_products(dsecond[group], hidden[:size], dy)
            add_row_products(dfirst[group], dhidden, x)
            product(dx, first[group, :, :channels].T, dhidden, residual or group > 0)
        add_row_products(doffsets, dy, x[channels:])
        write(dx, for_signal[sample], start)
    units = arrays[3].shape[1]
    add_up(for_second[thread, :, :units].T, reshaped(dsecond, (groups * size, outputs * LANES)))
    add_up(for_second[thread, :, units:], doffsets)
    for row in range(for_first.shape[1]):
        group, place = _place(row, units, size)
        add_up(for_first[thread, row : row + 1], dfirst[group, place:])


@kernel()
def _in_groups(arrays: _Arrays) -> tuple[np.ndarray, np.ndarray]:
    """Return the first layer as (group, row, input and bias), the second as (group, out, unit)."""
    _, matrix, bias, outputs, _ = arrays
    (rows, channels), units = matrix.shape, outputs.shape[1]
    groups = -(-units // _MOST_UNITS)
    size = -(-units // (4 * groups)) * 4  # `product` takes four rows at a time.
    first = zeros((groups, rows // units * size, channels + 1), np.float32)
    second = zeros((groups, len(outputs), size), np.float32)
    for row in range(rows):
        group, place = _place(row, units, size)
        for channel in range(channels):
            first[group, place, channel] = matrix[row, channel]
        first[group, place, channels] = bias[row]
        for output in range(len(outputs) if row < units else 0):
            second[group, output, place] = outputs[output, row]
    return first, second


@kernel()
def _place(row: int, units: int, size: int) -> tuple[int, int]:
    """Return the group of one of the first layer's rows, and its place there."""
    return row % units // size, row // units * size + row % units % size


@kernel()
def _with_ones(rows: int, columns: int) -> np.ndarray:
    values = tile(rows + 1, columns)
    values[rows] = 1
    return values
