"""`ChannelFilters` in float32, as one recurrence per pole with the series side by side in lanes.

A pole's state follows s[n] = s[n-1] + ρ s[n-1] + a x[n] + b x[n-1] + c x[n-2] from s[0] = 0.
Keeping ρ = exp(μΔt) - 1 apart from the 1 preserves slow poles in float32. Row n + 1 of a tile is
time n, and row 0 continues the first step backwards in a line, as the quadrature in `green` does.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lfno.core.cpu.lanes import LANES, load, splat, store
from lfno.core.cpu.tiles import POINTS, accumulate, product, share, tile
from lfno.core.dispatch import as_array, fresh, kernel, share_threads
from lfno.core.parallel import parallel_kernel

_Array = np.ndarray
_Arrays = tuple[np.ndarray, ...]


def side_by_side(channels: int) -> int:
    """Return how many channels lie together in the lanes. Further series fill the rest."""
    return min(LANES, 1 << (channels - 1).bit_length())


class Recurrence(torch.autograd.Function):
    """Filter (batch, channel, time, point).

    `poles` is (pole, 8, channel): ρ, a, b and c as real pairs. `gain` is (2 harmonics, channel),
    also in pairs. Both have their channels padded to `side_by_side`, and repeated to fill the
    lanes. `analysis` is (2 harmonics, time) and `synthesis` is (time, 2 harmonics).
    """

    @staticmethod
    def forward(
        ctx: Any, signal: Tensor, poles: Tensor, gain: Tensor, analysis: Tensor, synthesis: Tensor
    ) -> Tensor:
        tensors = signal.contiguous(), poles, gain, analysis, synthesis
        ctx.save_for_backward(*tensors)
        result = fresh(*signal.shape)
        together = side_by_side(signal.shape[1])
        _forward(share_threads(), together, tuple(map(as_array, tensors)), result.numpy())
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        arrays, threads = tuple(map(as_array, ctx.saved_tensors)), share_threads()
        for_signal = fresh(*gradient.shape)
        sums = [np.zeros((threads, *array.shape), np.float32) for array in arrays[1:3]]
        results = as_array(gradient), for_signal.numpy(), *sums
        _backward(threads, side_by_side(gradient.shape[1]), arrays, results)
        return for_signal, *(torch.from_numpy(partial.sum(0)) for partial in sums), None, None


@parallel_kernel
def _forward(thread: int, threads: int, together: int, arrays: _Arrays, result: _Array) -> None:
    signal, poles, gain, analysis, synthesis = arrays
    rows = signal.shape[2] + 2
    x, y, alpha = tile(rows, LANES), tile(rows, LANES), tile(len(gain), LANES)
    for first, series in _jobs(signal, together, thread, threads):
        _gather(x, signal, first, series, together)
        for n in range(rows):
            store(y, n, 0, load(x, n, 0))
        for pole in poles:
            _run(pole, first, x, y, None)
        product(alpha, analysis, x[1:], False)
        _rotate(alpha, gain, first, 1.0)
        product(y[1:], synthesis, alpha, True)
        _scatter(y, result, first, series, together)


@parallel_kernel
def _backward(thread: int, threads: int, together: int, arrays: _Arrays, results: _Arrays) -> None:
    signal, poles, gain, analysis, synthesis = arrays
    gradient, for_signal, for_poles, for_gain = results
    rows = signal.shape[2] + 2
    x, dx, dy = tile(rows, LANES), tile(rows, LANES), tile(rows, LANES)
    real, imaginary = tile(rows, LANES), tile(rows, LANES)
    alpha, dalpha = tile(len(gain), LANES), tile(len(gain), LANES)
    for first, series in _jobs(signal, together, thread, threads):
        _gather(x, signal, first, series, together)
        _gather(dy, gradient, first, series, together)
        for n in range(rows):
            store(dx, n, 0, load(dy, n, 0) if n else splat(0))
        for p in range(len(poles)):
            _run(poles[p], first, x, real, imaginary)
            _run_adjoint(poles[p], first, x, real, imaginary, dy, dx, for_poles[thread, p])
        accumulate(dx, 1, 0, 2 * load(dx, 0, 0))
        accumulate(dx, 2, 0, -1 * load(dx, 0, 0))
        product(alpha, analysis, x[1:], False)
        product(dalpha, synthesis.T, dy[1:], False)
        for k in range(0, len(gain), 2):
            a, b = load(alpha, k, 0), load(alpha, k + 1, 0)
            da, db = load(dalpha, k, 0), load(dalpha, k + 1, 0)
            accumulate(for_gain[thread], k, first, da * a + db * b)
            accumulate(for_gain[thread], k + 1, first, db * a - da * b)
        _rotate(dalpha, gain, first, -1.0)
        product(dx[1:], analysis.T, dalpha, True)
        _scatter(dx, for_signal, first, series, together)


@kernel()
def _run(pole: _Array, first: int, x: _Array, real: _Array, imaginary: _Array | None) -> None:
    """Record one pole's states, or with no `imaginary` add their real parts to `real`."""
    rho_re, rho_im, a_re, a_im, b_re, b_im, c_re, c_im = _unpack(pole, first)
    re = im = splat(0)
    for n in range(2, len(x) - 1):
        now, before, earlier = load(x, n, 0), load(x, n - 1, 0), load(x, n - 2, 0)
        step_re = a_re * now + b_re * before + c_re * earlier + rho_re * re - rho_im * im
        step_im = a_im * now + b_im * before + c_im * earlier + rho_re * im + rho_im * re
        re, im = re + step_re, im + step_im
        if imaginary is None:
            accumulate(real, n, 0, re)
        else:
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
        re, im = load(gain, k, first), sign * load(gain, k + 1, first)
        store(pairs, k, 0, re * a - im * b)
        store(pairs, k + 1, 0, re * b + im * a)


@kernel()
def _jobs(signal: _Array, together: int, thread: int, threads: int) -> list[tuple[int, int]]:
    """List this thread's share of (first channel, first series). A series is a sample's point."""
    batch, channels, _, points = signal.shape
    groups, slots = -(-channels // together), LANES // together
    jobs = share(groups * -(-batch * points // slots), thread, threads)
    return [(job % groups * together, job // groups * slots) for job in jobs]


@kernel()
def _gather(out: _Array, signal: _Array, first: int, series: int, together: int) -> None:
    for start in range(0, signal.shape[2], POINTS):
        for lane in range(LANES):
            sample, channel, point = _source(signal, first, series, together, lane)
            values = signal[sample, channel, start : start + POINTS, point]
            column = out[1 + start :, lane]
            for n in range(len(values)):
                column[n] = values[n] if sample >= 0 else 0
    store(out, 0, 0, 2 * load(out, 1, 0) - load(out, 2, 0))


@kernel()
def _scatter(values: _Array, signal: _Array, first: int, series: int, together: int) -> None:
    for start in range(0, signal.shape[2], POINTS):
        for lane in range(LANES):
            sample, channel, point = _source(signal, first, series, together, lane)
            target = signal[sample, channel, start : start + POINTS, point]
            column = values[1 + start :, lane]
            for n in range(len(target) if sample >= 0 else 0):
                target[n] = column[n]


@kernel(forceinline=True)
def _source(signal: _Array, first: int, series: int, together: int, lane: int) -> tuple[int, ...]:
    """Return a lane's sample, channel and point. A spare lane's sample is -1."""
    sample, point = divmod(series + lane // together, signal.shape[3])
    channel = first + lane % together
    used = sample < len(signal) and channel < signal.shape[1]
    return (sample, channel, point) if used else (-1, 0, 0)
