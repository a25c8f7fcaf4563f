"""`ChannelFilters` in float32, as one recurrence per pole with the series side by side in lanes.

A pole's state follows v[n] = v[n-1] + ρ v[n-1] + g x[n-2] from v[1] = p x[0] + q x[1]. The output
is y[n] = x[n] + d x[n] + e x[n-1] + Re Σ v[n], from y[0] = x[0]. Keeping ρ = exp(μΔt) - 1 apart
from the 1 preserves slow poles in float32.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from lfno.core.cpu.lanes import LANES, load, load_some, splat, store, store_some
from lfno.core.cpu.tiles import POINTS, accumulate, product, share, tile
from lfno.core.dispatch import as_array, fresh, kernel, share_threads
from lfno.core.parallel import parallel_kernel

_Array = np.ndarray
_Arrays = tuple[np.ndarray, ...]


def with_one_tap(recurrences: Tensor) -> tuple[Tensor, Tensor]:
    """Turn (..., pole, 4), as `InPieces` takes it, into each pole's ρ, g, p and q, and d and e.

    Two of a pole's three taps act at once, so all poles can share them.
    """
    rho, a, b, c = recurrences.unbind(-1)
    carried = a + a * rho
    e = carried + b
    poles = torch.stack([rho, e + e * rho + c, 2 * c - carried, -c], dim=-1)
    return poles, torch.stack([a, e], dim=-1).sum(-2).real


def in_lanes(values: Tensor, points: int) -> Tensor:
    """Lay the channels of (layer, channel, ...) out last, as the kernels' lanes will hold them."""
    values = values.movedim(1, -1)
    together = _side_by_side(channels := values.shape[-1], points)
    groups = pad(values, (0, -channels % together)).unflatten(-1, (-1, 1, together))
    return groups.expand(*groups.shape[:-2], LANES // together, -1).flatten(-3).contiguous()


def _side_by_side(channels: int, points: int) -> int:
    """Return how many channels lie together in the lanes. Further series fill the rest.

    A field fills them with its points, which are neighbours in memory.
    """
    return 1 if points >= LANES else min(LANES, 1 << (channels - 1).bit_length())


class Recurrence(torch.autograd.Function):
    """Filter (batch, channel, time, point).

    `poles` is (pole, 8, lane) and `gain` is (2 harmonics, lane), both in real pairs, and `direct`
    is (2, lane). All are `in_lanes`. `analysis` is (2 harmonics, time) and `synthesis` is
    (time, 2 harmonics).
    """

    @staticmethod
    def forward(ctx: Any, signal: Tensor, *weights: Tensor) -> Tensor:
        """The `weights` are `poles`, `direct`, `gain`, `analysis` and `synthesis`."""
        tensors = signal.contiguous(), *weights
        ctx.save_for_backward(*tensors)
        result = fresh(*signal.shape)
        ctx.together = _side_by_side(signal.shape[1], signal.shape[3])
        _forward(share_threads(), ctx.together, tuple(map(as_array, tensors)), result.numpy())
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        arrays, threads = tuple(map(as_array, ctx.saved_tensors)), share_threads()
        for_signal = fresh(*gradient.shape)
        sums = [np.zeros((threads, *array.shape), np.float32) for array in arrays[1:4]]
        _backward(threads, ctx.together, arrays, (as_array(gradient), for_signal.numpy(), *sums))
        return for_signal, *(torch.from_numpy(partial.sum(0)) for partial in sums), None, None


@parallel_kernel
def _forward(thread: int, threads: int, together: int, arrays: _Arrays, result: _Array) -> None:
    signal, poles, direct, gain, analysis, synthesis = arrays
    rows = max(signal.shape[2], 2)
    x, y, alpha = tile(rows, LANES), tile(rows, LANES), tile(len(gain), LANES)
    groups, runs = _jobs(signal, together)
    for job in share(groups * runs, thread, threads):
        group, run = divmod(job, runs)
        lane = group * LANES
        _gather(x, signal, group, run, together)
        d, e = _pair(direct, 0, lane)
        store(y, 0, 0, load(x, 0, 0))
        for n in range(1, rows):
            store(y, n, 0, load(x, n, 0) + (d * load(x, n, 0) + e * load(x, n - 1, 0)))
        for pole in poles:
            _run(pole, lane, x, y)
        if len(gain):
            product(alpha, analysis, x, False)
            _rotate(alpha, gain, lane, 1.0)
            product(y, synthesis, alpha, True)
        _scatter(y, result, group, run, together)


@parallel_kernel
def _backward(thread: int, threads: int, together: int, arrays: _Arrays, results: _Arrays) -> None:
    signal, poles, direct, gain, analysis, synthesis = arrays
    gradient, for_signal, for_poles, for_direct, for_gain = results
    rows = max(signal.shape[2], 2)
    x, dx, dy = tile(rows, LANES), tile(rows, LANES), tile(rows, LANES)
    alpha, dalpha = tile(len(gain), LANES), tile(len(gain), LANES)
    groups, runs = _jobs(signal, together)
    for job in share(groups * runs, thread, threads):
        group, run = divmod(job, runs)
        lane = group * LANES
        _gather(x, signal, group, run, together)
        _gather(dy, gradient, group, run, together)
        _direct_adjoint(direct, lane, x, dy, dx, for_direct[thread])
        for p in range(len(poles)):
            _run_adjoint(poles[p], lane, x, dy, dx, for_poles[thread, p])
        if len(gain):
            product(alpha, analysis, x, False)
            product(dalpha, synthesis.T, dy, False)
            for k in range(0, len(gain), 2):
                (a, b), (da, db) = _pair(alpha, k, 0), _pair(dalpha, k, 0)
                accumulate(for_gain[thread], k, lane, da * a + db * b)
                accumulate(for_gain[thread], k + 1, lane, db * a - da * b)
            _rotate(dalpha, gain, lane, -1.0)
            product(dx, analysis.T, dalpha, True)
        _scatter(dx, for_signal, group, run, together)


@kernel()
def _run(pole: _Array, lane: int, x: _Array, y: _Array) -> None:
    """Add the real part of one pole's state to `y`."""
    (rho_re, rho_im), (g_re, g_im) = _pair(pole, 0, lane), _pair(pole, 2, lane)
    re, im = _start(pole, lane, x)
    accumulate(y, 1, 0, re)
    for n in range(2, len(x)):
        earlier = load(x, n - 2, 0)
        re, im = (
            (re + g_re * earlier) + (rho_re * re - rho_im * im),
            (im + g_im * earlier) + (rho_re * im + rho_im * re),
        )
        accumulate(y, n, 0, re)


@kernel()
def _direct_adjoint(
    direct: _Array, lane: int, x: _Array, dy: _Array, dx: _Array, ddirect: _Array
) -> None:
    """Start `dx` with the gradient of all but the poles' states."""
    d, e = _pair(direct, 0, lane)
    later = dd = de = splat(0)
    for n in range(len(x) - 1, 0, -1):
        now = load(dy, n, 0)
        store(dx, n, 0, now + (d * now + e * later))
        dd, de, later = dd + now * load(x, n, 0), de + now * load(x, n - 1, 0), now
    store(dx, 0, 0, load(dy, 0, 0) + e * later)
    accumulate(ddirect, 0, lane, dd)
    accumulate(ddirect, 1, lane, de)


@kernel()
def _run_adjoint(pole: _Array, lane: int, x: _Array, dy: _Array, dx: _Array, dpole: _Array) -> None:
    """Carry the state's gradient (re, im) back through time.

    That gradient, filtered once more into `twice`, gives ρ's from the input and not from the
    states, which therefore need not be kept or made again.
    """
    (rho_re, rho_im), (g_re, g_im) = _pair(pole, 0, lane), _pair(pole, 2, lane)
    re, im = load(dy, len(x) - 1, 0), splat(0)
    twice_re = twice_im = dg_re = dg_im = sum_re = sum_im = splat(0)
    for n in range(len(x) - 1, 1, -1):
        earlier = load(x, n - 2, 0)
        accumulate(dx, n - 2, 0, g_re * re + g_im * im)
        dg_re, dg_im = dg_re + re * earlier, dg_im + im * earlier
        sum_re, sum_im = sum_re + twice_re * earlier, sum_im + twice_im * earlier
        twice_re, twice_im = (
            (twice_re + re) + (rho_re * twice_re + rho_im * twice_im),
            (twice_im + im) + (rho_re * twice_im - rho_im * twice_re),
        )
        re, im = (
            (re + load(dy, n - 1, 0)) + (rho_re * re + rho_im * im),
            im + (rho_re * im - rho_im * re),
        )
    first_re, first_im = _start(pole, lane, x)
    drho_re = g_re * sum_re + g_im * sum_im + first_re * twice_re + first_im * twice_im
    drho_im = g_re * sum_im - g_im * sum_re + first_re * twice_im - first_im * twice_re
    for row, value in enumerate((drho_re, drho_im, dg_re, dg_im)):
        accumulate(dpole, row, lane, value)
    for n in range(2):
        weight_re, weight_im = _pair(pole, 4 + 2 * n, lane)
        accumulate(dx, n, 0, weight_re * re + weight_im * im)
        accumulate(dpole, 4 + 2 * n, lane, re * load(x, n, 0))
        accumulate(dpole, 5 + 2 * n, lane, im * load(x, n, 0))


@kernel(forceinline=True)
def _start(pole: _Array, lane: int, x: _Array) -> tuple[Any, Any]:
    """Return v[1]."""
    (p_re, p_im), (q_re, q_im) = _pair(pole, 4, lane), _pair(pole, 6, lane)
    first, second = _pair(x, 0, 0)
    return p_re * first + q_re * second, p_im * first + q_im * second


@kernel(forceinline=True)
def _pair(matrix: _Array, row: int, lane: int) -> tuple[Any, Any]:
    return load(matrix, row, lane), load(matrix, row + 1, lane)


@kernel()
def _rotate(pairs: _Array, gain: _Array, lane: int, sign: float) -> None:
    """Multiply complex pairs by the gain, or with sign -1 by its conjugate."""
    for k in range(0, len(pairs), 2):
        a, b = _pair(pairs, k, 0)
        re, im = load(gain, k, lane), sign * load(gain, k + 1, lane)
        store(pairs, k, 0, re * a - im * b)
        store(pairs, k + 1, 0, re * b + im * a)


@kernel()
def _jobs(signal: _Array, together: int) -> tuple[int, int]:
    """Count the groups of channels, and the runs of series that fill the lanes beside each.

    A series is a sample's point. A field's run never spans two samples.
    """
    batch, channels, _, points = signal.shape
    if points >= LANES:
        return channels, batch * -(-points // LANES)
    return -(-channels // together), -(-batch * points // (LANES // together))


@kernel()
def _gather(out: _Array, signal: _Array, group: int, run: int, together: int) -> None:
    points = signal.shape[3]
    if points >= LANES:
        field, point = _place(signal, group, run)
        for n in range(len(field)):
            store(out, n, 0, load_some(field, n, point, points - point))
        return
    for start in range(0, signal.shape[2], POINTS):
        for lane in range(LANES):
            sample, channel, point = _source(signal, group, run, together, lane)
            values = signal[sample, channel, start : start + POINTS, point]
            column = out[start:, lane]
            for n in range(len(values)):
                column[n] = values[n] if sample >= 0 else 0


@kernel()
def _scatter(values: _Array, signal: _Array, group: int, run: int, together: int) -> None:
    points = signal.shape[3]
    if points >= LANES:
        field, point = _place(signal, group, run)
        for n in range(len(field)):
            if point + LANES <= points:  # A masked store is many times slower.
                store(field, n, point, load(values, n, 0))
            else:
                store_some(field, n, point, points - point, load(values, n, 0))
        return
    for start in range(0, signal.shape[2], POINTS):
        for lane in range(LANES):
            sample, channel, point = _source(signal, group, run, together, lane)
            target = signal[sample, channel, start : start + POINTS, point]
            column = values[start:, lane]
            for n in range(len(target) if sample >= 0 else 0):
                target[n] = column[n]


@kernel(forceinline=True)
def _place(signal: _Array, channel: int, run: int) -> tuple[_Array, int]:
    """Return the (time, point) field that a run lies in, and its first point."""
    sample, within = divmod(run, -(-signal.shape[3] // LANES))
    return signal[sample, channel], within * LANES


@kernel(forceinline=True)
def _source(signal: _Array, group: int, run: int, together: int, lane: int) -> tuple[int, ...]:
    """Return a lane's sample, channel and point. A spare lane's sample is -1."""
    sample, point = divmod((run * LANES + lane) // together, signal.shape[3])
    channel = group * together + lane % together
    used = sample < len(signal) and channel < signal.shape[1]
    return (sample, channel, point) if used else (-1, 0, 0)
