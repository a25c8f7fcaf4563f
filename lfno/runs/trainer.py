"""Lightning's Trainer, with the defaults that would surprise our users put right."""

import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
)
from lightning.pytorch.trainer.connectors.checkpoint_connector import _CheckpointConnector
from lightning.pytorch.utilities import rank_zero_only
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from lfno.errors import InputError


class _OnlyNamedCheckpoints(_CheckpointConnector):
    """Under SLURM, Lightning would load what it saved on SIGUSR1 over the weights being tested."""

    @property
    def _hpc_resume_path(self) -> None:
        return None


def build_trainer(options: dict[str, Any]) -> Trainer:
    """Construct a trainer, and settle which rank this process is."""
    if options["precision"] in ("16-true", "bf16-true"):
        raise InputError("Poles need float32 weights. Use `16-mixed` or `bf16-mixed` precision.")
    options = options | {name: list(options[name]) for name in ("callbacks", "plugins")}
    if _is_alone_among_slurm_tasks(options):
        options["plugins"].append(LightningEnvironment())
    with lightning_refusals():
        trainer = Trainer(**options)
    trainer._checkpoint_connector = _OnlyNamedCheckpoints(trainer)
    # Lightning takes this from variables such as SLURM_PROCID, even for a fit on one device.
    rank_zero_only.rank = trainer.global_rank  # type: ignore[attr-defined]
    return trainer


def _is_alone_among_slurm_tasks(options: dict[str, Any]) -> bool:
    """Whether `srun` started several tasks, each of which makes a fit of its own."""
    one_device = str(options["devices"]) == "1" and options["num_nodes"] == 1
    has_own = any(isinstance(plugin, ClusterEnvironment) for plugin in options["plugins"])
    several = SLURMEnvironment.detect() and int(os.environ["SLURM_NTASKS"]) > 1
    return one_device and several and not has_own


@contextmanager
def lightning_refusals() -> Iterator[None]:
    """Report the options that Lightning itself rejects as the user's."""
    try:
        yield
    except (MisconfigurationException, ValueError, RuntimeError) as error:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        if not frame.f_globals["__name__"].startswith("lightning."):
            raise
        raise InputError(str(error).strip()) from error
