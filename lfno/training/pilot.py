"""A short fit of each form that an operator could take, to keep the one that validates better."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.optim import Optimizer

from datamodules import TrajectoryData
from datamodules.loader import Loader
from lfno.data import Trajectories
from lfno.inference.surrogate import Surrogate
from lfno.training.metrics import sample_losses
from lfno.training.schedules import Cosine

log = logging.getLogger(__name__)

_SHARE = 0.025  # Of the fit's steps and time, for each form.
_MOST_STEPS, _MOST_VALUES = 200, 2**24  # In all of one form's batches.
_VALIDATED = 2**19  # Values that the forms are compared on.


@dataclass
class Pilot:
    """Trains on the CPU as the fit would, for a small share of the fit's `steps` and `seconds`."""

    data: TrajectoryData
    optimizer_for: Callable[[Surrogate], Optimizer]
    loss: Callable[[Surrogate, Trajectories, int, float], Tensor]
    """A surrogate's loss on a batch, at some step and progress of training."""
    steps: float
    seconds: float

    def best(self, forms: list[Surrogate]) -> Surrogate:
        """Train each, and return the one with the lowest validation error."""
        if len(forms) == 1:
            return forms[0]
        errors = []
        for form in forms:
            try:
                errors.append(self._error_after_training(form))
            except (RuntimeError, ValueError, IndexError) as error:
                if not form.spec.stepping:
                    raise
                log.info("pilot: the operator cannot map a single frame: %s", error)
                errors.append(math.inf)
            log.info("pilot: %s: validation error %.3g", _name(form), errors[-1])
        chosen = forms[errors.index(min(errors))]
        log.info("pilot: going on with %s", _name(chosen))
        return chosen

    def _error_after_training(self, surrogate: Surrogate) -> float:
        with torch.enable_grad():
            self._train(surrogate)
        splits = self.data.splits
        validation = splits.validation.spread(_VALIDATED)
        with torch.no_grad():
            prediction = surrogate.eval().respond(validation, splits.spacing)
        error = float(sample_losses(surrogate.train(), prediction, validation).mean())
        return error if math.isfinite(error) else math.inf

    def _train(self, surrogate: Surrogate) -> None:
        train, size = self.data.splits.train, self.data.batch_size
        affordable = _MOST_VALUES / (min(size, len(train)) * train.values_per_sample)
        steps = math.ceil(min(_SHARE * self.steps, _MOST_STEPS, affordable))
        optimizer, schedule, started = self.optimizer_for(surrogate), Cosine(), math.inf
        for step, batch in enumerate(Loader(train, size, torch.initial_seed(), max(steps, 1))):
            elapsed = max(time.monotonic() - started, 0.0)
            progress = max(step / max(steps, 1), elapsed / max(_SHARE * self.seconds, 1e-9))
            if progress >= 1:
                break
            for group in optimizer.param_groups:
                group["lr"] = optimizer.defaults["lr"] * schedule(0, progress)
            self.loss(surrogate, batch, step, progress).backward()
            torch.nn.utils.clip_grad_norm_(surrogate.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            started = min(started, time.monotonic())  # The first step may compile kernels.


def _name(form: Surrogate) -> str:
    if not (stepping := form.spec.stepping):
        return "the whole window at once"
    return "steps from " + (f"{stepping.used} frames" if stepping.used > 1 else "one frame")
