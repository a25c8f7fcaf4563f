"""From the sampled poles and residues that a linear start gives, to a model in continuous time."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Float

from lfno.identify.rigs.blocks import Block, Lag, Oscillator
from lfno.identify.rigs.model import Model, Sampling

_QUICKEST = 0.05  # A sampled real pole below this, or a negative one, becomes a lag this quick.
_SLOWEST = 1e-6  # A decay per step that the descent can still move away from.
_NEIGHBOURS = 3.0  # Real poles within this factor share a block, so that they can turn complex.


class Series(NamedTuple):
    """A stretch of data with no gaps."""

    inputs: Float[np.ndarray, "time input"]
    outputs: Float[np.ndarray, "time output"]


class Modes(NamedTuple):
    """x[t + 1] = poles x[t] + drives u[t] and y = readouts x + feedthrough u.

    Of a complex pair, one mode is listed.
    """

    poles: Complex[np.ndarray, " mode"]
    drives: Complex[np.ndarray, "mode input"]
    readouts: Complex[np.ndarray, "output mode"]
    feedthrough: Float[np.ndarray, "output input"]


class Part(NamedTuple):
    """One block with its own columns of B and C."""

    block: Block
    drive: Float[np.ndarray, "state input"]
    readout: Float[np.ndarray, "output state"]
    rate: float


def parts_of(modes: Modes, stride: int) -> list[Part]:
    """Convert modes that were sampled every `stride` samples, taking the input as held."""
    sampled = np.where(modes.poles.imag, modes.poles, np.maximum(modes.poles.real, _QUICKEST))
    logarithms = np.log(sampled + 0j)
    poles = (-np.maximum(np.abs(logarithms.real), _SLOWEST) + 1j * logarithms.imag) / stride
    drives = modes.drives * (poles / np.expm1(poles * stride))[:, None]
    parts, waiting = [], None
    for index in np.argsort(np.abs(poles)):
        pole, drive, readout = poles[index], drives[index], modes.readouts[:, index]
        if pole.imag:
            parts.append(
                _paired((pole, drive, readout), (pole.conj(), drive.conj(), readout.conj()))
            )
        elif waiting and 1.01 < pole.real / waiting[0].real < _NEIGHBOURS:
            parts.append(_paired(waiting, (pole, drive, readout)))
            waiting = None
        else:
            parts += [_single(*waiting)] if waiting else []
            waiting = pole, drive, readout
    return parts + ([_single(*waiting)] if waiting else [])


def model_of(modes: Modes, stride: int, sampling: Sampling, initial: int) -> Model:
    """Return a linear model in the general form. It takes `initial` values, the 1 included."""
    parts = parts_of(modes, stride)
    drive = np.vstack([part.drive / part.rate for part in parts])
    readout = np.hstack([part.readout for part in parts])
    size = len(drive)
    weights = np.block([[np.zeros((size, size)), drive], [readout, modes.feedthrough]])
    return Model(
        blocks=tuple(part.block for part in parts),
        units=(),
        weights=np.pad(weights, ((0, 0), (0, 1))),
        rates=np.concatenate([[part.rate] * part.block.size for part in parts]),
        start=np.zeros((size, initial)),
        sampling=sampling,
        general=True,
    ).paced()


def eigenvectors(first: complex, second: complex) -> np.ndarray:
    """Return, as columns, the eigenvectors of the oscillator that has two poles."""
    frequency = np.sqrt(abs(first * second))
    return np.array([[1, 1], [first / frequency, second / frequency]])


_Mode = tuple[complex, np.ndarray, np.ndarray]


def _single(pole: complex, drive: np.ndarray, readout: np.ndarray) -> Part:
    return _levelled(Lag.of(-pole.real), drive.real[None], readout.real[:, None], abs(pole))


def _paired(first: _Mode, second: _Mode) -> Part:
    vectors = eigenvectors(first[0], second[0])
    drive = vectors @ np.stack([first[1], second[1]])
    readout = np.stack([first[2], second[2]], axis=1) @ np.linalg.inv(vectors)
    rate = np.sqrt(abs(first[0] * second[0]))
    return _levelled(Oscillator.of(first[0], second[0]), drive.real, readout.real, rate)


def _levelled(block: Block, drive: np.ndarray, readout: np.ndarray, rate: float) -> Part:
    """Scale the states so that the outputs read them with weights of about 1."""
    scale = max(float(np.abs(readout).max()), np.finfo(float).eps)
    return Part(block, drive * scale, readout / scale, float(rate))
