"""The transient part of a pole-residue layer in float32, as y[n] = Re Σ γ exp((n - 1)z) for n > 0.

For each pole, γ and the term of y[0] are linear in four features of the input: its moment
Σ x[T - 2 - n] exp(nz), taken round the record, and its samples 0, 1 and T - 1. No Green function
is built. Within the adjoint, gradients are conjugates of torch's, so that the chain rule has none.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lfno.core.arrays import reshaped
from lfno.core.cpu.activations import activate, activate_and_chain
from lfno.core.cpu.decays import Folding, Powers, fill, folded, moments, ramp, sums, tables, thin
from lfno.core.cpu.lanes import LANES
from lfno.core.cpu.tiles import (
    add_row_products,
    add_up,
    product,
    read,
    share,
    sums_for,
    tile,
    weight_and_bias,
    write,
)
from lfno.core.dispatch import as_array, fresh, kernel, share_threads
from lfno.core.parallel import parallel_kernel

_Arrays = tuple[np.ndarray, ...]


class Decays(NamedTuple):
    """A layer's transient on one grid."""

    z: Tensor
    """(in, out, pole)"""
    weights: Tensor
    """(in, out, pole, 2, 4): the term of y[0], and γ, from the four features."""
    tables: _Arrays
    """What `decays.tables` gives."""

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
        return cls(z, torch.stack([first, second], dim=-2), tables(z, length))


class Transient(torch.autograd.Function):
    """transient(a) + weight @ a + bias, for a = activation(signal) shaped (batch, in, time)."""

    @staticmethod
    def forward(
        ctx: Any, activation: int, signal: Tensor, weight: Tensor, bias: Tensor, *decays: Any
    ) -> Tensor:
        _, weights, ctx.tables = decays
        ctx.save_for_backward(signal := signal.contiguous(), weights, weight, bias)
        ctx.activation, response = activation, fresh(len(signal), len(bias), signal.shape[2])
        ctx.moments = np.empty((*signal.shape[:2], ctx.tables[3].shape[2]), np.float32)
        arrays = *map(as_array, (signal, weights, weight, bias)), ctx.moments, response.numpy()
        _forward(share_threads(len(signal)), activation, ctx.tables, arrays)
        return response

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        signal, weights, weight, _ = map(as_array, ctx.saved_tensors)
        threads, for_signal = share_threads(len(signal)), fresh(*signal.shape)
        totals = (
            sums_for(weight, threads),
            np.zeros((threads, *weights.shape[:3]), np.complex64),
            np.zeros((threads, *weights.shape), np.complex64),
        )
        given = signal, weights, weight, ctx.moments, as_array(gradient)
        _backward(threads, ctx.activation, ctx.tables, (*given, for_signal.numpy(), *totals))
        for_decays = (torch.from_numpy(total.sum(0).conj()) for total in totals[1:])
        return None, for_signal, *weight_and_bias(totals[0]), *for_decays, None


@parallel_kernel
def _forward(thread: int, threads: int, kind: int, tables: _Arrays, arrays: _Arrays) -> None:
    signal, weights, weight, bias, moment, response = arrays
    folding, by_input, by_output = _unpacked(tables)
    (inputs, outputs, count), length = weights.shape[:3], signal.shape[2]
    (record, nodes), work, other_work = folded(folding), _work(by_input), _work(by_output)
    x, y, flat = (
        tile(inputs, record.size),
        tile(outputs, record.size),
        reshaped(record, (record.size,)),
    )
    gamma = tile(outputs, other_work.shape[1])
    moment_pairs, gamma_pairs = moment.view(np.complex64), gamma.view(np.complex64)
    for sample in share(len(signal), thread, threads):
        read(x, signal[sample], 0)
        activate(kind, x, inputs)
        product(y, weight, x, False)
        for i in range(inputs):
            _reverse(flat, x[i, :length])
            thin(nodes, record, folding)
            moments(moment[sample], nodes, work, by_input, i)
            for o in range(outputs):
                first = np.complex64(0)
                for p in range(count):
                    features = _features(moment_pairs[sample, i, o * count + p], x, i, length)
                    first += _combine(weights, (i, o, p, 0), features)
                    gamma_pairs[o, i * count + p] = _combine(weights, (i, o, p, 1), features)
                y[o, 0] += first.real
        for o in range(outputs):
            sums(nodes, gamma, other_work, by_output, o)
            fill(record, nodes, folding)
            later, offset = y[o, 1:length], bias[o]
            y[o, 0] += offset
            for n in range(len(later)):
                later[n] += flat[n] + offset
        write(y, response[sample], 0)


@parallel_kernel
def _backward(thread: int, threads: int, kind: int, tables: _Arrays, arrays: _Arrays) -> None:
    signal, weights, weight, moment, gradient, for_signal, for_local, for_z, for_weights = arrays
    folding, by_input, by_output = _unpacked(tables)
    (inputs, outputs, count), length = weights.shape[:3], signal.shape[2]
    (record, nodes), work, other_work = folded(folding), _work(by_input), _work(by_output)
    x, dx, flat = (
        tile(inputs + 1, record.size),
        tile(inputs, record.size),
        reshaped(record, (record.size,)),
    )
    dy, dlocal = tile(outputs, record.size), tile(outputs, (inputs + 1) * LANES)
    dgamma, dgamma_dz = tile(outputs, other_work.shape[1]), tile(outputs, other_work.shape[1])
    dmoment, moment_dz = tile(inputs, work.shape[1]), tile(inputs, work.shape[1])
    v, v_dz, dv = (
        moment.view(np.complex64),
        moment_dz.view(np.complex64),
        dmoment.view(np.complex64),
    )
    g, g_dz = dgamma.view(np.complex64), dgamma_dz.view(np.complex64)
    x[inputs], dweights, dz = 1, for_weights[thread], for_z[thread]
    for sample in share(len(signal), thread, threads):
        read(x, signal[sample], 0)
        read(dy, gradient[sample], 0)
        activate(kind, x, inputs)
        add_row_products(dlocal, dy, x)
        product(dx, weight.T, dy, False)
        for o in range(outputs):
            read(reshaped(record, (1, record.size)), gradient[sample, o : o + 1], 1)
            thin(nodes, record, folding)
            moments(dgamma, nodes, other_work, by_output, o)
            ramp(nodes, folding)
            moments(dgamma_dz, nodes, other_work, by_output, o)
        for i in range(inputs):
            row, drow = x[i, :length], dx[i, :length]
            _reverse(flat, row)
            thin(nodes, record, folding)
            ramp(nodes, folding)
            moments(moment_dz, nodes, work, by_input, i)
            on_first = on_second = on_last = np.complex64(0)
            for o in range(outputs):
                for p in range(count):
                    here, there = o * count + p, i * count + p
                    features, on_moment = (
                        _features(v[sample, i, here], x, i, length),
                        np.complex64(0),
                    )
                    for k in range(2):
                        outer = g[o, there] if k else np.complex64(dy[o, 0])
                        for j in range(4):
                            dweights[i, o, p, k, j] += outer * features[j]
                        on_moment += outer * weights[i, o, p, k, 0]
                        on_first += outer * weights[i, o, p, k, 1]
                        on_second += outer * weights[i, o, p, k, 2]
                        on_last += outer * weights[i, o, p, k, 3]
                    gamma, dv[i, here] = _combine(weights, (i, o, p, 1), features), on_moment
                    dz[i, o, p] += gamma * g_dz[o, there] + on_moment * v_dz[i, here]
            sums(nodes, dmoment, work, by_input, i)
            fill(record, nodes, folding)
            drow[0] += on_first.real
            drow[1 % length] += on_second.real
            drow[-1] += on_last.real + flat[length - 1]
            for n in range(length - 1):
                drow[n] += flat[np.uint64(length - 2 - n)]
        read(x, signal[sample], 0)
        activate_and_chain(kind, x, dx, inputs)
        write(dx, for_signal[sample], 0)
    add_up(for_local[thread], dlocal)


@kernel()
def _unpacked(arrays: _Arrays) -> tuple[Folding, Powers, Powers]:
    """numba takes plain tuples from Python far more quickly than named ones."""
    a, b, c, d, e, f, g, h, i = arrays
    return Folding(a, b, c), Powers(d, e, f), Powers(g, h, i)


@kernel()
def _work(table: Powers) -> np.ndarray:
    """Return room for the work of `moments` and `sums`."""
    return tile(table.coarse.shape[1], table.coarse.shape[2])


@kernel(forceinline=True)
def _features(moment: complex, x: np.ndarray, row: int, length: int) -> tuple[Any, ...]:
    first, second, last = x[row, 0], x[row, min(1, length - 1)], x[row, length - 1]
    return moment, np.complex64(first), np.complex64(second), np.complex64(last)


@kernel(forceinline=True)
def _combine(weights: np.ndarray, at: tuple[int, ...], features: tuple[Any, ...]) -> Any:
    total = np.complex64(0)
    for j in range(4):
        total += weights[at[0], at[1], at[2], at[3], j] * features[j]
    return total


@kernel()
def _reverse(out: np.ndarray, x: np.ndarray) -> None:
    """Write x[T - 2 - n] round the record, and then zeros."""
    last = len(x) - 1
    for n in range(last):
        out[n] = x[np.uint64(last - 1 - n)]
    out[last], out[last + 1 :] = x[last], 0
