"""A surrogate's predictions on a set of trajectories, sample by sample."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from lfno.data import INPUTS, Samples, Trajectories, Units
from lfno.inference.surrogate import Surrogate
from lfno.training.metrics import relative_errors, sample_losses


@dataclass
class Evaluation:
    """Truth and prediction as (sample, channel, time, *space), with each sample's error."""

    truth: np.ndarray
    """NaN where it was not measured."""
    prediction: np.ndarray
    errors: np.ndarray
    """By the score that the surrogate was fitted to."""
    in_range: np.ndarray
    spacing: tuple[float, ...]
    names: list[str]
    counted: np.ndarray
    """(sample, time), true where the errors count."""
    units: Units = field(default_factory=dict)
    """As in `DataSpec`."""

    @classmethod
    def of(
        cls,
        surrogate: Surrogate,
        samples: Samples,
        spacing: tuple[float, ...],
        prediction: Tensor | None = None,
    ) -> "Evaluation":
        """Predict every sample, unless that has been done. One that blows up is out of range."""
        data, spec = samples.in_memory(), surrogate.spec
        if prediction is None:
            prediction = _predict(surrogate, data, spacing)
        if spec.score == "nrmse":
            errors = sample_losses(surrogate, prediction, data)
        else:
            errors = relative_errors(prediction, data)
        truth = data.response.numpy()
        return cls(
            truth,
            prediction.numpy(),
            errors.numpy(),
            surrogate.in_range(data.tensors(INPUTS) | {"response": prediction}, spacing),
            spacing,
            spec.names["response"],
            np.ones(truth.shape[:3:2], bool) if data.mask is None else data.mask.numpy(),
            spec.units,
        )

    @property
    def times(self) -> np.ndarray:
        """The time axis."""
        return self.spacing[0] * np.arange(self.truth.shape[2])

    @property
    def has_time(self) -> bool:
        """Whether there is more than one time, as a steady map has not."""
        return self.truth.shape[2] > 1

    def scored(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the truth and the prediction at the times that count: (time, channel, *space)."""
        return self.truth.swapaxes(1, 2)[self.counted], self.prediction.swapaxes(1, 2)[self.counted]

    def has_the_truth_of(self, other: "Evaluation") -> bool:
        """Whether both are scored on the same values of the same samples."""
        same_cuts = np.array_equal(self.counted.sum(1), other.counted.sum(1))
        return same_cuts and np.array_equal(self.scored()[0], other.scored()[0], equal_nan=True)

    def typical_and_worst(self) -> dict[str, int]:
        """Return the samples with the median and the largest error."""
        ranked = np.argsort(np.nan_to_num(self.errors, nan=-1.0))
        worst = {"worst": int(ranked[-1])} if len(ranked) > 1 else {}
        return {"median": int(ranked[len(ranked) // 2])} | worst


@torch.no_grad()
def _predict(surrogate: Surrogate, data: Trajectories, spacing: tuple[float, ...]) -> Tensor:
    device = next(surrogate.parameters()).device
    return torch.cat([surrogate.respond(x.to(device), spacing).cpu() for x in data.blocks()])
