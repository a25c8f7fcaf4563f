"""One output's errors on the test data, beside those of the simplest guesses."""

import math
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from lfno.data import DataSpec, Trajectories


@dataclass(frozen=True)
class Output:
    """Each error is an RMS value over the output's standard deviation in the test data."""

    name: str
    residual: np.ndarray
    """(sample, time, *space), over that deviation, and zero where it does not count."""
    counted: np.ndarray
    error: float
    error_less_offset: float
    error_of_the_mean: float
    """Of always predicting the training data's mean."""
    error_of_holding: float
    """Of holding each sample's first frame; infinite if there is no other frame."""
    excursion: float
    """How far the prediction goes beyond every measured value, as a multiple of their range."""


def outputs_of(
    spec: DataSpec, training: Trajectories, test: Trajectories, prediction: Tensor
) -> list[Output]:
    """Return the outputs that vary in the test data."""
    counted, trained = test.counted.numpy(), training.counted.numpy()
    first_frames = test.bridged().response[:, :, :1]
    outputs = []
    for channel, name in enumerate(spec.names["response"]):
        truth, predicted, first = (
            x[:, channel].double().numpy() for x in (test.response, prediction, first_frames)
        )
        kept = counted[:, channel]
        if not kept.any() or np.ptp(values := truth[kept]) == 0:
            continue
        spread = values.std()
        seen = training.response[:, channel].double().numpy()[trained[:, channel]]
        low, high = seen.min(initial=values.min()), seen.max(initial=values.max())
        beyond = max(low - predicted[kept].min(), predicted[kept].max() - high)
        residual = np.where(kept, truth - predicted, 0) / spread
        holding = _rms((truth - first)[kept]) / spread if truth.shape[1] > 1 else math.inf
        outputs.append(
            Output(
                name,
                residual,
                kept,
                error=_rms(residual[kept]),
                error_less_offset=float(residual[kept].std()),
                error_of_the_mean=_rms(values - (seen if len(seen) else values).mean()) / spread,
                error_of_holding=holding,
                excursion=beyond / (high - low),
            )
        )
    return outputs


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))
