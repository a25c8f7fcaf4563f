"""A surrogate's predictions on a set of trajectories, sample by sample."""

from dataclasses import dataclass

import numpy as np
import torch

from lfno.data import INPUTS, Samples
from lfno.inference.surrogate import Surrogate
from lfno.training.metrics import relative_errors


@dataclass
class Evaluation:
    """Truth and prediction as (sample, channel, time, *space), with each sample's verdict."""

    truth: np.ndarray
    prediction: np.ndarray
    errors: np.ndarray
    in_range: np.ndarray
    spacing: tuple[float, ...]
    names: list[str]
    counted: np.ndarray
    """(sample, time), true where the errors count."""

    @classmethod
    def of(cls, surrogate: Surrogate, samples: Samples, spacing: tuple[float, ...]) -> "Evaluation":
        """Predict every sample. One that blows up is out of range, and does not hide the rest."""
        data = samples.in_memory()
        device = next(surrogate.parameters()).device
        with torch.no_grad():
            blocks = [surrogate.respond(block.to(device), spacing).cpu() for block in data.blocks()]
        response = torch.cat(blocks)
        in_range = surrogate.in_range(data.tensors(INPUTS) | {"response": response})
        prediction, errors = response.numpy(), relative_errors(response, data).numpy()
        truth = data.response.numpy()
        return cls(
            truth,
            prediction,
            errors,
            in_range,
            spacing,
            surrogate.spec.names["response"],
            np.ones(truth.shape[:3:2], bool) if data.mask is None else data.mask.numpy(),
        )

    @property
    def times(self) -> np.ndarray:
        """The time axis."""
        return self.spacing[0] * np.arange(self.truth.shape[2])

    def typical_and_worst(self) -> dict[str, int]:
        """Return the samples with the median and the largest error."""
        ranked = np.argsort(np.nan_to_num(self.errors, nan=-1.0))
        worst = {"worst": int(ranked[-1])} if len(ranked) > 1 else {}
        return {"median": int(ranked[len(ranked) // 2])} | worst
