"""Weights & Biases: online for a user who is logged in, otherwise offline, and never a prompt."""

import logging
import os
import re
import secrets
import sys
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
MAIN_CURVES = "val/nrmse", "val/rel_l2", "train/loss"
MORE_CURVES = "val/rmse", "val/max_error", "train/samples_per_second"
RESULTS = "test/nrmse", "test/rel_l2", "test/rmse", "test/max_error", "train/seconds"
PICTURES = "prediction", "curve"
_CLASSES = "operator", "model", "data", "optimizer", "lr_scheduler"
_NOTHING_OF_THE_HOST = {
    "host": "",
    "console": "off",
    "save_code": False,
    "disable_git": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
}


class EpochLogger(WandbLogger):
    """Keeps all that an epoch logs in one row, so that any metric plots against any other."""

    earlier: Mapping[str, float] = {}
    """The step and the `AXES` that an earlier fit in this run reached, from which they go on."""

    @cached_property
    def _first_step(self) -> int:
        return int(self.experiment.step)  # A round trip to W&B's process, so only once.

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        step = (step or 0) + int(self.earlier.get("step", 0))
        axes = {x: metrics[x] + self.earlier.get(x, 0) for x in AXES if x in metrics}
        if step >= self._first_step:  # A resumed fit repeats its last few epochs.
            self.experiment.log({**metrics, **axes, "trainer/global_step": step}, step=step)


def wandb_logger(
    folder: Path, labels: dict[str, str], options: dict[str, Any], *, host: bool = False
) -> WandbLogger:
    """Start the run folder's W&B run, or go on with it. Options have their command-line names."""
    return EpochLogger(save_dir=folder, experiment=_start_fit(folder, labels, options, host))


@rank_zero_only
def _start_fit(folder: Path, labels: dict[str, str], options: dict[str, Any], host: bool) -> Any:
    known = folder / "wandb" / "id"
    if not (resumed := known.exists()):
        given = None if callers_run() else os.environ.get("WANDB_RUN_ID")
        write_bytes(known, (given or secrets.token_hex(6)).encode())
    # A sweep owns the keys `task` and `operator`, so the classes get names of their own.
    config = {f"{k}.class" if k in _CLASSES else k: v for k, v in options.items()}
    resume = "allow" if resumed else None
    run = start(folder, list(labels.values()), host=host, id=known.read_text(), resume=resume)
    run.config.update(without_paths(config | labels), allow_val_change=True)
    for name in MAIN_CURVES + MORE_CURVES:
        run.define_metric(name, step_metric="samples")
    return run


def without_paths(value: Any, name: str = "") -> Any:
    """Return options with each path cut to its file's name."""
    if isinstance(value, dict):
        return {key: without_paths(inner, str(key)) for key, inner in value.items()}
    if isinstance(value, list):
        return [without_paths(inner, name) for inner in value]
    if isinstance(value, str) and (name.endswith(("path", "dir")) or Path(value).is_absolute()):
        return Path(value).name
    return value


def callers_run() -> Any:
    """Return the W&B run that the calling program has open, if any."""
    return getattr(sys.modules.get("wandb"), "run", None)


def has_room() -> bool:
    """Whether a run of ours can start. A trial of a W&B sweep has room for the caller's only."""
    return not (callers_run() and callers_run().settings.sweep_id)


def start(folder: Path, labels: list[str], *, host: bool = False, **options: Any) -> Any:
    """Start a W&B run inside a folder, beside any of the caller's. W&B's own variables win.

    Only with `host` does W&B learn of the machine, the command, the repository and the console.
    """
    import wandb

    logging.raiseExceptions = False  # On a full disk, each line of W&B's log prints a traceback.
    defaults = {
        "WANDB_NAME": ("name", folder.name),
        "WANDB_PROJECT": ("project", "lfno"),
        "WANDB_TAGS": ("tags", [label[-64:] for label in labels]),  # W&B's limit.
        "WANDB_RUN_GROUP": ("group", "/".join(labels)[-128:]),
    }
    options |= dict(item for variable, item in defaults.items() if variable not in os.environ)
    settings = {} if host else dict(_NOTHING_OF_THE_HOST)
    if "WANDB_SILENT" not in os.environ:
        settings["silent"] = True
    options |= {"dir": folder, "settings": settings}
    # As Python exits, W&B's own telemetry is shut down twice, and complains of it.
    logging.getLogger("opentelemetry.sdk.metrics._internal").setLevel(logging.ERROR)
    mode = os.environ.get("WANDB_MODE")
    if theirs := callers_run():
        mode = theirs.settings.mode
        options |= {"reinit": "create_new", "mode": mode}
    if mode in ("offline", "disabled"):
        return wandb.init(**options)
    try:
        if theirs or wandb.login(prompt=False, verify=False):
            run = wandb.init(**options)
            log.info("W&B run: %s", run.url)
            return run
    except wandb.Error as error:
        log.warning("W&B is out of reach, so this run logs offline: %s", error)
    options["mode"] = "offline"
    return wandb.init(**options)


@contextmanager
def finishing(trainer: Trainer, callers: Any) -> Iterator[None]:
    """End the trainer's W&B runs afterwards, as failed if anything is raised, but not `callers`."""
    status = 1
    try:
        yield
        status = 0
    finally:
        for run in _runs(trainer):
            if run is not callers:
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
