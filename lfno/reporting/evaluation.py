"""A surrogate's predictions on a set of trajectories, sample by sample."""

from dataclasses import dataclass

import numpy as np
import torch

from lfno.data import INPUTS, Trajectories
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

    @classmethod
    def of(
        cls, surrogate: Surrogate, data: Trajectories, spacing: tuple[float, ...]
    ) -> "Evaluation":
        """Predict every sample. One that blows up is out of range, and does not hide the rest."""
        device = next(surrogate.parameters()).device
        with torch.no_grad():
            blocks = [surrogate.respond(block.to(device), spacing).cpu() for block in data.blocks()]
        response = torch.cat(blocks)
        in_range = surrogate.in_range(data.tensors(INPUTS) | {"response": response})
        prediction, errors = response.numpy(), relative_errors(response, data).numpy()
        return cls(
            data.response.numpy(),
            prediction,
            errors,
            in_range,
            spacing,
            surrogate.spec.names["response"],
        )

    @property
    def times(self) -> np.ndarray:
        """The time axis."""
        return self.spacing[0] * np.arange(self.truth.shape[2])

    def typical_and_worst(self) -> dict[str, int]:
        """Return the samples with the median and the largest error."""
        ranked = np.argsort(np.nan_to_num(self.errors, nan=-1.0))
        return {"median": int(ranked[len(ranked) // 2]), "worst": int(ranked[-1])}
