"""The transient part of a pole-residue layer in float32, as y[n] = Re Σ γ exp((n - 1)z) for n > 0.

For each pole, γ and the term of y[0] are linear in four features of the input: its moment
Σ x[T - 2 - n] exp(nz), taken round the record, and its samples 0, 1 and T - 1. No Green function
is built. Within the adjoint, gradients are conjugates of torch's, so that the chain rule has none.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lfno.core.cpu.activations import activate, activate_and_chain
from lfno.core.cpu.decays import Powers, folded, moments, powers, sums
from lfno.core.cpu.lanes import LANES
from lfno.core.cpu.tiles import add_row_products, add_up, product, read, share, tile, write
from lfno.core.dispatch import as_array, fresh, kernel, share_threads

_Arrays = tuple[np.ndarray, ...]


class Decays(NamedTuple):
    """A layer's transient on one grid."""

    z: Tensor
    """(in, out, pole)"""
    weights: Tensor
    """(in, out, pole, 2, 4): the term of y[0], and γ, from the four features."""
    tables: _Arrays
    """The `Powers` by input channel, then those by output channel."""

    @classmethod
    def of(cls, z: Tensor, taps: Tensor, length: int) -> "Decays":
        """Prepare from the taps on x[n], x[n-1] and x[n-2], shaped (in, out, tap, pole)."""
        (now, before, earlier), decay = taps.unbind(-2), z.exp()
        on_last = torch.addcmul(before, now, decay)
        on_moment = torch.addcmul(earlier, on_last, decay) / -torch.expm1(length * z)
        # The full response starts at 0, so the transient starts at minus the periodic one. Their
        # first steps differ too, in what they take x[-1] for.
        first = -torch.stack([on_moment, now, torch.zeros_like(now), on_last], dim=-1)
        second = decay[..., None] * first + earlier[..., None] * z.new_tensor([0, 2, -1, -1])
        by_input, by_output = (as_array(x.flatten(1)) for x in (z, z.transpose(0, 1)))
        tables = *powers(by_input, length), *powers(by_output, length)
        return cls(z, torch.stack([first, second], dim=-2), tables)


class Transient(torch.autograd.Function):
    """transient(a) + weight @ a + bias, for a = activation(signal) shaped (batch, in, time)."""

    @staticmethod
    def forward(
        ctx: Any, activation: int, signal: Tensor, weight: Tensor, bias: Tensor, *decays: Any
    ) -> Tensor:
        _, weights, ctx.tables = decays
        ctx.save_for_backward(signal := signal.contiguous(), weights, weight, bias)
        ctx.activation, response = activation, fresh(len(signal), len(bias), signal.shape[2])
        ctx.moments = np.empty((*signal.shape[:2], ctx.tables[0].shape[2]), np.float32)
        arrays = *map(as_array, (signal, weights, weight, bias)), ctx.moments, response.numpy()
        _forward(share_threads(len(signal)), activation, ctx.tables, arrays)
        return response

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        signal, weights, weight, _ = map(as_array, ctx.saved_tensors)
        threads, for_signal = share_threads(len(signal)), fresh(*signal.shape)
        totals = (
            np.zeros((threads, len(weight), weight.shape[1] + 1), np.float32),
            np.zeros((threads, *weights.shape[:3]), np.complex64),
            np.zeros((threads, *weights.shape), np.complex64),
        )
        given = signal, weights, weight, ctx.moments, as_array(gradient)
        _backward(threads, ctx.activation, ctx.tables, (*given, for_signal.numpy(), *totals))
        for_local, for_z, for_weights = (torch.from_numpy(x.sum(0).conj()) for x in totals)
        return None, for_signal, for_local[:, :-1], for_local[:, -1], for_z, for_weights, None


@kernel(parallel=True)
def _forward(threads: int, kind: int, tables: _Arrays, arrays: _Arrays) -> None:
    for thread in numba.prange(threads):
        _forward_share(np.int64(thread), threads, kind, tables, arrays)


@kernel(parallel=True)
def _backward(threads: int, kind: int, tables: _Arrays, arrays: _Arrays) -> None:
    for thread in numba.prange(threads):
        _backward_share(np.int64(thread), threads, kind, tables, arrays)


@kernel()
def _forward_share(thread: int, threads: int, kind: int, tables: _Arrays, arrays: _Arrays) -> None:
    signal, weights, weight, bias, moment, response = arrays
    by_input: Powers = tables[0], tables[1], tables[2]
    by_output: Powers = tables[3], tables[4], tables[5]
    (inputs, outputs, count), length = weights.shape[:3], signal.shape[2]
    (record, work), (_, other_work) = folded(by_input), folded(by_output)
    x, y, flat = tile(inputs, record.size), tile(outputs, record.size), record.reshape(-1)
    gamma = tile(outputs, other_work.shape[1])
    for sample in share(len(signal), thread, threads):
        read(x, signal[sample], 0)
        activate(kind, x, inputs)
        product(y, weight, x, False)
        for i in range(inputs):
            _reverse(flat, x[i, :length])
            moments(moment[sample], record, work, by_input, i)
            for o in range(outputs):
                v, out = _poles(moment[sample, i], o, count), _poles(gamma[o], i, count)
                for p in range(count):
                    y[o, 0] += _combine(weights[i, o, p, 0], v[p], x[i, :length]).real
                    out[p] = _combine(weights[i, o, p, 1], v[p], x[i, :length])
        for o in range(outputs):
            sums(record, gamma, other_work, by_output, o)
            later, offset = y[o, 1:length], bias[o]
            y[o, 0] += offset
            for n in range(len(later)):
                later[n] += flat[n] + offset
        write(y, response[sample], 0)


@kernel()
def _backward_share(thread: int, threads: int, kind: int, tables: _Arrays, arrays: _Arrays) -> None:
    signal, weights, weight, moment, gradient, for_signal, for_local, for_z, for_weights = arrays
    by_input: Powers = tables[0], tables[1], tables[2]
    by_output: Powers = tables[3], tables[4], tables[5]
    (inputs, outputs, count), length = weights.shape[:3], signal.shape[2]
    (record, work), (_, other_work) = folded(by_input), folded(by_output)
    x, dx, flat = tile(inputs + 1, record.size), tile(inputs, record.size), record.reshape(-1)
    dy, dlocal = tile(outputs, record.size), tile(outputs, (inputs + 1) * LANES)
    dgamma, dgamma_dz = tile(outputs, other_work.shape[1]), tile(outputs, other_work.shape[1])
    dmoment, moment_dz = tile(inputs, work.shape[1]), tile(inputs, work.shape[1])
    x[inputs] = 1
    for sample in share(len(signal), thread, threads):
        read(x, signal[sample], 0)
        read(dy, gradient[sample], 0)
        activate(kind, x, inputs)
        add_row_products(dlocal, dy, x)
        product(dx, weight.T, dy, False)
        for o in range(outputs):
            read(record.reshape(1, -1), gradient[sample, o : o + 1], 1)
            moments(dgamma, record, other_work, by_output, o)
            _ramp(flat)
            moments(dgamma_dz, record, other_work, by_output, o)
        for i in range(inputs):
            row, drow = x[i, :length], dx[i, :length]
            _reverse(flat, row)
            _ramp(flat)
            moments(moment_dz, record, work, by_input, i)
            for o in range(outputs):
                v, v_dz = _poles(moment[sample, i], o, count), _poles(moment_dz[i], o, count)
                g, g_dz = _poles(dgamma[o], i, count), _poles(dgamma_dz[o], i, count)
                dv = _poles(dmoment[i], o, count)
                for p in range(count):
                    w, dw = weights[i, o, p], for_weights[thread, i, o, p]
                    dv[p] = _combine_back(w[0], dw[0], v[p], row, drow, np.complex64(dy[o, 0]))
                    dv[p] += _combine_back(w[1], dw[1], v[p], row, drow, g[p])
                    for_z[thread, i, o, p] += _combine(w[1], v[p], row) * g_dz[p] + dv[p] * v_dz[p]
            sums(record, dmoment, work, by_input, i)
            drow[-1] += flat[length - 1]
            for n in range(length - 1):
                drow[n] += flat[length - 2 - n]
        read(x, signal[sample], 0)
        activate_and_chain(kind, x, dx, inputs)
        write(dx, for_signal[sample], 0)
    add_up(for_local[thread], dlocal)


@kernel(forceinline=True)
def _poles(row: np.ndarray, index: int, count: int) -> np.ndarray:
    """View one channel's part of a row of pairs as complex numbers."""
    return row[2 * index * count : 2 * (index + 1) * count].view(np.complex64)


@kernel(forceinline=True)
def _combine(weights: np.ndarray, moment: complex, x: np.ndarray) -> complex:
    return weights[0] * moment + weights[1] * x[0] + weights[2] * x[1 % len(x)] + weights[3] * x[-1]


@kernel(forceinline=True)
def _combine_back(
    weights: np.ndarray,
    dweights: np.ndarray,
    moment: complex,
    x: np.ndarray,
    dx: np.ndarray,
    outer: complex,
) -> complex:
    """Add to the gradients of the weights and the samples, and return the moment's."""
    dweights[0] += outer * moment
    for feature, n in ((1, 0), (2, 1 % len(x)), (3, len(x) - 1)):
        dweights[feature] += outer * x[n]
        dx[n] += (outer * weights[feature]).real
    return outer * weights[0]


@kernel()
def _reverse(out: np.ndarray, x: np.ndarray) -> None:
    """Write x[T - 2 - n] round the record, and then zeros."""
    last = len(x) - 1
    for n in range(last):
        out[n] = x[np.uint64(last - 1 - n)]
    out[last], out[last + 1 :] = x[last], 0


@kernel()
def _ramp(values: np.ndarray) -> None:
    for n in range(len(values)):
        values[n] *= np.float32(np.int32(n))
