"""The LightningCLI behind the commands: presets first, then the user's options."""

import json
import logging
import re
import traceback
import warnings
from argparse import ArgumentError
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from pydoc import locate
from typing import Any, NoReturn, cast

import torch
from jsonargparse import Namespace
from lightning.pytorch import Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from lightning.pytorch.utilities.warnings import PossibleUserWarning
from torch import nn

from datamodules import ArrayData, TrajectoryData
from lfno.cli import presets
from lfno.cli.messages import gist
from lfno.errors import InputError, LfnoError
from lfno.inference.blueprint import FACTS, Blueprint
from lfno.inference.surrogate import Surrogate
from lfno.reporting.run import Run
from lfno.reporting.trust import check_config
from lfno.training import OperatorModule

_DEFAULT_CHOICES = {"recipe": "tuned", "operator": "lfno"}


class Parser(LightningArgumentParser):
    """A parser whose errors are one line."""

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        if self.exit_on_error:
            raise InputError(gist(message))  # Without the page of usage that would bury it.
        raise ArgumentError(None, message) from ex


class Experiment(LightningCLI):
    """Parses a command's options, over any `stored` run's, and builds its data module.

    The model and the trainer are built on request, once the command knows where the run lives.
    """

    datamodule: TrajectoryData

    def __init__(
        self,
        command: str,
        chosen: dict[str, str],
        arguments: list[str],
        stored: Run | None = None,
        source: Any = None,
    ) -> None:
        self.source = source
        arguments = [
            _shipped_config(*pair) for pair in zip(["", *arguments], arguments, strict=False)
        ]
        self.chosen, self.arguments, self.stored = chosen, arguments, stored
        for package in ("lightning.pytorch", "lightning.fabric"):
            logging.getLogger(package).setLevel(logging.WARNING)
        warnings.filterwarnings("ignore", category=PossibleUserWarning)
        warnings.filterwarnings("ignore", "LightningCLI's args parameter")
        warnings.filterwarnings("ignore", ".*LeafSpec")  # Between Lightning and torch.
        description = "`lfno --help` lists the presets: --task, --operator and --recipe."
        super().__init__(
            save_config_callback=None,
            seed_everything_default=0,
            parser_kwargs={
                "prog": f"lfno {command}",
                "description": description,
                "parser_mode": "omegaconf",
            },
            parser_class=Parser,
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument(
            "--run_dir", type=Path | None, help="The run folder. By default a new one under logs/."
        )
        parser.add_argument(
            "--ckpt_path",
            type=Path | None,
            help="A checkpoint to resume from, or `last` for the --run_dir's, if it has one.",
        )
        parser.add_argument(
            "--log_checkpoint",
            type=bool,
            default=False,
            help="Log best.ckpt to W&B as an artifact.",
        )
        parser.add_argument(
            "--labels", type=dict[str, str], help="What reports call the task, operator and recipe."
        )
        parser.add_subclass_arguments(nn.Module, "operator", skip={*FACTS}, instantiate=False)
        parser.add_subclass_arguments(OperatorModule, "model", skip={"operator"})
        parser.add_subclass_arguments(TrajectoryData, "data")
        parser.add_lightning_class_args(Trainer, "trainer")
        defaults = {
            "accelerator": "auto" if torch.cuda.is_available() else "cpu",
            "devices": 1,
            "num_sanity_val_steps": 0,
            "enable_model_summary": False,
            "use_distributed_sampler": False,
        }
        parser.set_defaults({f"trainer.{name}": value for name, value in defaults.items()})

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        """Parse again if the first pass shows that other presets apply."""
        silent = [word for word in self.arguments if not word.startswith("--print_config")]
        chosen = _DEFAULT_CHOICES | self.chosen
        first = final = (
            _stored_config(self.stored, self.chosen) if self.stored else presets.merged(chosen)
        )
        if not self.stored:  # Which options a class takes is unknown until the data is.
            naming = [
                f"--{name}.{key}" for name in ("operator", "model") for key in ("class_path",)
            ]
            kept = [f"{o}={v}" for o in naming if (v := presets.take_option(silent, o[2:])[0])]
            asks_help = any(word.partition("=")[0].endswith(".help") for word in silent)
            silent = (
                silent if asks_help else presets.take_group(silent, "operator", "model")[1] + kept
            )
        self._parse(first, silent)
        if not self.stored:
            if locate(self.config.operator.class_path) is not locate(
                first["operator"]["class_path"]
            ):
                chosen["operator"] = self.config.operator.class_path
            final = presets.merged(chosen, self.datamodule.tags)
            if "task" not in chosen:  # Then the recipe is for the user's own kind of data.
                first["data"]["class_path"] = final["data"]["class_path"] = (
                    self.config.data.class_path
                )
        if final != first or silent != self.arguments:
            self._parse(final, self.arguments)

    def _parse(self, base: dict[str, Any], arguments: list[str]) -> None:
        previous = self.config.data if hasattr(self, "config") else None
        try:
            self.config = self.parser.parse_args([f"--config={json.dumps(base)}", *arguments])
        except InputError as error:
            if "task" in base["labels"] or not re.search("required.*equation", str(error)):
                raise
            raise InputError(
                f"Choose the data with `--task`: {', '.join(presets.available('task'))}."
            ) from error
        if self.config.data != previous:
            self.datamodule = self._build("data")
            if isinstance(self.datamodule, ArrayData):
                self.datamodule.source = self.source

    def _set_seed(self) -> None:
        with lightning_refusals():
            super()._set_seed()

    def instantiate_classes(self) -> None:
        """Leave the model and the trainer to `build_model` and `build_trainer`."""

    def blueprint(self) -> Blueprint:
        """Return the configured operator."""
        operator = self.as_dict()["operator"]
        return Blueprint(
            cast(type[nn.Module], locate(operator["class_path"])), **operator.get("init_args", {})
        )

    def build_model(self, operator: Blueprint | Surrogate) -> OperatorModule:
        """Wrap an operator in the configured LightningModule."""
        return self._build(
            "model",
            instantiators=[
                (lambda kind, **options: kind(operator, **options), OperatorModule, True)
            ],
        )

    def trainer_options(self) -> dict[str, Any]:
        """Return the configured trainer's keywords, with `callbacks` and `plugins` as lists."""
        options = dict(vars(self._build("trainer")))
        for name in ("callbacks", "plugins"):
            given = options[name] or []
            options[name] = given if isinstance(given, list) else [given]
        return options

    def _build(self, key: str, **options: Any) -> Any:
        return instantiate(self.parser, Namespace({key: self.config[key]}), **options)[key]

    def as_dict(self) -> dict[str, Any]:
        """Return the config as plain values, with the data's path made absolute."""
        config = json.loads(self.parser.dump(self.config, format="json", skip_unset=False))
        options = config["data"].get("init_args", {})
        for name in ("path", "validation_path", "test_path"):
            if options.get(name):
                options[name] = str(Path(options[name]).absolute())
        return config


def instantiate(parser: LightningArgumentParser, config: Namespace, **options: Any) -> Namespace:
    """Build a config's classes, and pass on a constructor's own message if it refuses."""
    try:
        return parser.instantiate(config, **options)
    except ValueError as error:  # jsonargparse wraps what a constructor raises.
        cause: BaseException | None = error
        while cause and not isinstance(cause, LfnoError):
            cause = cause.__cause__
        raise InputError(str(cause or error)) from error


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


def build_trainer(options: dict[str, Any]) -> Trainer:
    """Construct a trainer."""
    if options["precision"] in ("16-true", "bf16-true"):
        raise InputError("Poles need float32 weights. Use `16-mixed` or `bf16-mixed` precision.")
    options = options | {"callbacks": list(options["callbacks"])}  # It extends the list.
    with lightning_refusals():
        return Trainer(**options)


def _shipped_config(before: str, word: str) -> str:
    """Let `--config` name one of the shipped hardware configs."""
    option, _, name = word.partition("=")
    if option == "--config" and name in presets.available("hardware"):
        return f"--config={presets.shipped_or_own('hardware', name)}"
    return (
        str(presets.shipped_or_own("hardware", word))
        if before == "--config" and word.isidentifier()
        else word
    )


def _stored_config(run: Run, chosen: dict[str, str]) -> dict[str, Any]:
    """Return a run's config, with the data of another task if one is chosen."""
    config = run.read_config()
    check_config(config, run.folder)
    labels = config["labels"]
    for kind, name in chosen.items():
        if name != labels.get(kind) and kind != "task":
            raise InputError(f"This run's {kind} is {labels.get(kind)}, and cannot become {name}.")
        if name != labels.get(kind):
            config["data"] = presets.merged({kind: name})["data"]
    return config | {"labels": labels | chosen}
