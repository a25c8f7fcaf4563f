"""`Picard.drive` for inputs that arrive a few samples at a time.

Delays and interpolation are linear, so their weights are read off their responses to impulses.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int

from lfno.core.dispatch import kernel
from lfno.dynamics.delays import Tap, delayed, memory
from lfno.dynamics.interpolation import HISTORY, LOOK_AHEAD, Interpolation, stage_inputs

_NODES = 4  # The most samples that a delay reads.
_OPENING = 2  # A record's first steps have fewer samples behind them, and weights of their own.


class Feed(NamedTuple):
    """The weights that turn samples into stage inputs."""

    sources: Int[np.ndarray, "tap 2"]
    """Each tap's input, and the shortest lag that it reads."""
    delaying: Float[np.ndarray, "tap node"]
    """The weights on that lag and the next few."""
    interpolating: Float[np.ndarray, "opening+1 sample substep 3"]
    """For the opening steps and then for any other, the weights on the samples around a step."""
    look_ahead: int
    """How many of those samples lie past the step's end."""
    substeps: int

    @classmethod
    def of(cls, taps: Sequence[Tap], rule: Interpolation, step: float, substeps: int) -> "Feed":
        """Probe the plain definitions."""
        sources, delaying = np.zeros((len(taps), 2), int), np.zeros((len(taps), _NODES))
        for index, tap in enumerate(taps):
            impulse = torch.zeros(1, 1, 2 + memory([tap], step) + _NODES, dtype=torch.float64)
            impulse[..., 1] = 1
            weights = delayed(impulse, [Tap(0, tap.delay)], step, rule)[0, 0, 1:].numpy()
            lag = np.flatnonzero(weights)[0]
            sources[index], delaying[index] = (tap.input, lag), weights[lag : lag + _NODES]
        look_ahead = LOOK_AHEAD if rule == "sinc" else 0
        behind = HISTORY - 1 if look_ahead else _OPENING
        impulses = torch.eye(2 * HISTORY + 1, dtype=torch.float64)[:, None]
        responses = stage_inputs(impulses, rule, substeps)[:, :-1, :, 0].numpy()
        responses = responses.reshape(len(impulses), -1, substeps, 3)
        responses = np.pad(responses, ((behind, 0), (0, 0), (0, 0), (0, 0)))
        width = behind + 2 + look_ahead
        probed = *range(_OPENING), HISTORY
        # Before its start a signal counts as constant, which is all that `sinc` does about it.
        steps = [HISTORY] * len(probed) if look_ahead else probed
        interpolating = np.stack([responses[k : k + width, k] for k in steps])
        return cls(sources, delaying, interpolating, look_ahead, substeps)

    @property
    def memory(self) -> int:
        """How many of the latest samples the next steps may read."""
        return int(self.sources[:, 1].max(initial=0)) + _NODES + self.interpolating.shape[1]


@kernel()
def fed(feed: Feed, series: np.ndarray, first: int, last: int, time: int) -> np.ndarray:
    """Return the (step, 3, tap) inputs between two rows of a (time, input) series.

    The `first` row is sample number `time` of its record. Past the series, each tap stays constant.
    """
    openings, width, substeps, _ = feed.interpolating.shape
    behind = width - 2 - feed.look_ahead
    drive = np.zeros(((last - first) * substeps + 1, 3, len(feed.sources)))
    values = np.zeros(last - first + width - 1)
    for tap in range(len(feed.sources)):
        channel, lag = feed.sources[tap, 0], feed.sources[tap, 1]
        for k in range(len(values)):
            row, total = min(first - behind + k, len(series) - 1) - lag, 0.0
            for node in range(_NODES):
                total += feed.delaying[tap, node] * series[row - node, channel]
            values[k] = total
        for k in range(last - first):
            weights = feed.interpolating[min(time + k, openings - 1)]
            for substep in range(substeps):
                for stage in range(3):
                    total = 0.0
                    for sample in range(width):
                        total += weights[sample, substep, stage] * values[k + sample]
                    drive[k * substeps + substep, stage, tap] = total
        for stage in range(3):
            drive[-1, stage, tap] = values[behind + last - first]
    return drive
