"""Weights & Biases: online for a user who is logged in, otherwise offline, and never a prompt."""

import logging
import os
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.utilities import rank_zero_only

log = logging.getLogger(__name__)


def wandb_logger(folder: Path, config: dict[str, Any]) -> WandbLogger:
    """Start a W&B run inside the run folder. W&B's own environment variables win."""
    return WandbLogger(save_dir=folder, experiment=_start(folder, config))


@rank_zero_only
def _start(folder: Path, config: dict[str, Any]) -> Any:
    import wandb

    os.environ.setdefault("WANDB_SILENT", "true")
    labels = list(config["labels"].values())
    defaults = {
        "WANDB_NAME": ("name", folder.name),
        "WANDB_PROJECT": ("project", "lfno"),
        "WANDB_TAGS": ("tags", [label[-64:] for label in labels]),  # W&B's limit.
        "WANDB_RUN_GROUP": ("group", "/".join(labels)),
    }
    options: dict[str, Any] = dict(
        item for variable, item in defaults.items() if variable not in os.environ
    )
    options |= {"dir": folder, "config": config}
    if os.environ.get("WANDB_MODE") in ("offline", "disabled"):
        return wandb.init(**options)
    try:
        if wandb.login(prompt=False, verify=False):
            run = wandb.init(**options)
            log.info("W&B run: %s", run.url)
            return run
    except wandb.Error as error:
        log.warning("W&B is out of reach, so this run logs offline: %s", error)
    return wandb.init(**options, mode="offline")
