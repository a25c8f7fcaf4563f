"""Holding an export against `predict`, on inputs like those of training."""

import math
import warnings
from dataclasses import dataclass

import numpy as np
import scipy.ndimage
import torch

from lfno.data import INPUTS, DataSpec
from lfno.errors import LfnoError
from lfno.inference.surrogate import Surrogate

_NUDGE = 50  # Roundings by which the inputs are moved, to see how the model amplifies them.
_FEWEST_STEPS = 8  # That a comparison needs to mean anything.


@dataclass(frozen=True)
class Trial:
    """Some inputs, and what the surrogate makes of them."""

    inputs: dict[str, np.ndarray]
    steps: int
    response: np.ndarray
    nudged: np.ndarray
    """The response to inputs that differ by a few roundings."""
    scale: np.ndarray
    """Each output's deviation in training."""

    @classmethod
    def of(
        cls, surrogate: Surrogate, batch: int, steps: int, spacing: tuple[float, ...], dtype: type
    ) -> "Trial":
        """Draw smooth inputs within the training range."""
        spec, random = surrogate.spec, np.random.default_rng(batch)
        inputs: dict[str, np.ndarray] = {
            role: _drawn(spec, role, batch, steps, spacing[0], random).astype(dtype)
            for role in INPUTS
            if spec.channels(role)
        }

        def respond(factor: float) -> np.ndarray:
            tensors = surrogate.as_tensors(*(inputs.get(role) for role in INPUTS))
            moved = {role: factor * values for role, values in tensors.items()}
            with torch.inference_mode(), warnings.catch_warnings(action="ignore"):
                return surrogate(**moved, steps=steps, spacing=spacing).cpu().numpy()

        scale = np.reshape(spec.statistics["response"].deviation, (-1, *[1] * len(spec.shape)))
        nudge = 1 + _NUDGE * float(np.finfo(dtype).eps)
        return cls(inputs, steps, respond(1.0), respond(nudge), scale)

    def difference(self, exported: np.ndarray, tolerance: float) -> float:
        """Return the largest difference, as a share of an output's size, or refuse the export.

        It counts for as long as the model is finite and does not amplify rounding, as chaos does.
        """
        size = np.fmax(self.scale, np.abs(self.response))
        with np.errstate(invalid="ignore"):
            repeatable = np.abs(self.nudged - self.response) <= _NUDGE * tolerance / 10 * size
            by_time = np.moveaxis(repeatable, 2, 0).reshape(self.steps, -1).all(1)
            times = min(int(by_time.cumprod().sum()), exported.shape[2])
            if times < min(_FEWEST_STEPS, self.steps):
                raise LfnoError(
                    "The export cannot be checked, so it was not written: the model blows up at "
                    "once on inputs like those of training."
                )
            differences = np.abs(exported[:, :, :times] - self.response[:, :, :times])
        largest = float((differences / size[:, :, :times]).max())
        if not largest <= tolerance:
            raise LfnoError(
                f"The export differs from `predict` by {largest:.2g} of an output's size, where "
                f"{tolerance:g} is allowed, so it was not written."
            )
        return largest


def _drawn(
    spec: DataSpec, role: str, batch: int, steps: int, step: float, random: np.random.Generator
) -> np.ndarray:
    axes, space = spec.axes(role), iter(spec.shape[1:])
    sizes = {"time": steps, "history": spec.history or 1}
    shape = [sizes.get(axis) or next(space) for axis in axes]
    pairs = zip(axes, shape, strict=True)
    widths = [min(2 / (spec.band * step), n) if axis == "time" else n / 8 for axis, n in pairs]
    noise = random.normal(size=(batch, spec.channels(role), *shape))
    smooth = scipy.ndimage.gaussian_filter(noise, [0, 0, *widths], mode="wrap")
    seen = spec.statistics[role]
    low, high = (np.reshape(x, (-1, *[1] * len(axes))) for x in (seen.low, seen.high))
    shares = np.tanh(smooth / math.sqrt(np.mean(smooth**2)) / 2)
    return (low + high) / 2 + (high - low) / 2 * shares
