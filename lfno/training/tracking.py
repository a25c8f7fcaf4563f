"""Weights & Biases: online for a user who is logged in, otherwise offline, and never a prompt."""

import logging
import os
import re
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.utilities import rank_zero_only

from lfno.files import write_bytes

log = logging.getLogger(__name__)

AXES = "epoch", "samples", "seconds"
"""What every curve can be drawn against. The last two do not depend on the number of devices."""
CURVES = "val/rel_l2", "train/loss", "val/rmse", "val/max_error", "train/samples_per_second"
RESULTS = "test/rel_l2", "test/rmse", "test/max_error", "train/seconds"
PICTURES = "prediction", "curve"


class EpochLogger(WandbLogger):
    """Keeps all that an epoch logs in one row, so that any metric plots against any other."""

    @cached_property
    def _first_step(self) -> int:
        return int(self.experiment.step)  # A round trip to W&B's process, so only once.

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if (step or 0) >= self._first_step:  # A resumed fit repeats its last few epochs.
            self.experiment.log({**metrics, "trainer/global_step": step}, step=step)


def wandb_logger(folder: Path, labels: dict[str, str], options: dict[str, Any]) -> WandbLogger:
    """Start the run folder's W&B run, or go on with it. Options have their command-line names."""
    return EpochLogger(save_dir=folder, experiment=_start_fit(folder, labels, options))


@rank_zero_only
def _start_fit(folder: Path, labels: dict[str, str], options: dict[str, Any]) -> Any:
    known = folder / "wandb" / "id"
    if not (resumed := known.exists()):
        write_bytes(known, (os.environ.get("WANDB_RUN_ID") or secrets.token_hex(6)).encode())
    identifier = known.read_text()
    # A sweep owns the keys `task` and `operator`, so the classes get names of their own.
    config = {
        f"{k}.class" if k in ("operator", "model", "data") else k: v for k, v in options.items()
    }
    run = start(folder, list(labels.values()), id=identifier, resume="allow" if resumed else None)
    run.config.update(config | labels, allow_val_change=True)
    for name in CURVES:
        run.define_metric(name, step_metric="samples")
    return run


def start(folder: Path, labels: list[str], **options: Any) -> Any:
    """Start a W&B run inside a folder. W&B's own environment variables win."""
    import wandb

    os.environ.setdefault("WANDB_SILENT", "true")
    logging.raiseExceptions = False  # On a full disk, each line of W&B's log prints a traceback.
    defaults = {
        "WANDB_NAME": ("name", folder.name),
        "WANDB_PROJECT": ("project", "lfno"),
        "WANDB_TAGS": ("tags", [label[-64:] for label in labels]),  # W&B's limit.
        "WANDB_RUN_GROUP": ("group", "/".join(labels)[-128:]),
    }
    options |= dict(item for variable, item in defaults.items() if variable not in os.environ)
    options["dir"] = folder
    offline: dict[str, Any] = options | {"resume": None}
    if os.environ.get("WANDB_MODE") in ("offline", "disabled"):
        return wandb.init(**offline)
    try:
        if wandb.login(prompt=False, verify=False):
            run = wandb.init(**options)
            log.info("W&B run: %s", run.url)
            return run
    except wandb.Error as error:
        log.warning("W&B is out of reach, so this run logs offline: %s", error)
    return wandb.init(**offline, mode="offline")


@contextmanager
def finishing(trainer: Trainer) -> Iterator[None]:
    """End the trainer's W&B runs afterwards, as failed if anything is raised."""
    status = 1
    try:
        yield
        status = 0
    finally:
        for run in _runs(trainer):
            run.finish(exit_code=status)


def log_results(
    trainer: Trainer, metrics: dict[str, Any], pictures: dict[str, Path], checkpoint: Path | None
) -> None:
    """Log a fit's results and pictures, and a checkpoint as an artifact if one is given."""
    import wandb

    for run in _runs(trainer):
        run.log({name: wandb.Image(str(path)) for name, path in pictures.items()})
        run.summary.update(metrics)
        if checkpoint:
            run.log_artifact(
                checkpoint, "model-" + re.sub(r"[^\w.-]", "_", run.id), "model", ["best"]
            )


def _runs(trainer: Trainer) -> list[Any]:
    loggers = trainer.loggers if trainer.is_global_zero else []
    return [logger.experiment for logger in loggers if isinstance(logger, WandbLogger)]
