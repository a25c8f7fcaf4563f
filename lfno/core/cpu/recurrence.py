"""`ChannelFilter` in float32, as one recurrence per pole with the channels side by side in lanes.

A pole's state follows s[n] = s[n-1] + ρ s[n-1] + a x[n] + b x[n-1] + c x[n-2] from s[0] = 0.
Keeping ρ = exp(μΔt) - 1 apart from the 1 preserves slow poles in float32. Row n + 1 of a tile is
time n, and row 0 continues the first step backwards in a line, as the quadrature in `green` does.
"""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lfno.core.cpu.lanes import LANES, accumulate, add_product, load, splat, store
from lfno.core.dispatch import as_array, kernel, share_threads

_Array = np.ndarray


class Recurrence(torch.autograd.Function):
    """Filter (batch, channel, time, point).

    `poles` is (pole, 8, channel): ρ, a, b and c as real pairs. `gain` is (2 harmonics, channel),
    also in pairs. Both have their channels padded to whole lanes. `analysis` is (2 harmonics, time)
    and `synthesis` is (time, 2 harmonics).
    """

    @staticmethod
    def forward(
        ctx: Any, signal: Tensor, poles: Tensor, gain: Tensor, analysis: Tensor, synthesis: Tensor
    ) -> Tensor:
        tensors = signal.contiguous(), poles, gain, analysis, synthesis
        ctx.save_for_backward(*tensors)
        result = torch.empty_like(tensors[0])
        _forward(tuple(map(as_array, tensors)), result.numpy(), share_threads())
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        arrays, threads = tuple(map(as_array, ctx.saved_tensors)), share_threads()
        for_signal = torch.empty(gradient.shape, dtype=gradient.dtype)
        sums = [np.zeros((threads, *array.shape), np.float32) for array in arrays[1:3]]
        _backward(arrays, as_array(gradient), for_signal.numpy(), *sums)
        return for_signal, *(torch.from_numpy(partial.sum(0)) for partial in sums), None, None


@kernel(parallel=True)
def _forward(arrays: tuple[_Array, ...], result: _Array, threads: int) -> None:
    for thread in numba.prange(threads):
        _forward_share(arrays, result, np.int64(thread), threads)


@kernel(parallel=True)
def _backward(
    arrays: tuple[_Array, ...],
    gradient: _Array,
    for_signal: _Array,
    for_poles: _Array,
    for_gain: _Array,
) -> None:
    for thread in numba.prange(len(for_poles)):
        results = for_signal, for_poles[thread], for_gain[thread]
        _backward_share(arrays, gradient, results, np.int64(thread), len(for_poles))


@kernel()
def _forward_share(arrays: tuple[_Array, ...], result: _Array, thread: int, threads: int) -> None:
    signal, poles, gain, analysis, synthesis = arrays
    x, y = _tile(signal.shape[2] + 2), _tile(signal.shape[2] + 2)
    real, imaginary, alpha = _tile(len(x)), _tile(len(x)), _tile(len(gain))
    for sample, first, point in _columns(signal, thread, threads):
        _gather(x, signal[sample, first : first + LANES], point)
        for n in range(len(x)):
            store(y, n, 0, load(x, n, 0))
        for pole in poles:
            _run(pole, first, x, real, imaginary)
            for n in range(2, len(x) - 1):
                accumulate(y, n, 0, load(real, n, 0))
        _multiply(alpha, analysis, x[1:])
        _rotate(alpha, gain, first, 1.0)
        add_product(y[1:], synthesis, alpha)
        _scatter(result[sample, first : first + LANES], point, y)


@kernel()
def _backward_share(
    arrays: tuple[_Array, ...],
    gradient: _Array,
    results: tuple[_Array, ...],
    thread: int,
    threads: int,
) -> None:
    signal, poles, gain, analysis, synthesis = arrays
    for_signal, for_poles, for_gain = results
    rows = signal.shape[2] + 2
    x, dx, dy, real, imaginary = _tile(rows), _tile(rows), _tile(rows), _tile(rows), _tile(rows)
    alpha, dalpha = _tile(len(gain)), _tile(len(gain))
    for sample, first, point in _columns(signal, thread, threads):
        _gather(x, signal[sample, first : first + LANES], point)
        _gather(dy, gradient[sample, first : first + LANES], point)
        for n in range(rows):
            store(dx, n, 0, load(dy, n, 0) if n else splat(0))
        for p in range(len(poles)):
            _run(poles[p], first, x, real, imaginary)
            _run_adjoint(poles[p], first, x, real, imaginary, dy, dx, for_poles[p])
        accumulate(dx, 1, 0, splat(2) * load(dx, 0, 0))
        accumulate(dx, 2, 0, splat(-1) * load(dx, 0, 0))
        _multiply(alpha, analysis, x[1:])
        _multiply(dalpha, synthesis.T, dy[1:])
        for k in range(0, len(gain), 2):
            a, b, da, db = (
                load(alpha, k, 0),
                load(alpha, k + 1, 0),
                load(dalpha, k, 0),
                load(dalpha, k + 1, 0),
            )
            accumulate(for_gain, k, first, da * a + db * b)
            accumulate(for_gain, k + 1, first, db * a - da * b)
        _rotate(dalpha, gain, first, -1.0)
        add_product(dx[1:], analysis.T, dalpha)
        _scatter(for_signal[sample, first : first + LANES], point, dx)


@kernel()
def _run(pole: _Array, first: int, x: _Array, real: _Array, imaginary: _Array) -> None:
    """Record one pole's states."""
    rho_re, rho_im, a_re, a_im, b_re, b_im, c_re, c_im = _unpack(pole, first)
    re = im = splat(0)
    for n in range(2, len(x) - 1):
        now, before, earlier = load(x, n, 0), load(x, n - 1, 0), load(x, n - 2, 0)
        step_re = a_re * now + b_re * before + c_re * earlier + rho_re * re - rho_im * im
        step_im = a_im * now + b_im * before + c_im * earlier + rho_re * im + rho_im * re
        re, im = re + step_re, im + step_im
        store(real, n, 0, re)
        store(imaginary, n, 0, im)


@kernel()
def _run_adjoint(
    pole: _Array,
    first: int,
    x: _Array,
    real: _Array,
    imaginary: _Array,
    dy: _Array,
    dx: _Array,
    dpole: _Array,
) -> None:
    """Carry the states' gradient (re, im) back through time."""
    rho_re, rho_im, a_re, a_im, b_re, b_im, c_re, c_im = _unpack(pole, first)
    re = im = drho_re = drho_im = da_re = da_im = db_re = db_im = dc_re = dc_im = splat(0)
    for n in range(len(x) - 2, 1, -1):
        re, im = re + (load(dy, n, 0) + rho_re * re + rho_im * im), im + (rho_re * im - rho_im * re)
        state_re, state_im = load(real, n - 1, 0), load(imaginary, n - 1, 0)
        drho_re += re * state_re + im * state_im
        drho_im += im * state_re - re * state_im
        now, before, earlier = load(x, n, 0), load(x, n - 1, 0), load(x, n - 2, 0)
        da_re, db_re, dc_re = da_re + re * now, db_re + re * before, dc_re + re * earlier
        da_im, db_im, dc_im = da_im + im * now, db_im + im * before, dc_im + im * earlier
        accumulate(dx, n, 0, a_re * re + a_im * im)
        accumulate(dx, n - 1, 0, b_re * re + b_im * im)
        accumulate(dx, n - 2, 0, c_re * re + c_im * im)
    for row, value in enumerate((drho_re, drho_im, da_re, da_im, db_re, db_im, dc_re, dc_im)):
        accumulate(dpole, row, first, value)


@kernel(forceinline=True)
def _unpack(pole: _Array, first: int) -> tuple[Any, ...]:
    rho, a = (
        (load(pole, 0, first), load(pole, 1, first)),
        (load(pole, 2, first), load(pole, 3, first)),
    )
    b, c = (
        (load(pole, 4, first), load(pole, 5, first)),
        (load(pole, 6, first), load(pole, 7, first)),
    )
    return rho + a + b + c


@kernel()
def _rotate(pairs: _Array, gain: _Array, first: int, sign: float) -> None:
    """Multiply complex pairs by the gain, or with sign -1 by its conjugate."""
    for k in range(0, len(pairs), 2):
        a, b = load(pairs, k, 0), load(pairs, k + 1, 0)
        re, im = load(gain, k, first), splat(sign) * load(gain, k + 1, first)
        store(pairs, k, 0, re * a - im * b)
        store(pairs, k + 1, 0, re * b + im * a)


@kernel()
def _multiply(out: _Array, left: _Array, right: _Array) -> None:
    out[:] = 0
    add_product(out, left, right)


@kernel()
def _columns(signal: _Array, thread: int, threads: int) -> list[tuple[int, int, int]]:
    """List this thread's share of (sample, first channel, point)."""
    batch, channels, _, points = signal.shape
    groups = -(-channels // LANES)
    jobs = batch * groups * points
    return [
        (job // points // groups, job // points % groups * LANES, job % points)
        for job in range(jobs * thread // threads, jobs * (thread + 1) // threads)
    ]


@kernel()
def _tile(rows: int) -> _Array:
    return np.zeros((rows, LANES), np.float32)


@kernel()
def _gather(tile: _Array, source: _Array, point: int) -> None:
    for n in range(source.shape[1]):
        store(tile, n + 1, 0, splat(0))
        for channel in range(len(source)):
            tile[n + 1, channel] = source[channel, n, point]
    store(tile, 0, 0, splat(2) * load(tile, 1, 0) - load(tile, 2, 0))


@kernel()
def _scatter(target: _Array, point: int, tile: _Array) -> None:
    for channel in range(len(target)):
        for n in range(target.shape[1]):
            target[channel, n, point] = tile[n + 1, channel]
