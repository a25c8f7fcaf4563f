"""Convolution along time, for real or complex signals shaped (batch, group, in, time)."""

from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
import torch
from scipy.fft import next_fast_len
from torch import Tensor
from torch.autograd.function import once_differentiable

from lfno.core.dispatch import as_array, kernel, share_threads, tuned_path

_BLOCK = 2**18  # Padded values transformed at a time, so that the temporaries stay in cache.


def convolve(signal: Tensor, weights: Tensor, start: Tensor | None = None) -> Tensor:
    """Return y[b, g, o, n] = Σ weights[g, i, o, n - m] signal[b, g, i, m] over i and m.

    `weights` holds the lags from 0 on, or twice as many, the second half being the negative
    ones. `start`, shaped (group, in, 2, out, time), adds weight to the samples m = 0 and 1.
    """
    length = signal.shape[-1]
    weights = _on_circle(weights, length, 2 * next_fast_len(length, real=True))
    response = (_TunedFFT.apply if tuned_path(signal) else _by_fft)(signal, weights)
    if start is None:
        return response
    first = signal[..., :2].transpose(0, 1).flatten(2)
    by_group = response.transpose(0, 1)
    total = by_group.flatten(2).baddbmm(first, start[:, :, :length].flatten(3).flatten(1, 2))
    return total.view(by_group.shape).transpose(0, 1)


def _on_circle(weights: Tensor, length: int, size: int) -> Tensor:
    """Insert zeros between the positive and the negative lags, to make `size` in all."""
    if weights.shape[-1] == size:
        return weights
    zeros = weights.new_zeros(*weights.shape[:-1], size - weights.shape[-1])
    return torch.cat([weights[..., :length], zeros, weights[..., length:]], dim=-1)


def _transform(signal: Tensor, size: int) -> Tensor:
    return (torch.fft.fft if signal.is_complex() else torch.fft.rfft)(signal, size)


def _invert(spectrum: Tensor, like: Tensor, size: int) -> Tensor:
    invert = torch.fft.ifft if like.is_complex() else torch.fft.irfft
    return invert(spectrum, size, norm="forward")[..., : like.shape[-1]]


def _by_fft(signal: Tensor, weights: Tensor) -> Tensor:
    """The plain definition: a product of zero-padded spectra."""
    size = weights.shape[-1]
    spectra = _transform(signal, size), _transform(weights / size, size)
    return _invert(torch.einsum("bgif,giof->bgof", *spectra), signal, size)


class _TunedFFT(torch.autograd.Function):
    """`_by_fft` in blocks, and with its adjoint written out, which halves its cost."""

    @staticmethod
    def forward(ctx: Any, signal: Tensor, weights: Tensor) -> Tensor:
        size = ctx.size = weights.shape[-1]
        ctx.count = max(1, _BLOCK // (size * weights.shape[0] * max(weights.shape[1:3])))
        transfer = _transform(weights / size, size)
        response = signal.new_empty(*signal.shape[:2], weights.shape[2], signal.shape[3])
        spectra = []
        for samples, spectrum in _spectra(signal, size, ctx.count):
            response[samples] = _invert(_mix(spectrum, transfer), signal, size)
            spectra += [spectrum] * ctx.needs_input_grad[1]
        ctx.save_for_backward(transfer, *spectra)
        return response

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        transfer, *spectra = ctx.saved_tensors
        reverse = transfer.transpose(1, 2).conj().resolve_conj().contiguous()
        for_signal = gradient.new_empty(*gradient.shape[:2], transfer.shape[1], gradient.shape[3])
        cross = torch.zeros(transfer.shape, dtype=transfer.dtype)
        for index, (samples, adjoint) in enumerate(_spectra(gradient, ctx.size, ctx.count)):
            for_signal[samples] = _invert(_mix(adjoint, reverse), gradient, ctx.size)
            if spectra:
                _correlate_spectra(as_array(spectra[index]), as_array(adjoint), cross.numpy())
        invert = torch.fft.ifft if gradient.is_complex() else torch.fft.irfft
        return for_signal, invert(cross, ctx.size)


def _spectra(signal: Tensor, size: int, count: int) -> Iterator[tuple[slice, Tensor]]:
    """Yield the zero-padded spectra of `count` samples at a time."""
    padded = signal.new_zeros(min(count, len(signal)), *signal.shape[1:-1], size)
    for first in range(0, len(signal), count):
        block = signal[first : first + count]
        padded[: len(block), ..., : block.shape[-1]] = block
        yield slice(first, first + count), _transform(padded[: len(block)], size)


def _mix(spectrum: Tensor, transfer: Tensor) -> Tensor:
    batch, groups, _, bins = spectrum.shape
    mixed = spectrum.new_empty(batch, groups, transfer.shape[2], bins)
    share_threads()
    _mix_spectra(as_array(spectrum), as_array(transfer), mixed.numpy())
    return mixed


@kernel(parallel=True)
def _mix_spectra(spectrum: np.ndarray, transfer: np.ndarray, mixed: np.ndarray) -> None:
    batch, groups, inputs, bins = spectrum.shape
    for job in numba.prange(batch * groups):
        g, b = divmod(np.int64(job), batch)
        for o in range(transfer.shape[2]):
            total = mixed[b, g, o]
            for f in range(bins):
                total[f] = 0
            for i in range(inputs):
                x, h = spectrum[b, g, i], transfer[g, i, o]
                for f in range(bins):
                    total[f] += x[f] * h[f]


@kernel(parallel=True)
def _correlate_spectra(spectrum: np.ndarray, adjoint: np.ndarray, cross: np.ndarray) -> None:
    batch, groups, inputs, bins = spectrum.shape
    for job in numba.prange(groups * inputs):
        g, i = divmod(np.int64(job), inputs)
        for b in range(batch):
            for o in range(adjoint.shape[2]):
                total, x, y = cross[g, i, o], spectrum[b, g, i], adjoint[b, g, o]
                for f in range(bins):
                    total[f] += x[f].conjugate() * y[f]
