"""Data synthesised from an equation and a forcing family."""

import math
from typing import Any

import numpy as np
import torch

from datamodules.base import Splits, TrajectoryData
from datamodules.cache import cached
from datamodules.equations.system import System
from datamodules.fields import FieldForcing
from datamodules.files.readers import Arrays
from datamodules.forcing import Forcing
from datamodules.records.segments import starting_frames
from lfno.core.grid import check_at_least, check_spacing
from lfno.data import ROLES, Trajectories
from lfno.errors import InputError

MAX_POINTS = 2**28


class SimulatedData(TrajectoryData):
    """Solves an equation for many forcings, and caches the result.

    Args:
        equation: The system to simulate.
        forcing: The family that drives it. By default the equation's own, if it has one.
        test_forcing: Another family for the test split. Validation keeps the training family.
        samples: Number of trajectories, before splitting.
        steps: Points in time, those of any history included.
        step: Time between them.
        outputs: The variables to predict, or `all`. By default the equation's first.
        history: Start each trajectory from so many frames of the outputs, which are not scored.
            By default it starts from the equation's state, if that differs between samples.
    """

    default_score = "rel_l2"

    def __init__(
        self,
        equation: System,
        forcing: Forcing | None = None,
        test_forcing: Forcing | None = None,
        *,
        samples: int = 380,
        steps: int = 2048,
        step: float = 0.01,
        outputs: str | list[str] | None = None,
        history: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_at_least(1, samples=samples)
        check_at_least(2, steps=steps)
        steps = 1 if equation.steady else steps
        if history is not None and not 0 < history < steps:
            raise InputError(f"A `history` of {history} needs more `steps` than that, got {steps}.")
        self.history = history
        if (points := samples * steps * math.prod(equation.space_shape)) > MAX_POINTS:
            raise InputError(
                f"A simulation is limited to {MAX_POINTS:,} points in all its samples, got "
                f"{points:,}."
            )
        if not equation.space_shape and any(
            isinstance(f, FieldForcing) for f in (forcing, test_forcing)
        ):
            raise InputError(
                f"{type(equation).__name__} has no space axis, so it cannot take a forcing field."
            )
        if test_forcing and not (forcing or equation.default_forcing()):
            raise InputError("`test_forcing` needs a `forcing` to train on.")
        self.equation, self.forcing, self.test_forcing = (
            equation,
            forcing or equation.default_forcing(),
            test_forcing,
        )
        self.samples, self.steps, self.step = samples, steps, check_spacing(step, 1)[0]
        known = equation.variables
        outputs = outputs.split(",") if isinstance(outputs, str) else outputs or [known[0]]
        self.outputs = list(known) if outputs == ["all"] else outputs
        if unknown := set(self.outputs) - set(known):
            raise InputError(
                f"{type(equation).__name__} has no variable {unknown.pop()!r}; it has "
                f"{', '.join(known)}."
            )

    def simulate(self, *, test_family: bool = False) -> Arrays:
        """Return every sample: `forcing` and/or `initial`, `response` and `spacing`.

        A steady map's fields have no time axis.
        """
        forcing = self.test_forcing if test_family and self.test_forcing else self.forcing
        times = self.step * np.arange(self.steps)
        arrays = cached(
            lambda: self.equation.simulate(
                forcing, self.samples, times, np.random.default_rng(self.seed)
            ),
            *(self.equation, forcing, self.samples, self.steps, self.step, self.seed),
        )
        channels = [self.equation.variables.index(name) for name in self.outputs]
        arrays = arrays | {"response": np.ascontiguousarray(arrays["response"][:, channels])}
        if not self.equation.steady:
            return arrays
        return arrays | {role: arrays[role][:, :, 0] for role in ("forcing", "response")}

    def load(self) -> Splits:
        train, validation, test = self.split(self.samples)
        arrays = self.simulate()
        seen = self._trajectories(arrays)
        tested = self._trajectories(self.simulate(test_family=True)) if self.test_forcing else seen
        spacing = tuple(arrays["spacing"].tolist())
        names = {"response": self.outputs} | ({"initial": self.outputs} if self.history else {})
        return Splits(seen[train], seen[validation], tested[test], spacing, names)

    def _trajectories(self, arrays: Arrays) -> Trajectories:
        tensors: dict[str, Any] = {
            role: torch.from_numpy(arrays[role]) for role in ROLES if role in arrays
        }
        data = Trajectories(**tensors)
        if self.equation.steady:
            return data.map(lambda values: values.unsqueeze(2))
        if not self.history:
            return data
        # The first frames become the initial state, and the response begins with their last.
        data.initial = starting_frames(data.response[:, :, : self.history])
        data.mask = (torch.arange(self.steps) >= self.history).expand(self.samples, -1)
        return data.in_time(slice(self.history - 1, None))
