"""Work that rank 0 does alone, while the other ranks of a fit wait for it."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.strategies import ParallelStrategy
from torch import distributed

from lfno.errors import LfnoError

T = TypeVar("T")

# DDP's own group gives up after 30 minutes. If rank 0 dies, its closed socket ends the wait.
_PATIENCE = timedelta(days=30)


def are_forked(trainer: Trainer) -> bool:
    """Whether Lightning forks or spawns the ranks anew for each call, as under `ddp_notebook`."""
    return getattr(trainer.strategy, "_start_method", "popen") != "popen"


def connect(trainer: Trainer) -> None:
    """Start the ranks and join them up ahead of the fit, unless the fit itself starts them."""
    strategy = trainer.strategy
    if are_forked(trainer) or not isinstance(strategy, ParallelStrategy):
        return
    strategy._configure_launcher()
    assert strategy.launcher
    strategy.launcher.launch(strategy.setup_environment, trainer=trainer)


def on_rank_zero(work: Callable[[], T]) -> T:
    """Do some work on rank 0, however long it takes. Every rank gets its result or its refusal."""
    if not (distributed.is_available() and distributed.is_initialized()):
        return work()
    patient = distributed.new_group(backend="gloo", timeout=_PATIENCE)
    result: list[Any] = [None]
    try:
        result = [work() if distributed.get_rank() == 0 else None]
    except LfnoError as refusal:
        result = [refusal]
    distributed.broadcast_object_list(result, 0, patient, torch.device("cpu"))
    distributed.destroy_process_group(patient)
    if isinstance(result[0], LfnoError):
        raise result[0]
    return result[0]
