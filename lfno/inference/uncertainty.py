"""What a fit has measured of its own errors, in the form that a checkpoint keeps."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from lfno.data import Samples
from lfno.inference.calibration import Calibration, Errors

if TYPE_CHECKING:
    from lfno.inference.surrogate import Surrogate

_CALIBRATED = 2**21  # Values of a split that are predicted for a calibration.


@dataclass
class Uncertainty:
    """Every operator has a calibration. A state-space model has the rest too."""

    calibration: Calibration
    directions: dict[str, np.ndarray] = field(default_factory=dict)
    """The weights' covariance, as independent changes of one deviation each. By a weight's name,
    its part of each change."""
    disturbances: dict[str, np.ndarray] = field(default_factory=dict)
    """The observer's noise model."""

    @classmethod
    def of(cls, surrogate: "Surrogate", held_out: Samples) -> "Uncertainty":
        """Calibrate on samples that the surrogate was not fitted to."""
        return cls(Calibration.of(surrogate.spec, errors_on(surrogate, held_out)))

    def stored(self) -> dict[str, Any]:
        """Return dictionaries of tensors."""
        return _converted(asdict(self), torch.tensor)

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> "Uncertainty":
        """Undo `stored`."""
        parts = _converted(stored, lambda tensor: tensor.cpu().contiguous().numpy())
        return cls(Calibration(**parts.pop("calibration")), **parts)


@torch.no_grad()
def errors_on(surrogate: "Surrogate", samples: Samples) -> list[Errors]:
    """Predict some samples, or an even spread of them, just as they are scored."""
    device, normaliser = next(surrogate.parameters()).device, surrogate.normalisers["response"]
    found, was_training = [], surrogate.training
    surrogate.eval()  # Lightning leaves dropout switched on after a fit, and after a test.
    for block in samples.spread(_CALIBRATED).blocks():
        prediction = normaliser.encode(surrogate.respond(block.to(device)).cpu().double())
        error = prediction - normaliser.encode(block.response.cpu().double())
        error = torch.where(block.counted.cpu(), error, torch.nan)
        found.append(Errors(prediction.numpy(), error.numpy()))
    surrogate.train(was_training)
    return found


def _converted(parts: dict[str, Any], convert: Callable[[Any], Any]) -> dict[str, Any]:
    return {part: {name: convert(x) for name, x in each.items()} for part, each in parts.items()}
