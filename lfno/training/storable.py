"""Finding out before training that a checkpoint would not load after it."""

import io
from typing import Any

import torch
from lightning.pytorch import Trainer

from lfno.errors import InputError
from lfno.inference import checkpoint
from lfno.inference.surrogate import Surrogate


def check_surrogate(surrogate: Surrogate) -> None:
    """Refuse an operator that cannot be written to a checkpoint and rebuilt from it."""
    kind = surrogate.blueprint.kind
    if not list(surrogate.parameters()):
        raise InputError(f"{kind.__name__} has no parameters to train.")
    for name, value in surrogate.state_dict().items():
        if not isinstance(value, torch.Tensor):
            raise InputError(
                f"{kind.__name__} cannot be stored: `{name}` in its state dict is a "
                f"{type(value).__name__}, and only tensors are kept."
            )
    try:
        checkpoint.restore(_read_back(checkpoint.snapshot(surrogate)), kind)
    except Exception as error:  # The user's own code runs here, and may raise anything.
        cause = " ".join(str(error).split())
        raise InputError(
            f"{kind.__name__} cannot be stored, since it cannot be rebuilt from its options and "
            f"its state dict: {cause}"
        ) from error


def check_trainer(trainer: Trainer) -> None:
    """Refuse an optimiser, a scheduler or a callback whose state is more than plain values."""
    schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    parts: list[Any] = [*trainer.optimizers, *schedulers, *callbacks]
    for part in parts:
        try:
            _read_back({"state": part.state_dict()})
        except Exception as error:
            raise InputError(
                f"{type(part).__name__} cannot be stored: its `state_dict` may hold only tensors "
                "and plain values, since a checkpoint runs no code."
            ) from error


def _read_back(content: dict[str, Any]) -> dict[str, Any]:
    return torch.load(io.BytesIO(checkpoint.serialise(content)), weights_only=True)
