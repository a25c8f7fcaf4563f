"""The band around a prediction that holds a given share of measured outputs."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from lfno.data import INPUTS
from lfno.errors import InputError
from lfno.inference import layout
from lfno.inference.rigs import perturbation

if TYPE_CHECKING:
    from lfno.inference.surrogate import Surrogate

_DIRECTIONS = 16  # That the weights' share of the variance is estimated from.
# As in Akaike's final prediction error, that share counts twice: the fit also took as much out of
# the errors that the noise was measured on.
_FINAL_PREDICTION = 2


def check_level(surrogate: "Surrogate", level: float) -> None:
    """Refuse a level that is no share, and a surrogate that was never calibrated."""
    if not 0 < level < 1:
        raise InputError(f"An interval's level must lie between 0 and 1, as 0.9 does; got {level}.")
    if surrogate.uncertainty is None:
        raise InputError(
            "This model has no error bars, which a fit measures at its end. Fit it again, or after "
            "training with Lightning call `module.calibrate()`."
        )


def band(
    surrogate: "Surrogate", response: np.ndarray, level: float, **inputs: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Return the band's lower and upper edge around what `predict` gave for these inputs."""
    assert surrogate.uncertainty is not None
    spec, normaliser = surrogate.spec, surrogate.normalisers["response"]
    centre = layout.as_tensor("response", response, spec.names["response"])
    timeless = centre.ndim < 2 + len(spec.shape)
    prediction = normaliser.encode(centre.double().unsqueeze(2) if timeless else centre.double())
    spacing = spec.spacing if timeless or inputs.get("spacing") is None else inputs["spacing"]
    further = _from_the_weights(surrogate, inputs) if surrogate.uncertainty.directions else 0.0
    widths = surrogate.uncertainty.calibration.half_widths(
        spec, prediction.numpy(), float(np.ravel(spacing)[0]), level, further
    )
    low, high = (
        normaliser.decode(prediction + torch.from_numpy(x)).to(centre.dtype).view_as(centre)
        for x in (-widths, widths)
    )
    names = spec.names["response"]
    return layout.as_array(low, names), layout.as_array(high, names)


@torch.no_grad()
def _from_the_weights(surrogate: "Surrogate", inputs: dict[str, Any]) -> np.ndarray:
    """Return the variance that the weights' covariance gives a prediction, on the unit scale."""
    given = surrogate.as_tensors(*map(inputs.get, INPUTS))
    given = {role: values.cpu().double() for role, values in given.items()}
    if inputs.get("measured") is not None:
        given["measured"] = surrogate.as_tensor("measured", inputs["measured"]).cpu().double()
    options = {name: inputs[name] for name in ("steps", "spacing", "start") if name in inputs}
    normaliser = surrogate.normalisers["response"]
    variance = perturbation.variance(
        surrogate, lambda model: normaliser.scale(model(**given, **options)).numpy(), _DIRECTIONS
    )
    # Chaos makes a small change grow without limit, but never past the response's own range.
    _, deviation, low, high = normaliser.table.numpy()[..., None]
    return np.fmin(_FINAL_PREDICTION * variance, ((high - low) / deviation) ** 2)
