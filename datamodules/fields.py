"""Forcing that varies in space: sums of signals in time, each times a shape."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from datamodules.forcing import Forcing, Multisine, Range, Signal

Coordinates = Sequence[np.ndarray]
"""For each space axis, the position of every grid point."""


class FieldForcing(Forcing):
    """f(t, x) = Σ signal_k(t) shape_k(x). `draw` gives one channel for each shape."""

    @abstractmethod
    def shapes(self, x: Coordinates, length: float) -> np.ndarray:
        """Return (shape, *space) on a domain of that side."""


@dataclass(frozen=True, kw_only=True)
class RandomField(FieldForcing):
    """The lowest cosine `modes` along each axis, each with its own draw from a family in time."""

    in_time: Forcing = field(default_factory=Multisine)
    modes: int = 8

    def draw(self, rng: np.random.Generator, shape: tuple[int, int], duration: float) -> Signal:
        return self.in_time.draw(rng, shape, duration)

    def shapes(self, x: Coordinates, length: float) -> np.ndarray:
        products = [
            math.prod(
                np.cos(np.pi * k * position / length)
                for k, position in zip(wavenumbers, x, strict=True)
            )
            for wavenumbers in itertools.product(range(self.modes), repeat=len(x))
        ]
        return np.array(products) * (2 / self.modes) ** (len(x) / 2)


@dataclass(frozen=True, kw_only=True)
class SineSource(FieldForcing):
    """The LFNO paper's A e⁻ᵗ (1 - π²) sin πx, plus if `quadratic` (A e⁻ᵗ sin πx)².

    A is evenly spaced over the samples. In two dimensions the shape is sin πx sin πy.
    """

    amplitude: Range = (0.05, 10.0)
    decay: float = 1.0
    quadratic: bool = False

    def draw(self, rng: np.random.Generator, shape: tuple[int, int], duration: float) -> Signal:
        amplitudes = np.linspace(*self.amplitude, shape[0])[:, None, None]
        powers = np.arange(1, shape[1] + 1)[:, None]
        return lambda t: (amplitudes * np.exp(-self.decay * t)) ** powers

    def shapes(self, x: Coordinates, length: float) -> np.ndarray:
        sine = np.prod(np.sin(np.pi * np.array(x)), axis=0)
        return np.array([(1 - np.pi**2) * sine, sine**2][: 1 + self.quadratic])


@dataclass(frozen=True, kw_only=True)
class BeamLoad(FieldForcing):
    """The LFNO paper's -99 A e⁻ˣ sin(frequency t), with A evenly spaced over the samples."""

    amplitude: Range = (0.05, 10.0)
    frequency: float = 10.0

    def draw(self, rng: np.random.Generator, shape: tuple[int, int], duration: float) -> Signal:
        amplitudes = np.linspace(*self.amplitude, shape[0])[:, None, None]
        return lambda t: amplitudes * np.sin(self.frequency * t)

    def shapes(self, x: Coordinates, length: float) -> np.ndarray:
        return -99 * np.exp(-x[0])[None]
