"""Convolution along time, for real or complex signals shaped (batch, group, in, time)."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lfno.core.basis import along
from lfno.core.cpu.spectra import correlate, mix, mix_back
from lfno.core.dispatch import tuned_float32
from lfno.core.spectral import mix_spectra

_BLOCK = 2**17  # Padded values transformed at a time, so that the temporaries stay in cache.


class Convolution(NamedTuple):
    """y[b, g, o, n] = Σ weights[g, i, o, n - m] signal[b, g, i, m] over i and m."""

    transfer: Tensor
    """The spectrum of the weights, on a circle long enough that nothing wraps around."""
    start: Tensor | None
    """(group, in, 2, out, time): extra weights on the samples m = 0 and 1."""

    @classmethod
    def of(cls, weights: Tensor, start: Tensor | None, length: int) -> "Convolution":
        """`weights` holds `length` lags from 0 on, and may go on with as many negative ones."""
        size = _circle(length)
        if weights.shape[-1] not in (length, size):
            zeros = weights.new_zeros(*weights.shape[:-1], size - weights.shape[-1])
            weights = torch.cat([weights[..., :length], zeros, weights[..., length:]], dim=-1)
        return cls(_transform(weights, size, "forward"), start)

    def after(self, lift: Tensor) -> "Convolution":
        """Return the convolution of `lift` times a signal."""

        def lifted(weights: Tensor) -> Tensor:
            return along(weights, lift.to(weights.dtype), 1)

        return Convolution(
            lifted(self.transfer), None if self.start is None else lifted(self.start)
        )

    def __call__(self, signal: Tensor) -> Tensor:
        if tuned_float32(signal, self.transfer):
            return _InBlocks.apply(signal, *self)
        spectrum = _transform(signal, _circle(signal.shape[-1]))
        response = _invert(mix_spectra(spectrum, self.transfer), signal)
        if self.start is None:
            return response
        first, start = _start_matrices(signal, self.start)
        return response + (first @ start).transpose(0, 1).view_as(response)


def _circle(length: int) -> int:
    """Return the least size of at least twice the length that is even and has small factors."""
    odd_parts = (1, 3, 5, 9, 15, 25, 27, 45)
    return 2 * min(odd << (-(-length // odd) - 1).bit_length() for odd in odd_parts)


def _transform(signal: Tensor, size: int, norm: str = "backward") -> Tensor:
    return (torch.fft.fft if signal.is_complex() else torch.fft.rfft)(signal, size, norm=norm)


def _invert(spectrum: Tensor, like: Tensor) -> Tensor:
    invert = torch.fft.ifft if like.is_complex() else torch.fft.irfft
    return invert(spectrum, norm="forward")[..., : like.shape[-1]]


def _start_matrices(signal: Tensor, start: Tensor) -> tuple[Tensor, Tensor]:
    """Return (group, batch, in × 2) and (group, in × 2, out × time)."""
    first = signal[..., :2].transpose(0, 1).flatten(2)
    return first, start[:, :, : signal.shape[-1]].flatten(3).flatten(1, 2)


class _InBlocks(torch.autograd.Function):
    """`Convolution` a few samples at a time, and with its adjoint written out."""

    @staticmethod
    def forward(ctx: Any, signal: Tensor, transfer: Tensor, start: Tensor | None) -> Tensor:
        transfer, (batch, groups, _, length) = transfer.contiguous(), signal.shape
        values = _circle(length) * groups * max(transfer.shape[1:3])
        # A block must also outweigh the transfer function, which each one reads in full.
        ctx.count = max(_BLOCK * torch.get_num_threads() // values, min(transfer.shape[1:3]))
        response, spectra = signal.new_empty(batch, groups, transfer.shape[2], length), []
        for samples, spectrum in _spectra(signal, ctx.count):
            response[samples] = _invert(mix(spectrum, transfer), signal)
            spectra += [spectrum] * ctx.needs_input_grad[1]
        if start is not None:
            response.transpose(0, 1).flatten(2).baddbmm_(*_start_matrices(signal, start))
        ctx.save_for_backward(signal[..., :2].clone(), transfer, start, *spectra)
        return response

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        opening, transfer, start, *spectra = ctx.saved_tensors
        for_signal = for_transfer = for_start = None
        if ctx.needs_input_grad[0]:
            for_signal = gradient.new_empty(*opening.shape[:3], gradient.shape[3])
        for index, (samples, adjoint) in enumerate(_spectra(gradient, ctx.count)):
            if for_signal is not None:
                for_signal[samples] = _invert(mix_back(adjoint, transfer), gradient)
            if spectra:
                for_transfer = correlate(spectra[index], adjoint, for_transfer)
        if for_transfer is not None and not gradient.is_complex():
            for_transfer[..., 1:-1] *= 2  # These bins stand for their mirror images too.
        if start is not None:
            first, matrix = _start_matrices(opening, start)
            by_group, for_start = gradient.transpose(0, 1).flatten(2), torch.zeros_like(start)
            if for_signal is not None:
                for_signal[..., :2] += (by_group @ matrix.mH).transpose(0, 1).view_as(opening)
            used = for_start[:, :, : opening.shape[3]]
            used.copy_((first.mH @ by_group).view_as(used))
        return for_signal, for_transfer, for_start


def _spectra(signal: Tensor, count: int) -> Iterator[tuple[slice, Tensor]]:
    """Yield the zero-padded spectra of `count` samples at a time."""
    size = _circle(signal.shape[-1])
    padded = signal.new_zeros(min(count, len(signal)), *signal.shape[1:-1], size)
    for first in range(0, len(signal), count):
        block = signal[first : first + count]
        padded[: len(block), ..., : block.shape[-1]] = block
        yield slice(first, first + count), _transform(padded[: len(block)], size)
