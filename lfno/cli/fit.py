"""`lfno fit`."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning.pytorch.callbacks import LambdaCallback, ProgressBar
from lightning.pytorch.plugins.io import CheckpointIO
from lightning.pytorch.utilities import rank_zero_only

from lfno.cli import resume
from lfno.cli.experiment import Experiment, build_trainer, lightning_refusals
from lfno.cli.results import finish
from lfno.errors import InputError, Interrupted, LfnoError
from lfno.inference.surrogate import Surrogate
from lfno.reporting.run import Run, data_options, flatten
from lfno.training import tracking
from lfno.training.allocator import keep_freed_memory
from lfno.training.checkpoints import AtomicCheckpointIO, BestAndLast
from lfno.training.curve import LearningCurve
from lfno.training.interruption import Resumable
from lfno.training.progress import FitProgress


def run(chosen: dict[str, str], arguments: list[str]) -> None:
    """Train, then test the best checkpoint."""
    keep_freed_memory()
    fit_run(chosen, arguments)


def fit_run(
    chosen: dict[str, str], arguments: list[str], source: Any = None
) -> tuple[Run, Surrogate]:
    """Return the finished run and its best surrogate. `source` is what `ArrayData` holds."""
    _show_log()
    experiment = Experiment("fit", chosen, *resume.resolve(chosen, arguments), source)
    if experiment.datamodule.test_share == 1:
        raise InputError("`--data.test_share 1` leaves nothing to train on; it is for `lfno test`.")
    start, state = resume.starting_point(experiment)
    model, options = experiment.build_model(start), experiment.trainer_options()
    build_trainer(options | {"logger": False})  # Wrong options must not leave a folder behind.
    config = experiment.as_dict() | {"run_dir": None, "ckpt_path": None}
    with _run_folder(experiment.config.run_dir, experiment.config.ckpt_path, config) as run:
        resumable = Resumable(options["callbacks"])
        trainer = build_trainer(_equipped(options, run, config, resumable))
        with tracking.finishing(trainer), _explained(run, resumable), lightning_refusals():
            trainer.fit(model, experiment.datamodule, ckpt_path=state, weights_only=True)
            if not trainer.strategy.broadcast(run.curve.exists()):
                raise InputError("The fit took no step. Raise `--trainer.max_epochs`.")
            if (
                state
                and not resumable.trained
                and run.metrics.exists()
                and _differs(dict(flatten(run.read_config())), config)
            ):
                raise InputError(
                    f"{run.folder} has used its budget, so new options would do nothing. Raise "
                    "`--trainer.max_epochs` too."
                )
            finish(trainer, model, experiment, run)
    return run, model.surrogate


def _differs(stored: dict[str, Any], config: dict[str, Any]) -> bool:
    """Whether a config gives any of some flat options another value."""
    return not stored.items() <= dict(flatten(config)).items()


def _show_log() -> None:
    logger = logging.getLogger("lfno")
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    logger.setLevel(logging.INFO)


@contextmanager
def _run_folder(folder: Path | None, resumed: Path | None, config: dict[str, Any]) -> Iterator[Run]:
    """Hold a new folder, or that of the last checkpoint. Only rank 0 writes to it."""
    if rank_zero_only.rank != 0:  # type: ignore[attr-defined]
        yield Run(folder or Path(os.devnull))
        return
    if resumed and (run := Run(folder or resumed.parent)).last.resolve() == resumed.resolve():
        if run.has_config() and _differs(data_options(run.read_config()), config):
            raise InputError(
                f"{run.folder} was fitted on other data. Give a new `--run_dir` to train on from "
                "it."
            )
        with run.held():
            yield run
        return
    labels = config["labels"]
    name = "-".join(labels[kind] for kind in ("task", "operator") if kind in labels)
    with Run.create(folder, name, config) as run:
        yield run


@contextmanager
def _explained(run: Run, resumable: Resumable) -> Iterator[None]:
    """Say how to go on after an interruption or a full disk."""
    advice = f"Resume with `lfno fit --ckpt_path {run.last}`."
    try:
        with resumable.signals():
            yield
    except (SystemExit, KeyboardInterrupt):
        if not resumable.signal:
            raise
        raise Interrupted(f"The fit was interrupted. {advice}", resumable.signal) from None
    except OSError as error:
        raise LfnoError(
            f"Cannot write to {run.folder}: {error.strerror or error}. Its checkpoints are whole. "
            f"{advice}"
        ) from error


def _equipped(
    options: dict[str, Any], run: Run, config: dict[str, Any], resumable: Resumable
) -> dict[str, Any]:
    """Add the run folder's callbacks, and W&B, to the user's trainer options."""

    @rank_zero_only
    def reopen(*_: Any) -> None:
        """A resumed run keeps its old config and results until the new ones have proved to work."""
        run.metrics.unlink(missing_ok=True)
        run.write_config(config)

    callbacks = [*options["callbacks"], LambdaCallback(on_train_start=reopen), resumable]
    callbacks.append(LearningCurve(run.curve))
    plugins = options["plugins"]
    if options["enable_checkpointing"] is not False:
        callbacks.append(BestAndLast(run.folder))
    own_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
    if options["enable_progress_bar"] is not False and not own_bar:
        callbacks.append(FitProgress())
    if not any(isinstance(plugin, CheckpointIO) for plugin in plugins):
        plugins = [*plugins, AtomicCheckpointIO(run.best, run.last)]
    logger = options["logger"]
    if logger in (None, True):
        logger = tracking.wandb_logger(run.folder, config["labels"], dict(flatten(config)))
    root = options["default_root_dir"] or run.folder
    return options | {
        "callbacks": callbacks,
        "plugins": plugins,
        "logger": logger,
        "default_root_dir": root,
    }
