"""Families of forcing signals. Frequencies are angular, and times are in the system's units."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lfno.core.grid import check_at_least

Signal = Callable[[np.ndarray], np.ndarray]
"""Maps times, shaped (time,), to values, shaped (sample, channel, time)."""
Range = tuple[float, float]


class Forcing(ABC):
    """A family of smooth functions of time, one for each sample and channel."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, shape: tuple[int, int], duration: float) -> Signal:
        """Choose the members for (sample, channel), on the times 0 to `duration`."""


class Silence(Forcing):
    """No forcing at all."""

    def draw(self, rng: np.random.Generator, shape: tuple[int, int], duration: float) -> Signal:
        return lambda t: np.zeros((*shape, len(t)))


@dataclass(frozen=True, kw_only=True)
class DecayingSine(Forcing):
    """The LFNO paper's A exp(-decay t) sin(frequency t), with A evenly spaced over the samples."""

    amplitude: Range = (0.05, 10.0)
    frequency: float = 5.0
    decay: float = 0.05

    def draw(self, rng: np.random.Generator, shape: tuple[int, int], duration: float) -> Signal:
        amplitudes = np.linspace(*self.amplitude, shape[0])[:, None, None] * np.ones((shape[1], 1))
        return lambda t: amplitudes * (np.exp(-self.decay * t) * np.sin(self.frequency * t))


@dataclass(frozen=True, kw_only=True)
class Multisine(Forcing):
    """Tones of random size, frequency and phase. `amplitude` is the expected RMS."""

    amplitude: float = 0.7
    frequency: Range = (0.3, 6.0)
    tones: int = 4

    def __post_init__(self) -> None:
        check_at_least(1, tones=self.tones)

    def draw(self, rng: np.random.Generator, shape: tuple[int, int], duration: float) -> Signal:
        size = (*shape, self.tones, 1)
        gains = self.amplitude * np.sqrt(2 / self.tones) * rng.normal(size=size)
        frequencies, phases = rng.uniform(*self.frequency, size), rng.uniform(0, 2 * np.pi, size)
        return lambda t: (gains * np.sin(frequencies * t + phases)).sum(2)


@dataclass(frozen=True, kw_only=True)
class Chirp(Forcing):
    """A linear sweep between two random frequencies, with a random peak up to `amplitude`."""

    amplitude: float = 1.0
    frequency: Range = (0.3, 6.0)

    def draw(self, rng: np.random.Generator, shape: tuple[int, int], duration: float) -> Signal:
        peaks = self.amplitude * rng.uniform(0.1, 1, (*shape, 1)) * rng.choice([-1, 1], (*shape, 1))
        start, end = rng.uniform(*self.frequency, (2, *shape, 1))
        return lambda t: peaks * np.sin((start + (end - start) * t / (2 * duration)) * t)


@dataclass(frozen=True, kw_only=True)
class Steps(Forcing):
    """Random levels within ±`amplitude`, switching at `count` random times.

    An edge takes about `rise`, since samples cannot say when a sharper one happened.
    """

    amplitude: float = 1.0
    count: int = 4
    rise: float = 0.1

    def draw(self, rng: np.random.Generator, shape: tuple[int, int], duration: float) -> Signal:
        size = (*shape, self.count, 1)
        times = np.sort(rng.uniform(0, 0.9 * duration, size), axis=2)
        jumps = np.diff(self.amplitude * rng.uniform(-1, 1, size), axis=2, prepend=0)
        return lambda t: (jumps * _edge(t - times, self.rise)).sum(2)


@dataclass(frozen=True, kw_only=True)
class Pulses(Forcing):
    """`count` pulses of random time, `width` and height within ±`amplitude`, with soft edges."""

    amplitude: float = 2.0
    count: int = 4
    width: Range = (0.2, 1.0)
    rise: float = 0.1

    def draw(self, rng: np.random.Generator, shape: tuple[int, int], duration: float) -> Signal:
        size = (*shape, self.count, 1)
        starts, heights = (
            rng.uniform(0, 0.9 * duration, size),
            self.amplitude * rng.uniform(-1, 1, size),
        )
        ends = starts + rng.uniform(*self.width, size)
        return lambda t: (
            heights * (_edge(t - starts, self.rise) - _edge(t - ends, self.rise))
        ).sum(2)


@dataclass(frozen=True, kw_only=True)
class Noise(Forcing):
    """Gaussian noise with a flat spectrum within `frequency`, and RMS `amplitude`."""

    amplitude: float = 0.7
    frequency: Range = (0.0, 6.0)

    def draw(self, rng: np.random.Generator, shape: tuple[int, int], duration: float) -> Signal:
        low, high = self.frequency
        lines = int((high - low) * duration / np.pi) + 2  # Close enough never to repeat.
        frequencies = np.linspace(low, high, lines)[:, None]
        gains = self.amplitude / np.sqrt(lines) * rng.normal(size=(shape[0] * shape[1], 2 * lines))

        def signal(t: np.ndarray) -> np.ndarray:
            waves = np.concatenate([np.cos(frequencies * t), np.sin(frequencies * t)])
            return (gains @ waves).reshape(*shape, -1)

        return signal


def _edge(t: np.ndarray, rise: float) -> np.ndarray:
    return (1 + np.tanh(2 * t / rise)) / 2
