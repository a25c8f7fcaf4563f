"""`PointwiseNetwork` in float32, in tiles of points, so that its hidden layer stays in cache."""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lfno.core.cpu.activations import activate, activate_and_chain
from lfno.core.cpu.lanes import LANES, add_product, add_row_products
from lfno.core.dispatch import as_array, kernel, share_threads

_TILE = 128
_Layer = tuple[np.ndarray, np.ndarray]


class FusedNetwork(torch.autograd.Function):
    """second(activation(first(x))) for x shaped (batch, channel, point)."""

    @staticmethod
    def forward(ctx: Any, activation: int, signal: Tensor, *weights: Tensor) -> Tensor:
        """`weights` are the first layer's matrix and bias, then the second's."""
        signal = signal.contiguous()
        ctx.save_for_backward(signal, *weights)
        ctx.activation = activation
        result = signal.new_empty(len(signal), len(weights[3]), signal.shape[2])
        _forward(activation, as_array(signal), *_layers(weights), result.numpy(), share_threads())
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        signal, *weights = ctx.saved_tensors
        threads, for_signal = share_threads(), torch.empty_like(signal)
        # Sums by thread and by lane. A bias is the weight of one more input, fixed at 1.
        sums = [
            np.zeros((threads, len(matrix), (matrix.shape[1] + 1) * LANES), np.float32)
            for matrix in weights[::2]
        ]
        arrays = as_array(gradient), for_signal.numpy(), *sums
        _backward(ctx.activation, as_array(signal), *_layers(weights), *arrays)
        first, second = (torch.from_numpy(_add_up(partial)) for partial in sums)
        return None, for_signal, first[:, :-1], first[:, -1], second[:, :-1], second[:, -1]


def _layers(weights: Any) -> tuple[_Layer, _Layer]:
    first, first_bias, second, second_bias = map(as_array, weights)
    return (first, first_bias), (second, second_bias)


@kernel(parallel=True)
def _forward(
    activation: int,
    signal: np.ndarray,
    first: _Layer,
    second: _Layer,
    result: np.ndarray,
    threads: int,
) -> None:
    for thread in numba.prange(threads):
        _forward_share(activation, signal, first, second, result, np.int64(thread), threads)


@kernel(parallel=True)
def _backward(
    activation: int,
    signal: np.ndarray,
    first: _Layer,
    second: _Layer,
    gradient: np.ndarray,
    for_signal: np.ndarray,
    for_first: np.ndarray,
    for_second: np.ndarray,
) -> None:
    for thread in numba.prange(len(for_first)):
        results = for_signal, for_first[thread], for_second[thread]
        _backward_share(
            activation, signal, first, second, gradient, results, np.int64(thread), len(for_first)
        )


@kernel()
def _forward_share(
    activation: int,
    signal: np.ndarray,
    first: _Layer,
    second: _Layer,
    result: np.ndarray,
    thread: int,
    threads: int,
) -> None:
    x, hidden = _tile(signal.shape[1]), _tile(len(first[0]))
    active, y = _tile(second[0].shape[1]), _tile(len(second[0]))
    tiles = -(-signal.shape[2] // _TILE)
    for job in _share(len(signal) * tiles, thread, threads):
        sample, start = job // tiles, job % tiles * _TILE
        _load(x, signal[sample], start)
        _apply(first, x, hidden)
        activate(activation, hidden.reshape(-1), active.reshape(-1))
        _apply(second, active, y)
        _store(result[sample], start, y)


@kernel()
def _backward_share(
    activation: int,
    signal: np.ndarray,
    first: _Layer,
    second: _Layer,
    gradient: np.ndarray,
    results: tuple[np.ndarray, np.ndarray, np.ndarray],
    thread: int,
    threads: int,
) -> None:
    for_signal, for_first, for_second = results
    (outputs, units), channels = second[0].shape, signal.shape[1]
    back_first = first[0].T.copy(), np.zeros(channels, np.float32)
    back_second = second[0].T.copy(), np.zeros(units, np.float32)
    x, hidden, active = _tile(channels + 1), _tile(len(first[0])), _tile(units + 1)
    dx, dactive, dy = _tile(channels), _tile(units), _tile(outputs)
    tiles = -(-signal.shape[2] // _TILE)
    for job in _share(len(signal) * tiles, thread, threads):
        sample, start = job // tiles, job % tiles * _TILE
        _load(x, signal[sample], start)
        _load(dy, gradient[sample], start)
        _apply(first, x, hidden)
        _apply(back_second, dy, dactive)
        activate_and_chain(activation, hidden.reshape(-1), active.reshape(-1), dactive.reshape(-1))
        add_row_products(for_second, dy, active)
        add_row_products(for_first, hidden, x)
        _apply(back_first, hidden, dx)
        _store(for_signal[sample], start, dx)


@kernel()
def _apply(layer: _Layer, x: np.ndarray, out: np.ndarray) -> None:
    matrix, bias = layer
    for row in range(len(out)):
        offset = bias[row]
        for t in range(_TILE):
            out[row, t] = offset
    add_product(out, matrix, x)


@kernel()
def _share(jobs: int, thread: int, threads: int) -> range:
    return range(jobs * thread // threads, jobs * (thread + 1) // threads)


@kernel()
def _tile(rows: int) -> np.ndarray:
    return np.ones((rows, _TILE), np.float32)


@kernel()
def _load(tile: np.ndarray, source: np.ndarray, start: int) -> None:
    for row in range(len(source)):
        values = source[row, start : start + _TILE]
        for t in range(len(values)):
            tile[row, t] = values[t]
        for t in range(len(values), _TILE):
            tile[row, t] = 0


@kernel()
def _store(target: np.ndarray, start: int, tile: np.ndarray) -> None:
    for row in range(len(target)):
        values = target[row, start : start + _TILE]
        for t in range(len(values)):
            values[t] = tile[row, t]


@kernel()
def _add_up(partial: np.ndarray) -> np.ndarray:
    threads, rows, columns = partial.shape
    sums = np.zeros((rows, columns // LANES), np.float32)
    for thread in range(threads):
        for row in range(rows):
            for column in range(columns // LANES):
                total = np.float32(0)
                for lane in range(LANES):
                    total += partial[thread, row, column * LANES + lane]
                sums[row, column] += total
    return sums
