"""Work that rank 0 leads, while the other ranks of a fit help or wait."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any, NamedTuple

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.strategies import ParallelStrategy
from torch import distributed

from lfno.errors import LfnoError
from lfno.identify.crew import Crew, serve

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


def on_rank_zero[T](work: Callable[[], T]) -> T:
    """Do some work on rank 0, however long it takes. Every rank gets its result or its refusal."""
    return led_by_rank_zero(lambda _: work())


def led_by_rank_zero[T](work: Callable[[Crew], T]) -> T:
    """Do as `on_rank_zero` does, with the other ranks as a crew that takes jobs."""
    if not (distributed.is_available() and distributed.is_initialized()):
        return work(Crew())
    patient: Any = distributed.new_group(backend="gloo", timeout=_PATIENCE)
    result: list[Any] = [None]
    if distributed.get_rank() == 0:
        crew = Crew([_Line(patient, rank) for rank in range(1, distributed.get_world_size())])
        try:
            result = [work(crew)]
        except LfnoError as refusal:
            result = [refusal]
        crew.dismiss()
    else:
        serve(_Line(patient, 0))
    distributed.broadcast_object_list(result, 0, patient, torch.device("cpu"))
    distributed.destroy_process_group(patient)
    if isinstance(result[0], LfnoError):
        raise result[0]
    return result[0]


class _Line(NamedTuple):
    """Messages to and from one other rank."""

    group: Any
    rank: int

    def send(self, message: Any) -> None:
        distributed.send_object_list([message], self.rank, self.group, torch.device("cpu"))

    def recv(self) -> Any:
        messages = [None]
        distributed.recv_object_list(messages, self.rank, self.group, torch.device("cpu"))
        return messages[0]
