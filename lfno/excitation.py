"""The frequency content of signals shaped (sample, channel, time, *space)."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

_NEARLY_ALL = 0.99  # Of a signal's power.
_HEADROOM = 1.5  # A model is trusted up to this multiple of the frequency that holds that share.
_QUIET = 0.01  # A sample with under this share of the mean power may be nothing but noise.
_NEW_SHARE = 0.1  # A sample is too fast if this share of its power lies above the band,
_NEGLIGIBLE = 1e-4  # unless that is under this share of the training input's power.
_FIRST_BIN = 8  # A short piece of a slow signal leaks its power into the bins below this one.
_TONE_LAGS = 3, 5, 7, 23  # As fractions 1/n of a sample; no one waveform but a sine fits them all.
_PURE = 0.01  # What a single tone's recurrence may leave unexplained, as a share of the power.


@dataclass
class Excitation:
    """What the training data's forcing held, by channel."""

    band: list[float]
    """The angular frequency above which no sample had power to speak of."""
    single_tone: list[bool]
    """Whether every sample was one sine of the same frequency."""

    @classmethod
    def of(cls, blocks: Iterable[Tensor], step: float) -> "Excitation":
        """Measure the forcing, which comes in blocks of samples."""
        # Lists of floats: small tensors that outlive each block would fragment the heap.
        powers, tops, tone = [], [], torch.tensor([True])
        first = None
        for block in blocks:
            first = block[:1] if first is None else first
            spectrum = _spectrum(block)
            cumulative = spectrum.cumsum(-1)
            powers += cumulative[..., -1].tolist()
            bins = (cumulative < _NEARLY_ALL * cumulative[..., -1:]).sum(-1) + 1
            tops += (bins * math.pi / (block.shape[2] * step)).tolist()
            if tone.any():  # The first sample ties every block to the same frequency.
                tone = tone & _is_single_tone(torch.cat([first, block]))
        power = torch.tensor(powers, dtype=torch.float64)
        top = torch.where(power >= _QUIET * power.mean(0), torch.tensor(tops), 0).amax(0)
        band = (_HEADROOM * top).clamp(max=math.pi / step)
        return cls(band.tolist(), tone.tolist())


def too_fast(
    forcing: Tensor, step: float, bands: Sequence[float], sizes: Sequence[float]
) -> Tensor:
    """Return which samples have much power above their channel's band.

    `sizes` are the channels' deviations in training.
    """
    # NumPy, since torch's overhead would be a fifth of a short prediction.
    values, length = forcing.numpy(force=True), forcing.shape[2]
    beyond = np.zeros(len(values), bool)
    for channel, (band, size) in enumerate(zip(bands, sizes, strict=True)):
        first = max(math.floor(band * length * step / math.pi) + 1, _FIRST_BIN)
        if first >= length:
            continue
        series = values[:, channel].reshape(len(values), length, -1) / size
        varying = _mean_square(series - series.mean(1, keepdims=True))
        allowed = np.maximum(_NEW_SHARE * varying, _NEGLIGIBLE)
        # By Parseval's theorem the second differences bound that power, which mostly saves an FFT.
        gain = (2 * math.sin(math.pi * first / length / 2)) ** 4
        if (_mean_square(np.diff(series, 2, axis=1)) > gain * allowed).any():
            power = _spectrum(torch.from_numpy(series[:, None]))[:, 0, first:].sum(1)
            beyond |= power.numpy() > allowed
    return torch.from_numpy(beyond).to(forcing.device)


def _mean_square(values: np.ndarray) -> np.ndarray:
    rows = values.reshape(len(values), -1)
    return np.vecdot(rows, rows) / rows.shape[1]


def bandwidth(signal: Tensor, step: float) -> float:
    """Return the angular frequency that bounds nearly all of every channel's pooled power."""
    length = signal.shape[2]
    series = signal.double().movedim(2, -1).transpose(0, 1).flatten(1, -2)
    taper = torch.hann_window(length, dtype=series.dtype)
    tapered = (series - series.mean(-1, keepdim=True)) * taper
    power = torch.fft.rfft(tapered).abs().square().sum(1).cumsum(-1)
    cycles = int((power < _NEARLY_ALL * power[:, -1:]).sum(-1).max())
    return min(_HEADROOM * 2 * math.pi * max(cycles, 2) / (length * step), math.pi / step)


def _spectrum(signal: Tensor) -> Tensor:
    """Return (sample, channel, bin), which sums to the variance. Bin k has k half-cycles.

    The signal is mirrored and not tapered, so that its ends count as much as its middle.
    """
    series = signal.cpu().double().movedim(2, -1)
    series = series - series.mean(-1, keepdim=True)
    mirrored = torch.cat([series, series.flip(-1)], dim=-1)
    power = 2 * torch.fft.rfft(mirrored, norm="forward").abs().square()
    return power.reshape(*signal.shape[:2], -1, power.shape[-1]).mean(2)


def _is_single_tone(signal: Tensor) -> Tensor:
    """Test each channel for x(t - L) + x(t + L) = c x(t) + d, which a sine obeys at every lag L."""
    length = signal.shape[2]
    pure = torch.full(signal.shape[1:2], length >= max(_TONE_LAGS))
    if not pure.any():
        return pure
    series = signal.double().movedim(2, -1).transpose(0, 1).flatten(1, -2)
    power = series.var(-1).mean(1)
    for lag in (length // fraction for fraction in _TONE_LAGS):
        middle, sides = series[..., lag:-lag], series[..., : -2 * lag] + series[..., 2 * lag :]
        middle, sides = (x - x.mean((1, 2), keepdim=True) for x in (middle, sides))
        factor = (middle * sides).sum((1, 2)) / middle.square().sum((1, 2))
        left = (sides - factor[:, None, None] * middle).square().mean((1, 2))
        pure &= left < _PURE * power
        if not pure.any():
            break
    return pure
