"""The stages of one operator's fit: prepare, identify, train and test."""

import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.plugins.io import CheckpointIO

from lfno.errors import InputError, Interrupted, LfnoError
from lfno.inference import checkpoint
from lfno.reporting.run import Run, data_options, flatten
from lfno.runs import resume
from lfno.runs.experiment import Experiment
from lfno.runs.results import Report, conclude, validate_the_average
from lfno.runs.trainer import build_trainer, lightning_refusals
from lfno.training import OperatorModule, ranks, tracking
from lfno.training.checkpoints import AtomicCheckpointIO, BestAndLast
from lfno.training.curve import LearningCurve
from lfno.training.interruption import Resumable
from lfno.training.progress import FitProgress

_JOURNAL = "search"  # The folder that holds a search's progress until there is a checkpoint.


class SeveralDevicesError(InputError):
    """A fit that must stay in one process was given several devices."""


class Fit:
    """An experiment with its run folder, and its trainer, which gets any further `callbacks`."""

    model: OperatorModule

    def __init__(
        self,
        experiment: Experiment,
        *,
        one_device: bool = False,
        callbacks: Sequence[Callback] = (),
    ) -> None:
        if experiment.datamodule.test_share == 1:
            raise InputError(
                "`--data.test_share 1` leaves nothing to train on; it is for `lfno test`."
            )
        self.experiment, self.callers_wandb = experiment, tracking.callers_run()
        self.config: dict[str, Any] = experiment.as_dict() | {"run_dir": None, "ckpt_path": None}
        self.run, self.resumes_in_place = _place(experiment)
        options = experiment.trainer_options()
        self.resumable, self.curve = Resumable(options["callbacks"]), LearningCurve(self.run.curve)
        self.logs_to_wandb = options["logger"] in (None, True) and not options["fast_dev_run"]
        self.trainer = build_trainer(self._equipped(options, callbacks))
        if one_device and self.trainer.world_size > 1:
            raise SeveralDevicesError("This fit must run on one device.")

    def _equipped(self, options: dict[str, Any], further: Sequence[Callback]) -> dict[str, Any]:
        """Add the run folder's callbacks to the user's trainer options."""
        run, plugins = self.run, options["plugins"]
        callbacks = [*options["callbacks"], Reopen(run, self.config), self.resumable, self.curve]
        callbacks += further
        if options["enable_checkpointing"] is not False:
            callbacks.append(BestAndLast(run.folder))
        own_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
        if options["enable_progress_bar"] is not False and not own_bar:
            callbacks.append(FitProgress())
        if not any(isinstance(plugin, CheckpointIO) for plugin in plugins):
            plugins = [*plugins, AtomicCheckpointIO(run.best, run.last)]
        return options | {
            "callbacks": callbacks,
            "plugins": plugins,
            "logger": False if options["logger"] in (None, True) else options["logger"],
            "default_root_dir": options["default_root_dir"] or run.folder,
        }

    def folder_held(self) -> AbstractContextManager[None]:
        """Hold a new folder, or that of the last checkpoint."""
        return self.holding(self.run, self.config, self.resumes_in_place)

    @contextmanager
    def holding(self, run: Run, config: dict[str, Any], resumes: bool) -> Iterator[None]:
        """Hold a run's folder, which is new unless it `resumes`. Only rank 0 writes to it."""
        if not self.trainer.is_global_zero:
            yield
        elif not resumes:
            with run.created(config):
                yield
        elif run.has_config() and self._differs_from(data_options(run.read_config())):
            raise InputError(
                f"{run.folder} was fitted on other data. Give a new `--run_dir` to train on from "
                "it."
            )
        else:
            with run.held():
                yield

    @contextmanager
    def tracked(self, run: Run, config: dict[str, Any]) -> Iterator[None]:
        """Log to a run's W&B run, unless the options name another logger."""
        if self.logs_to_wandb and tracking.has_room():
            self.trainer.logger = tracking.wandb_logger(
                run.folder, config["labels"], dict(flatten(config)), host=config["log_host"]
            )
        with tracking.finishing(self.trainer, self.callers_wandb):
            yield

    @contextmanager
    def explained(self, run: Run) -> Iterator[None]:
        """Say how to go on after an interruption or a full disk."""
        advice = f"Resume with `lfno fit --ckpt_path {run.last}`."
        try:
            with self.resumable.signals(), lightning_refusals():
                yield
        except (SystemExit, KeyboardInterrupt):
            if not (signal := self.resumable.signal):
                raise
            raise Interrupted(f"The fit was interrupted. {advice}", signal) from None
        except OSError as error:
            raise LfnoError(
                f"Cannot write to {run.folder}: {error.strerror or error}. Its checkpoints "
                f"are whole. {advice}"
            ) from error

    def prepare(self) -> None:
        """Build the model, having checked that it suits the data and any checkpoint."""
        start, self._state = resume.starting_point(self.experiment)
        self.model = self.experiment.build_model(start)

    def identify(self) -> None:
        """Have the model find its starting surrogate, by any search, before Lightning's fit."""
        ranks.connect(self.trainer)
        model, started = self.model, time.monotonic()
        model.trainer, model.journal = self.trainer, self.run.folder / _JOURNAL
        self.trainer.datamodule = self.experiment.datamodule  # type: ignore[attr-defined]
        model.setup("fit")
        self.curve.seconds += time.monotonic() - started
        if ranks.are_forked(self.trainer):  # They would hang in OpenMP threads that a fork loses.
            os.environ["OMP_NUM_THREADS"] = "1"
            torch.set_num_threads(1)

    def train(self) -> None:
        """Run Lightning's fit, from the state of an earlier one if there is any."""
        run, trainer, model, state = self.run, self.trainer, self.model, self._state
        data = self.experiment.datamodule
        trainer.fit(model, model.data_to_fit(data), ckpt_path=state, weights_only=True)
        if trainer.is_global_zero:
            shutil.rmtree(run.folder / _JOURNAL, ignore_errors=True)
        if not trainer.strategy.broadcast(run.curve.exists()):
            raise InputError("The fit took no step. Raise `--trainer.max_epochs`.")
        validate_the_average(trainer, model, data, run)
        was_finished = state and not self.resumable.trained and run.metrics.exists()
        if was_finished and self.has_new_options():
            raise InputError(
                f"{run.folder} has used its budget, so new options would do nothing. Raise "
                "`--trainer.max_epochs` too."
            )

    def recall(self) -> None:
        """In place of `train`, take what a finished fit knows besides its weights."""
        self.model.on_load_checkpoint(checkpoint.read(self.run.last))

    def test(self) -> Report | None:
        """Test the best weights. Only rank 0 gets the report."""
        return conclude(self.trainer, self.model, self.experiment.datamodule, self.run)

    def has_new_options(self) -> bool:
        """Whether the config differs from the one in the run folder."""
        return self._differs_from(dict(flatten(self.run.read_config())))

    def _differs_from(self, stored: dict[str, Any]) -> bool:
        """Whether the config gives another value to any of some flat options."""
        options = dict(flatten(self.config))
        return any(options.get(name) != value for name, value in stored.items())


class Reopen(Callback):
    """A resumed run keeps its old config and results until the new ones have proved to work."""

    def __init__(self, run: Run, config: dict[str, Any]) -> None:
        self.run, self.config = run, config

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero:
            self.run.metrics.unlink(missing_ok=True)
            self.run.write_config(self.config)


def _place(experiment: Experiment) -> tuple[Run, bool]:
    """Return where the run is to be, and whether that is the folder which it resumes from."""
    folder, resumed = experiment.config.run_dir, experiment.config.ckpt_path
    if resumed:
        run = Run(folder or resumed.parent)
        if run.last.resolve() == resumed.resolve():
            return run, True
    labels = experiment.config.labels
    name = "-".join(labels[kind] for kind in ("task", "operator") if kind in labels)
    return Run(folder) if folder else Run.named(name), False
