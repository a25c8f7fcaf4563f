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
_ROUNDINGS = 10  # By which two ways of computing one number may differ.
_FEWEST_STEPS = 8  # That are compared in any case, after any dead time.


@dataclass(frozen=True)
class Trial:
    """Some inputs, and what the surrogate makes of them."""

    inputs: dict[str, np.ndarray]
    steps: int
    response: np.ndarray
    nudged: np.ndarray
    """The response to inputs that differ by a few roundings."""
    centre: np.ndarray
    deviation: np.ndarray
    """Both of each output in training."""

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

        def respond(nudge: float) -> np.ndarray:
            given = surrogate.as_tensors(*(inputs.get(role) for role in INPUTS))
            for role, values in given.items():
                _, deviation = _scales(spec, role)
                given[role] = values + torch.from_numpy(nudge * deviation).to(values)
            with torch.inference_mode(), warnings.catch_warnings(action="ignore"):
                return surrogate(**given, steps=steps, spacing=spacing).cpu().numpy()

        nudge = _NUDGE * float(np.finfo(dtype).eps)
        return cls(inputs, steps, respond(0.0), respond(nudge), *_scales(spec, "response"))

    def difference(self, exported: np.ndarray, tolerance: float, dead_steps: int = 0) -> float:
        """Return the largest difference, as a share of an output's size, or refuse the export.

        It counts for as long as the model is finite and does not amplify rounding, as chaos does.
        """
        rounding = _ROUNDINGS * np.finfo(self.response.dtype).eps * np.abs(self.centre)
        size = np.fmax(self.deviation + rounding / tolerance, np.abs(self.response - self.centre))
        fewest = dead_steps + _FEWEST_STEPS
        if not np.isfinite(self.response[:, :, :fewest]).all():
            raise LfnoError(
                "The export cannot be checked, so it was not written: the model blows up at once "
                "on inputs like those of training."
            )
        with np.errstate(invalid="ignore"):
            amplified = np.abs(self.nudged - self.response) * _ROUNDINGS / _NUDGE
            repeatable = np.moveaxis(amplified <= tolerance * size, 2, 0).reshape(self.steps, -1)
        times = min(max(repeatable.all(1).cumprod().sum(), fewest), exported.shape[2])
        differences = np.abs(exported[:, :, :times] - self.response[:, :, :times])
        largest = float((differences / size[:, :, :times]).max())
        if not largest <= tolerance:
            raise LfnoError(
                f"The export differs from `predict` by {largest:.2g} of an output's size, where "
                f"{tolerance:g} is allowed, so it was not written."
            )
        return largest


def _scales(spec: DataSpec, role: str) -> tuple[np.ndarray, np.ndarray]:
    """Return a role's centres and deviations, shaped to go with its values."""
    seen, shape = spec.statistics[role], (-1, *[1] * len(spec.axes(role)))
    return np.reshape(seen.centre, shape), np.reshape(seen.deviation, shape)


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
