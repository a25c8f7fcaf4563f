"""Weights & Biases: online for a user who is logged in, otherwise offline, and never a prompt."""

import os
import sys
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.utilities import rank_zero_only


def wandb_logger(folder: Path, config: dict[str, Any], labels: list[str]) -> WandbLogger:
    """Start a W&B run inside the run folder. W&B's own environment variables win."""
    import wandb

    os.environ.setdefault("WANDB_SILENT", "true")
    options: dict[str, Any] = {"save_dir": folder, "config": config}
    defaults = {"name": folder.name, "project": "lfno", "tags": labels, "group": "/".join(labels)}
    variables = {"name": "NAME", "project": "PROJECT", "tags": "TAGS", "group": "RUN_GROUP"}
    options |= {
        key: value for key, value in defaults.items() if f"WANDB_{variables[key]}" not in os.environ
    }
    if rank_zero_only.rank != 0 or os.environ.get("WANDB_MODE") in ("offline", "disabled"):  # type: ignore[attr-defined]
        return WandbLogger(**options)
    try:
        if wandb.login(prompt=False, verify=False):
            logger = WandbLogger(**options)
            print(f"W&B run: {logger.experiment.url}", file=sys.stderr)
            return logger
    except wandb.Error as error:
        print(f"W&B is out of reach, so this run logs offline: {error}", file=sys.stderr)
    return WandbLogger(**options, mode="offline")
