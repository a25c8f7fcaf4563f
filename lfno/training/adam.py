"""Gradient descent on the relative error."""

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import torch
from lightning.pytorch.plugins import MixedPrecision
from torch import Tensor
from torch.optim import Optimizer

from lfno.core.grid import check_at_least
from lfno.data import Trajectories
from lfno.errors import InputError
from lfno.inference.blueprint import Blueprint
from lfno.inference.surrogate import Surrogate
from lfno.resolution import coarsest_stride
from lfno.training.metrics import sample_losses
from lfno.training.module import OperatorModule
from lfno.training.schedules import Cosine, Schedule, budget_used, seconds_left
from lfno.training.soap import Soap

_MODES = "default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"


class AdamModule(OperatorModule):
    """Trains any operator with Adam.

    The loss is each sample's relative L2 error, with every channel in units of its own deviation.

    Args:
        operator: The operator to train.
        lr: The peak learning rate.
        betas: Adam's decay rates.
        weight_decay: Applies to everything but poles, which it would drag to zero.
        decoupled_weight_decay: Decay as AdamW does, and not through the gradient.
        precondition: Run Adam on weight matrices in their gradients' eigenvectors, as SOAP does.
        schedule: The learning rate over time. By default `Cosine`.
        stride: Train on every so many time steps; `auto` takes the most that resolve the data.
            Validation and testing use them all.
        compile: Train through `torch.compile`: true, one of its modes, or one of its back ends.
            `reduce-overhead` runs the step as a CUDA graph.
    """

    def __init__(
        self,
        operator: Blueprint | Surrogate,
        *,
        lr: float = 8e-3,
        betas: tuple[float, float] = (0.9, 0.99),
        weight_decay: float = 0.0,
        decoupled_weight_decay: bool = True,
        precondition: bool = False,
        schedule: Schedule | None = None,
        stride: int | Literal["auto"] = 1,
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
        if isinstance(compile, str) and compile not in (*_MODES, *torch.compiler.list_backends(())):
            raise InputError(
                f"`compile` must be true, false, a back end, or one of {', '.join(_MODES)}."
            )
        self.compile_with, self.precondition = compile, precondition
        self.lr, self.schedule, self.stride = lr, schedule or Cosine(), stride
        self.settings: dict[str, Any] = {
            "betas": tuple(betas),
            "weight_decay": weight_decay,
            "decoupled_weight_decay": decoupled_weight_decay,
        }

    def on_fit_start(self) -> None:
        super().on_fit_start()
        if self.device.type == "cpu" and seconds_left(self.trainer) < math.inf:
            # Kernels compile on first use, which must not use up `max_time`.
            with torch.random.fork_rng(devices=[]), torch.enable_grad():
                splits, twin = self.data.splits, copy.deepcopy(self.surrogate)
                twin.respond(splits.train[:2], splits.spacing).sum().backward()

    def configure_optimizers(self) -> Optimizer:
        named = dict(self.surrogate.named_parameters())
        poles = [named.pop(name) for name in list(named) if name.endswith(".pole")]
        groups: list[dict[str, Any]] = [
            {"params": list(named.values())},
            {"params": poles, "weight_decay": 0.0},
        ]
        # Lightning cannot clip for a fused optimiser in mixed precision.
        mixed = isinstance(self.trainer.precision_plugin, MixedPrecision)
        fused = self.device.type in ("cpu", "cuda") and not mixed
        fused = fused and not any(weight.is_complex() for weight in named.values())
        matrices = [
            x
            for name, x in named.items()
            if name.endswith(".weight") and x.ndim in (2, 3) and not x.is_complex()
        ]
        kind = partial(Soap, matrices) if self.precondition else torch.optim.Adam
        return kind(groups, self.lr, fused=fused or None, **self.settings)

    def on_train_start(self) -> None:
        # A restored optimiser would otherwise keep the settings that it was saved with.
        decayed, poles = self.trainer.optimizers[0].param_groups
        decayed.update(self.settings)
        poles.update(self.settings, weight_decay=0.0)
        self._loss: Callable[..., Tensor] = self.loss
        if how := "default" if self.compile_with is True else self.compile_with:
            options: dict[str, Any] = {"mode" if how in _MODES else "backend": how}
            self._loss = torch.compile(self.loss, dynamic=False, **options)
        stride = self.stride
        self._stride = (
            coarsest_stride(self.data.splits.train.in_memory()) if stride == "auto" else stride
        )

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        rate = self.lr * self.schedule(self.current_epoch, budget_used(self.trainer))
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = rate

    def training_step(self, batch: Trajectories) -> Tensor:
        step, *space = self.data.splits.spacing
        coarse = batch.in_time(slice(None, None, self._stride)) if self._stride > 1 else batch
        loss = self._loss(coarse, (step * self._stride, *space))
        self.record_loss(loss, batch)
        return loss

    def loss(self, batch: Trajectories, spacing: tuple[float, ...]) -> Tensor:
        """Return this rank's part of the batch's mean relative error."""
        prediction = self.surrogate.respond(batch, spacing)
        return batch.share * sample_losses(self.surrogate, prediction, batch).mean()
