"""The line or the plane of a sample that a picture shows, and the words that say where it lies."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lfno.data import unit_in
from lfno.reporting.evaluation import Evaluation

_AXES = "t", "x", "y", "z"


@dataclass
class Cut:
    """Some axes of one test sample, over the times that count. The other axes are held fixed."""

    evaluation: Evaluation
    sample: int
    fixed: dict[int, int]
    """The grid point on each axis that is held. Axis 0 is time."""

    @classmethod
    def plane(cls, evaluation: Evaluation, sample: int) -> "Cut":
        """Cut time and x, or else x and y at the last time and halfway along any other axis."""
        steps, *space = cls(evaluation, sample, {}).of(evaluation.truth, 0).shape
        if len(space) == 1:
            return cls(evaluation, sample, {})
        middles = {axis: size // 2 for axis, size in enumerate(space[2:], start=3)}
        return cls(evaluation, sample, {0: steps - 1} | middles)

    @classmethod
    def line(cls, evaluation: Evaluation, sample: int, channel: int) -> "Cut":
        """Cut along time, or along x if there is no time, where the truth varies most."""
        truth = np.nan_to_num(cls(evaluation, sample, {}).of(evaluation.truth, channel))
        along = int(not evaluation.has_time and truth.ndim > 1)
        spread = truth.std(along, keepdims=True)
        point = np.unravel_index(spread.argmax(), spread.shape)
        return cls(evaluation, sample, {k: int(x) for k, x in enumerate(point) if k != along})

    @property
    def axes(self) -> list[int]:
        """The axes that are shown."""
        return [axis for axis in range(len(self.evaluation.spacing)) if axis not in self.fixed]

    def of(self, values: np.ndarray, channel: int) -> np.ndarray:
        """Cut the truth or the prediction."""
        counted = values[self.sample, channel, self.evaluation.counted[self.sample]]
        index: Any = tuple(self.fixed.get(axis, slice(None)) for axis in range(counted.ndim))
        return counted[index]

    def points(self, axis: int) -> np.ndarray:
        """Return the times that count, or the positions along a space axis."""
        evaluation = self.evaluation
        if axis == 0:
            return evaluation.times[evaluation.counted[self.sample]]
        return evaluation.spacing[axis] * np.arange(evaluation.truth.shape[2 + axis])

    @property
    def place(self) -> str:
        """Where the fixed axes are held, as in `t = 2 s, z = 0.5`."""
        held = [axis for axis in self.fixed if axis or self.evaluation.has_time]
        values = (
            f"{axis_name(x)} = {self.measure(x, self.points(x)[self.fixed[x]])}" for x in held
        )
        return ", ".join(values)

    def measure(self, axis: int, value: float) -> str:
        """Write a time or a position with its unit."""
        return f"{value:.4g} {unit_in(self.evaluation.units, 'axes', axis) or ''}".rstrip()


def axis_name(axis: int) -> str:
    """Name time, which is axis 0, or a space axis."""
    return _AXES[axis] if axis < len(_AXES) else f"x{axis}"
