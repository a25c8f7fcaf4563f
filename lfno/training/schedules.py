"""Learning-rate schedules, as functions of how far a fit has come.

They hold no state, so a resumed fit follows whatever rate and budget it is given.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Timer


class Schedule(ABC):
    """The learning rate, as a multiple of its peak."""

    @abstractmethod
    def __call__(self, epoch: int, progress: float) -> float:
        """`progress` runs from 0 to 1 over the fit's budget."""


@dataclass(frozen=True)
class Cosine(Schedule):
    """A linear warm-up over a share of the budget, then half a cosine down to zero."""

    warmup: float = 0.03

    def __call__(self, epoch: int, progress: float) -> float:
        ramp = min(1.0, 0.01 + progress / self.warmup) if self.warmup else 1.0
        return ramp * (1 + math.cos(math.pi * progress)) / 2


@dataclass(frozen=True)
class StepLR(Schedule):
    """Multiply by `gamma` every `step_size` epochs, as `torch.optim.lr_scheduler.StepLR` does."""

    step_size: int = 100
    gamma: float = 0.85

    def __call__(self, epoch: int, progress: float) -> float:
        return self.gamma ** (epoch // self.step_size)


def budget_used(trainer: Trainer) -> float:
    """Return the share used of whichever ends first: `max_epochs`, `max_steps` or `max_time`."""
    shares = [0.0]
    if trainer.max_steps > 0:
        shares.append(trainer.global_step / trainer.max_steps)
    if trainer.max_epochs and trainer.max_epochs > 0:
        per_epoch = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
        # Not from `global_step`: a resumed fit may have another number of steps in an epoch.
        done = trainer.fit_loop.epoch_loop.batch_progress.current.completed
        steps = trainer.current_epoch * per_epoch + done // trainer.accumulate_grad_batches
        shares.append(steps / (trainer.max_epochs * per_epoch))
    for timer in _timers(trainer):
        elapsed, remaining = timer.time_elapsed(), timer.time_remaining() or 0.0
        shares.append(trainer.strategy.broadcast(elapsed / max(elapsed + remaining, 1e-9)))
    return min(max(shares), 1.0)


def steps_planned(trainer: Trainer, batches_per_epoch: int) -> float:
    """Return how many batches `max_epochs` and `max_steps` allow, before a fit has begun."""
    limits = [(trainer.max_epochs or 0) * batches_per_epoch, trainer.max_steps]
    return min((limit for limit in limits if limit > 0), default=math.inf)


def seconds_left(trainer: Trainer) -> float:
    """Return what remains of `max_time`."""
    return min((timer.time_remaining() or 0.0 for timer in _timers(trainer)), default=math.inf)


def charge(trainer: Trainer, seconds: float) -> None:
    """Count time spent before the first step against `max_time`."""
    for timer in _timers(trainer):
        timer.load_state_dict({"time_elapsed": {"train": timer.time_elapsed() + seconds}})


def _timers(trainer: Trainer) -> list[Timer]:
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    return [c for c in callbacks if isinstance(c, Timer) and c.time_remaining() is not None]
