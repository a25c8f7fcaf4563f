"""Convolution along time, for real or complex signals shaped (batch, group, in, time)."""

from typing import Any

import numba
import numpy as np
import torch
from scipy.fft import next_fast_len
from torch import Tensor
from torch.autograd.function import once_differentiable

from lfno.core.dispatch import as_array, kernel, share_threads, tuned_path


def convolve(signal: Tensor, weights: Tensor, start: Tensor | None = None) -> Tensor:
    """Return y[b, g, o, n] = Σ weights[g, i, o, n - m] signal[b, g, i, m] over i and m.

    `weights` holds the lags from 0 on, or twice as many, the second half being the negative
    ones. `start`, shaped (group, in, 2, out, time), adds weight to the samples m = 0 and 1.
    """
    length = signal.shape[-1]
    if start is not None:
        start = start[:, :, :length]
    weights = _on_circle(weights, length, 2 * next_fast_len(length, real=True))
    response = (_TunedFFT.apply if tuned_path(signal) else _by_fft)(signal, weights)
    if start is None:
        return response
    return torch.einsum("bgim,gimon->bgon", signal[..., :2], start) + response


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
    """`_by_fft` with its adjoint written out, which halves the transforms' cost."""

    @staticmethod
    def forward(ctx: Any, signal: Tensor, weights: Tensor) -> Tensor:
        size = ctx.size = weights.shape[-1]
        spectrum, transfer = _transform(signal, size), _transform(weights / size, size)
        ctx.save_for_backward(spectrum, transfer)
        return _invert(_mix(spectrum, transfer), signal, size)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        spectrum, transfer = ctx.saved_tensors
        adjoint = _transform(gradient, ctx.size)
        for_signal = for_weights = None
        if ctx.needs_input_grad[0]:
            for_signal = _invert(_mix(adjoint, transfer.transpose(1, 2).conj()), gradient, ctx.size)
        if ctx.needs_input_grad[1]:
            cross = torch.zeros(transfer.shape, dtype=transfer.dtype)
            share_threads()
            _correlate_spectra(as_array(spectrum), as_array(adjoint), cross.numpy())
            invert = torch.fft.ifft if gradient.is_complex() else torch.fft.irfft
            for_weights = invert(cross, ctx.size)
        return for_signal, for_weights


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
