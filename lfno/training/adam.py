"""Gradient descent, by default with Adam on the relative error."""

import copy
import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Literal

import torch
from lightning.pytorch.cli import instantiate_class
from lightning.pytorch.plugins import MixedPrecision
from torch import Tensor
from torch.optim import Optimizer

from lfno.core.grid import check_at_least
from lfno.data import DataSpec, Trajectories
from lfno.errors import InputError
from lfno.inference.blueprint import Blueprint
from lfno.inference.surrogate import Surrogate
from lfno.resolution import coarsest_stride
from lfno.training.compiling import MODES, compiled
from lfno.training.losses import loss_named
from lfno.training.module import OperatorModule
from lfno.training.pilot import Pilot
from lfno.training.schedules import Cosine, Schedule, budget_used, seconds_left, steps_planned
from lfno.training.soap import Soap, blocks_of
from lfno.training.starting import started, with_proportion
from lfno.training.stepping import short_rollouts

_SINGLE_STEPS = 0.8  # For this share of a fit, rollouts are one step long, which learns fastest.
_SCHEDULED = "scheduled_lr"  # In a parameter group that follows `schedule`, its last rate from it.


class AdamModule(OperatorModule):
    """Trains any operator with Adam.

    The `schedule` sets the rate of this module's own Adam, until a scheduler or a callback does.
    Override `configure_optimizers` as in any LightningModule.

    Args:
        operator: The operator to train.
        loss: `l2` is each sample's relative error, with every channel in units of its own
            deviation. Also `h1`, `mse`, or a function of the prediction and the truth.
        lr: The peak learning rate.
        betas: Adam's decay rates.
        weight_decay: Applies to everything but poles, which it would drag to zero.
        decoupled_weight_decay: Decay as AdamW does, and not through the gradient.
        precondition: Run Adam on weight matrices in their gradients' eigenvectors, as SOAP does.
        schedule: The learning rate over time. By default `Cosine`.
        stride: Train on every so many time steps; `auto` takes the most that resolve the data.
            Validation and testing use them all.
        stepping: Where data starts from a state or a history, learn the map from each frame to the
            next. With `auto`, do so if a short fit validates better than one of the whole window.
        rollout: The steps that a stepping operator takes in a row, in the last fifth of training.
        compile: Train through `torch.compile`: true, one of its modes, or one of its back ends.
            `reduce-overhead` runs the step as a CUDA graph.
    """

    search_options = ("stepping",)

    def __init__(
        self,
        operator: Blueprint | Surrogate,
        *,
        loss: str | Callable[..., Tensor] = "l2",
        lr: float = 8e-3,
        betas: tuple[float, float] = (0.9, 0.99),
        weight_decay: float = 0.0,
        decoupled_weight_decay: bool = True,
        precondition: bool = False,
        schedule: Schedule | None = None,
        stride: int | Literal["auto"] = 1,
        stepping: bool | Literal["auto"] = "auto",
        rollout: int = 3,
        compile: bool | str = False,
    ) -> None:
        super().__init__(operator)
        if not (
            0 < lr < math.inf
            and 0 <= weight_decay < math.inf
            and all(0 <= beta < 1 for beta in betas)
        ):
            raise InputError(
                f"Adam needs lr > 0, weight_decay >= 0 and betas in [0, 1); got {lr}, "
                f"{weight_decay} and {betas}."
            )
        if stride != "auto":
            check_at_least(1, stride=stride)
        check_at_least(1, rollout=rollout)
        if isinstance(compile, str) and compile not in (*MODES, *torch.compiler.list_backends(())):
            raise InputError(
                f"`compile` must be true, false, a back end, or one of {', '.join(MODES)}."
            )
        self.compile_with, self.precondition = compile, precondition
        self.criterion = loss_named(loss)
        self.optimisers: dict[str, dict[str, Any]] = {}
        """The config of any `optimizer` in Adam's place, and `lr_scheduler` in `schedule`'s."""
        self.lr, self.schedule, self.stride = lr, schedule or Cosine(), stride
        self.stepping, self.rollout = stepping, rollout
        self.settings: dict[str, Any] = {
            "betas": tuple(betas),
            "weight_decay": weight_decay,
            "decoupled_weight_decay": decoupled_weight_decay,
        }

    def build(self, spec: DataSpec) -> Surrogate:
        def loss(surrogate: Surrogate, batch: Trajectories, step: int, progress: float) -> Tensor:
            return self.loss_of(surrogate, *self._lesson(surrogate, batch, step, progress))

        data, trainer = self.data, self.trainer
        steps = steps_planned(trainer, len(data.train_dataloader()))
        pilot = Pilot(data, self.adam_for, loss, steps, seconds_left(trainer))
        fresh = super().build(with_proportion(spec, data.splits.train))
        return started(fresh, self.stepping, pilot, trainer)

    def on_fit_start(self) -> None:
        super().on_fit_start()
        vars(self).pop("_stride", None)  # An earlier fit may have had other data.
        if self.device.type == "cpu" and seconds_left(self.trainer) < math.inf:
            # Kernels compile on first use, which must not use up `max_time`.
            with torch.random.fork_rng(devices=[]), torch.enable_grad():
                splits, twin = self.data.splits, copy.deepcopy(self.surrogate)
                self.loss_of(twin, splits.train[:2], splits.spacing).backward()

    def configure_optimizers(self) -> Any:
        if "optimizer" in self.optimisers:
            optimizer = self._built("optimizer", [x for x in self.parameters() if x.requires_grad])
        else:
            # Lightning cannot clip for a fused optimiser in mixed precision.
            mixed = isinstance(self.trainer.precision_plugin, MixedPrecision)
            optimizer = self.adam_for(self.surrogate, fused=not mixed)
        if "lr_scheduler" not in self.optimisers:
            return optimizer
        scheduler = self._built("lr_scheduler", optimizer)
        monitor = getattr(scheduler, "monitor", f"val/{self.surrogate.spec.score}")
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": scheduler, "monitor": monitor},
        }

    def _built(self, group: str, subject: Any) -> Any:
        try:
            return instantiate_class(subject, self.optimisers[group])
        except (TypeError, ValueError) as error:
            raise InputError(f"The `{group}` refuses its options: {error}") from error

    def adam_for(self, surrogate: Surrogate, *, fused: bool = True) -> Optimizer:
        """Return this module's Adam, for any surrogate."""
        named = {name: x for name, x in surrogate.named_parameters() if x.requires_grad}
        poles = [named.pop(name) for name in list(named) if name.endswith(".pole")]
        groups: list[dict[str, Any]] = [
            {"params": list(named.values()), _SCHEDULED: self.lr},
            {"params": poles, "weight_decay": 0.0, _SCHEDULED: self.lr},
        ]
        fused = fused and next(surrogate.parameters()).device.type in ("cpu", "cuda")
        fused = fused and not any(weight.is_complex() for weight in named.values())
        kind = partial(Soap, blocks_of(surrogate)) if self.precondition else torch.optim.Adam
        return kind(groups, self.lr, fused=fused or None, **self.settings)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["optimisers"] = self.optimisers

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        # A restored optimiser would otherwise keep the settings that it was saved with.
        for state in checkpoint.get("optimizer_states", ()):
            groups = state["param_groups"]
            if checkpoint["lfno"]["format"] == 1:  # Nothing else could set the rate then.
                groups[:] = [group | {_SCHEDULED: group["lr"]} for group in groups]
            if _SCHEDULED in groups[0]:
                groups[0].update(self.settings)
                groups[1].update(self.settings, weight_decay=0.0)

    def on_train_start(self) -> None:
        self._loss: Callable[..., Tensor] = self.loss
        if how := "default" if self.compile_with is True else self.compile_with:
            self._loss = compiled(self.loss, self, how)

    @cached_property
    def _stride(self) -> int:
        if self.stride == "auto":
            return coarsest_stride(self.data.splits.train.in_memory())
        return self.stride

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        if self.trainer.lr_scheduler_configs:
            return
        rate = self.lr * self.schedule(self.current_epoch, budget_used(self.trainer))
        for group in self.trainer.optimizers[0].param_groups:
            is_still_ours = group["lr"] == group.get(_SCHEDULED)
            if is_still_ours:
                group["lr"] = group[_SCHEDULED] = rate

    def training_step(self, batch: Trajectories) -> Tensor:
        progress = budget_used(self.trainer)
        loss = self._loss(*self._lesson(self.surrogate, batch, self.global_step, progress))
        self.record_loss(loss, batch)
        return loss

    def _lesson(
        self, surrogate: Surrogate, batch: Trajectories, step: int, progress: float
    ) -> tuple[Trajectories, tuple[float, ...]]:
        """Return what one step of training makes of a batch, and its spacing."""
        spacing = self.data.splits.spacing
        if surrogate.spec.stepping:
            steps = self.rollout if progress >= _SINGLE_STEPS else 1
            return short_rollouts(surrogate, batch, steps, seed=step), spacing
        coarse = batch.in_time(slice(None, None, self._stride)) if self._stride > 1 else batch
        return coarse, (spacing[0] * self._stride, *spacing[1:])

    def loss(self, batch: Trajectories, spacing: tuple[float, ...]) -> Tensor:
        """Return this rank's part of the batch's mean loss."""
        return batch.share * self.loss_of(self.surrogate, batch, spacing)

    def loss_of(
        self, surrogate: Surrogate, batch: Trajectories, spacing: tuple[float, ...]
    ) -> Tensor:
        """Return any surrogate's mean loss on a batch."""
        return self.criterion(surrogate, surrogate.respond(batch, spacing), batch, spacing).mean()
