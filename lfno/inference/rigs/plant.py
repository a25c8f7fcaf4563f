"""A `picard` surrogate as the compiled observer takes it."""

from typing import TYPE_CHECKING

import numpy as np
import scipy.linalg
import torch
from jaxtyping import Float
from torch import Tensor

from lfno.dynamics import fixed_point
from lfno.dynamics.feed import Feed
from lfno.dynamics.observer import Disturbances
from lfno.dynamics.picard import Picard
from lfno.errors import InputError

if TYPE_CHECKING:
    from lfno.inference.surrogate import Surrogate

# For a model that was fitted with no noise model, on the unit scale.
_USUAL_VARIANCE = 1e-4  # Of a reading.
_USUAL_DRIFT = 1e-2  # The variance that a step adds to each state, over that of a reading.


class Plant:
    """The members' steps and the noise model, for samples that are `step` apart."""

    @torch.no_grad()
    def __init__(self, surrogate: "Surrogate", step: float) -> None:
        self.operator: Picard = surrogate.operator
        self.step, self.substeps = step, self.operator.substeps(step)
        self.models = [
            fixed_point.stepper(member.state_space(on_cpu=True), step / self.substeps)
            for member in self.operator.members
        ]
        self.size = len(self.operator.dynamics)
        fitted = surrogate.uncertainty and surrogate.uncertainty.disturbances
        self.noise = self._usual_noise()
        if fitted:
            self.noise = self._checked(fitted)
        if not np.isclose(ratio := step / surrogate.spec.spacing[0], 1, rtol=1e-3):
            self.noise = self.noise.resampled(ratio)

    @torch.no_grad()
    def start(
        self, signal: Tensor, initial: Tensor | None = None
    ) -> Float[np.ndarray, "batch member filter"]:
        """Return the state that `predict` starts from, with no noise on the outputs."""
        _, carry = self.operator.advance(signal[..., :1], (self.step,), initial=initial)
        return self.without_noise(carry.state.numpy())

    def feed(self) -> Feed:
        """Return what turns the inputs' samples into the steps' inputs."""
        return Feed.of(self.operator.taps, self.operator.interpolation, self.step, self.substeps)

    def transition(self, member: int) -> Float[np.ndarray, "state state"]:
        """Return what the linear part does to a state between two samples."""
        return scipy.linalg.expm(self.step * self.models[member].dynamics[:, : self.size])

    def without_noise(
        self, values: Float[np.ndarray, "batch member*state"]
    ) -> Float[np.ndarray, "batch member filter"]:
        """Return the filter's states for those of the model."""
        states = values.reshape(len(values), len(self.models), self.size)
        return np.pad(states, ((0, 0), (0, 0), (0, self.noise.colour.size)))

    def covariances(
        self, batch: int, *, known: bool
    ) -> Float[np.ndarray, "batch member filter filter"]:
        """Return the covariances before any reading."""
        each = [self.noise.first_covariance(k, known=known) for k in range(len(self.models))]
        return np.repeat(np.array(each)[None], batch, axis=0)

    @property
    def start_is_known(self) -> bool:
        """Whether every record starts as those of training did. A continuous one may not."""
        return self.operator.starts_from == "learned"

    def _checked(self, fitted: dict[str, np.ndarray]) -> Disturbances:
        """The kernels check no index, so a checkpoint's arrays must have the model's sizes."""
        shapes = {name: x.shape for name, x in self.noise._asdict().items()}
        lags = max((1, *np.shape(fitted.get("colour", 0))[1:]))
        shapes["colour"] = shapes["lingering"] = len(self.noise.colour), lags
        if {name: x.shape for name, x in fitted.items()} != shapes:
            raise InputError("This model's noise model does not fit it: the checkpoint is damaged.")
        return Disturbances(**fitted)

    def _usual_noise(self) -> Disturbances:
        errors = self.operator.errors or [[_USUAL_VARIANCE]] * len(self.operator.readout)
        variances = np.array([lags[:1] for lags in errors], float)
        prior = np.tile(np.eye(self.size), (len(self.models), 1, 1))
        process = _USUAL_DRIFT * variances.mean() * prior
        centre = np.array([x.start[:, -1].cpu().double().numpy() for x in self.operator.members])
        white = 0 * variances, np.diag(variances[:, 0]), variances
        return Disturbances(centre, prior, process, *white)
