"""`lfno fit`."""

import logging
import os
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import LambdaCallback, ProgressBar
from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.plugins.io import CheckpointIO
from lightning.pytorch.utilities import rank_zero_only

from lfno.cli import presets
from lfno.cli.experiment import Experiment, build_trainer, lightning_refusals
from lfno.cli.test import check_outputs, print_scores, score
from lfno.errors import InputError
from lfno.inference import checkpoint
from lfno.inference.blueprint import Blueprint
from lfno.inference.surrogate import Surrogate
from lfno.reporting import plots
from lfno.reporting.run import Run, data_options
from lfno.training import OperatorModule
from lfno.training.allocator import keep_freed_memory
from lfno.training.checkpoints import AtomicCheckpointIO, BestAndLast
from lfno.training.curve import LearningCurve
from lfno.training.progress import FitProgress
from lfno.training.tracking import wandb_logger


def run(chosen: dict[str, str], arguments: list[str]) -> None:
    """Train, then test the best checkpoint."""
    keep_freed_memory()
    fit_run(chosen, arguments)


def fit_run(
    chosen: dict[str, str], arguments: list[str], source: Any = None
) -> tuple[Run, Surrogate]:
    """Return the finished run and its best surrogate. `source` is what `ArrayData` holds."""
    _show_log()
    given, _ = presets.take_option(arguments, "ckpt_path")
    beside = Run(Path(given).parent) if given else None
    experiment = Experiment(
        "fit", chosen, arguments, beside if beside and beside.config.is_file() else None, source
    )
    if experiment.datamodule.test_share == 1:
        raise InputError("`--data.test_share 1` leaves nothing to train on; it is for `lfno test`.")
    resumed = experiment.config.ckpt_path
    model = experiment.build_model(_starting_point(experiment))
    only_weights = resumed and "optimizer_states" not in checkpoint.read(resumed)
    options = experiment.trainer_options()
    build_trainer(options | {"logger": False})  # Wrong options must not leave a folder behind.
    config = experiment.as_dict() | {"run_dir": None, "ckpt_path": None}
    run = _run_folder(experiment.config.run_dir, resumed, config)
    trainer = build_trainer(_equipped(options, run, config))
    status = 1
    try:
        with lightning_refusals():
            trainer.fit(
                model,
                experiment.datamodule,
                ckpt_path=None if only_weights else resumed,
                weights_only=True,
            )
            if not trainer.strategy.broadcast(run.curve.exists()):
                raise InputError("The fit took no step. Raise `--trainer.max_epochs`.")
            _finish(trainer, model, experiment, run)
        status = 0
    finally:
        for logger in trainer.loggers:
            if isinstance(logger, WandbLogger):
                logger.experiment.finish(exit_code=status)
    return run, model.surrogate


def _show_log() -> None:
    logger = logging.getLogger("lfno")
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    logger.setLevel(logging.INFO)


def _starting_point(experiment: Experiment) -> Blueprint | Surrogate:
    """Return what to train, having checked that it suits the data."""
    blueprint, spec = experiment.blueprint(), experiment.datamodule.spec
    if (response := spec.statistics["response"]).low == response.high:
        raise InputError("The training response never changes, so there is nothing to learn.")
    if (path := experiment.config.ckpt_path) is None:
        with torch.random.fork_rng(devices=[]):
            blueprint.build(spec)
        return blueprint
    if path.is_dir():
        raise InputError(f"`--ckpt_path` needs a file, such as {Run(path).last}.")
    surrogate = checkpoint.restore(checkpoint.read(path), blueprint.kind)
    check_outputs(surrogate, experiment.datamodule)
    for name, value in blueprint.options.items():
        if value is not None and value != (stored := surrogate.blueprint.options.get(name)):
            raise InputError(
                f"{path} was built with `{name}` {stored}, which cannot become {value}."
            )
    return surrogate


def _run_folder(folder: Path | None, resumed: Path | None, config: dict[str, Any]) -> Run:
    """Claim a new folder, or go on in that of the last checkpoint. Only rank 0 writes to it."""
    if rank_zero_only.rank != 0:  # type: ignore[attr-defined]
        return Run(folder or Path(os.devnull))
    if resumed and (run := Run(folder or resumed.parent)).last.resolve() == resumed.resolve():
        if run.config.exists() and data_options(run.read_config()) != data_options(config):
            raise InputError(
                f"{run.folder} was fitted on other data. Give a new `--run_dir` to train on from "
                "it."
            )
        return run
    labels = config["labels"]
    return Run.create(
        folder, "-".join(labels[kind] for kind in ("task", "operator") if kind in labels), config
    )


def _equipped(options: dict[str, Any], run: Run, config: dict[str, Any]) -> dict[str, Any]:
    """Add the run folder's callbacks, and W&B, to the user's trainer options."""
    # A resumed run keeps its old config until the new one has proved to work.
    record = LambdaCallback(on_train_start=rank_zero_only(lambda *_: run.write_config(config)))
    callbacks = [*options["callbacks"], record, LearningCurve(run.curve)]
    plugins = options["plugins"]
    if options["enable_checkpointing"] is not False:
        callbacks.append(BestAndLast(run.folder))
    if options["enable_progress_bar"] is not False and not any(
        isinstance(c, ProgressBar) for c in callbacks
    ):
        callbacks.append(FitProgress())
    if not any(isinstance(plugin, CheckpointIO) for plugin in plugins):
        plugins = [*plugins, AtomicCheckpointIO()]
    logger = options["logger"]
    if logger in (None, True):
        logger = wandb_logger(run.folder, config)
    root = options["default_root_dir"] or run.folder
    return options | {
        "callbacks": callbacks,
        "plugins": plugins,
        "logger": logger,
        "default_root_dir": root,
    }


def _finish(trainer: Trainer, model: OperatorModule, experiment: Experiment, run: Run) -> None:
    """Test the best weights, and write and print the results."""
    best = (
        checkpoint.read(run.best)["state_dict"]
        if trainer.is_global_zero and run.best.exists()
        else None
    )
    if best := trainer.strategy.broadcast(best):
        model.load_state_dict(best)
    scores, evaluation = score(trainer, model, experiment.datamodule)
    if not trainer.is_global_zero:
        return
    curve = run.read_curve()
    pictures = {
        "prediction": plots.save(plots.plot_predictions(evaluation), run.folder / "prediction.png"),
        "curve": plots.save(plots.plot_curve(curve), run.folder / "curve.png"),
    }
    for logger in trainer.loggers:
        if isinstance(logger, WandbLogger):
            for name, path in pictures.items():
                logger.log_image(name, [str(path)])
    validated = [float(error) for error in curve["val/rel_l2"] if error >= 0]
    run.write_metrics(
        scores
        | {
            "val/rel_l2": min(validated, default=None),
            "train/seconds": float(curve["seconds"].max(initial=0)),
        }
        | {"train/steps": trainer.global_step}
    )
    print_scores(scores, evaluation)
    print(f"{'run folder':20}{run.folder}\n{'plot':20}{pictures['prediction']}")
