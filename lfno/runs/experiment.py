"""From a request to a config: the data is loaded, and then it chooses the recipe."""

import json
import logging
import re
import warnings
from pathlib import Path
from pydoc import locate
from typing import Any, cast

import torch
from jsonargparse import Namespace
from lightning.pytorch import Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities.warnings import PossibleUserWarning
from torch import nn

from datamodules import ArrayData, TrajectoryData
from lfno.data import DataSpec
from lfno.errors import InputError
from lfno.inference import checkpoint
from lfno.inference.blueprint import FACTS, Blueprint
from lfno.inference.surrogate import Surrogate
from lfno.reporting.run import Run, flatten
from lfno.reporting.trust import check_config
from lfno.runs import config_files, optimisers, presets
from lfno.runs.parser import Parser, instantiate
from lfno.runs.request import Option, Request
from lfno.runs.trainer import lightning_refusals
from lfno.training import OperatorModule

_ON_REQUEST = {
    "log_checkpoint": "Log best.ckpt to W&B as an artifact.",
    "log_pictures": "Log pictures of your own data to W&B.",
    "log_host": "Let W&B log the machine, its load, the command, the repository and the console.",
}


class Experiment(LightningCLI):
    """Parses a request, over its presets or over a `stored` run, and builds its data module.

    The model and the trainer are built later, once the command knows where the run lives.
    """

    datamodule: TrajectoryData

    def __init__(self, request: Request, stored: Run | None = None, command: str = "fit") -> None:
        self.request, self.stored = request, stored
        self._dumped = ""  # The config as JSON, which is slow to make.
        for package in ("lightning.pytorch", "lightning.fabric"):
            logging.getLogger(package).setLevel(logging.WARNING)
        warnings.filterwarnings("ignore", category=PossibleUserWarning)
        warnings.filterwarnings("ignore", ".*LeafSpec")  # Between Lightning and torch.
        description = "`lfno --help` lists the presets: --task, --operator and --recipe."
        super().__init__(
            save_config_callback=None,
            seed_everything_default=0,
            parser_kwargs={"prog": f"lfno {command}", "description": description},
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
        for name, summary in _ON_REQUEST.items():
            parser.add_argument(f"--{name}", type=bool, default=False, help=summary)
        parser.add_argument(
            "--labels", type=dict[str, str], help="What reports call the task, operator and recipe."
        )
        parser.add_subclass_arguments(nn.Module, "operator", skip={*FACTS}, instantiate=False)
        parser.add_subclass_arguments(OperatorModule, "model", skip={"operator"})
        parser.add_subclass_arguments(TrajectoryData, "data")
        parser.add_optimizer_args()
        parser.add_lr_scheduler_args()
        parser.add_lightning_class_args(Trainer, "trainer")
        defaults = {
            "accelerator": "auto" if torch.cuda.device_count() else "cpu",
            "devices": 1,
            "num_sanity_val_steps": 0,
            "enable_model_summary": False,
            "use_distributed_sampler": False,
        }
        parser.set_defaults({f"trainer.{name}": value for name, value in defaults.items()})

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        """Parse the data's options, load the data, and parse the rest over the data's recipe."""
        options = list(config_files.expanded(self.request.options))
        given = dict(named_values(options))
        optimisers.check_none_is_lost(options)
        if self.stored:
            config = _stored_config(self.stored, self.request.chosen)
            data = config["data"]
        else:
            chosen = _with_operator(presets.DEFAULTS | self.request.chosen, options)
            tags = {"physics"} if given.get("operator.physics") else set()
            config = presets.merged(chosen, tags)
            data = presets.task_data(chosen)
        if any(name.rpartition(".")[2] == "help" for name in given):
            self._parse(config, [x for x in options if x.name != "print_config"])  # It exits.
        self._load_data(data, [option for option in options if _group(option) == "data"])
        if (resumed := Path(str(given.get("ckpt_path")))).is_file():  # It sets the files' units.
            spec = checkpoint.read(resumed)["lfno"]["spec"]
            self.datamodule.model_spec = DataSpec.from_dict(spec)
        if not self.stored:
            config = presets.merged(chosen, self.datamodule.tags | tags)
            self._follow_recipe(config["data"].get("init_args", {}), data, given)
        del config["data"]
        rest = [option for option in options if _group(option) != "data"]
        rest += optimisers.spanning_the_fit(given, config)
        self.config = self._parse(config, rest, Namespace(data=self.config.data))

    def _parse(
        self, base: dict[str, Any], options: list[Option], earlier: Namespace | None = None
    ) -> Namespace:
        words = [option.word for option in (Option("config", base), *options)]
        return self.parser.parse_args(words, earlier)

    def _load_data(self, base: dict[str, Any], options: list[Option]) -> None:
        try:
            self.config = self._parse({"data": base}, options)
        except InputError as error:
            if base != presets.task_data({}) or not re.search("required.*equation", str(error)):
                raise
            tasks = ", ".join(presets.available("task"))
            raise InputError(f"Choose the data with `--task`: {tasks}.") from error
        self.datamodule = self._build("data")
        if isinstance(self.datamodule, ArrayData):
            self.datamodule.source = self.request.source

    def _follow_recipe(
        self, wanted: dict[str, Any], task: dict[str, Any], given: dict[str, Any]
    ) -> None:
        """Give the loaded data the recipe's batches, where the task and the user left them open."""
        accepted = self.config.data.get("init_args", {})
        for name, value in wanted.items():
            is_open = f"data.{name}" not in given and name not in task.get("init_args", {})
            if is_open and name in accepted:
                accepted[name] = value
                setattr(self.datamodule, name, value)

    def _set_seed(self) -> None:
        with lightning_refusals():
            super()._set_seed()

    def instantiate_classes(self) -> None:
        """Leave the model and the trainer to `build_model` and `build_trainer`."""

    def blueprint(self) -> Blueprint:
        """Return the configured operator."""
        operator = self._plain()["operator"]
        return Blueprint(
            cast(type[nn.Module], locate(operator["class_path"])), **operator.get("init_args", {})
        )

    def build_model(self, operator: Blueprint | Surrogate) -> OperatorModule:
        """Wrap an operator in the configured LightningModule."""

        def wrap(kind: type[OperatorModule], **options: Any) -> OperatorModule:
            return kind(operator, **options)

        model = self._build("model", instantiators=[(wrap, OperatorModule, True)])
        optimisers.equip(model, self._plain())
        return model

    def trainer_options(self) -> dict[str, Any]:
        """Return the configured trainer's keywords, with `callbacks` and `plugins` as lists."""
        options = dict(vars(self._build("trainer")))
        for name in ("callbacks", "plugins"):
            given = options[name] or []
            options[name] = given if isinstance(given, list) else [given]
        return options

    def _build(self, key: str, **options: Any) -> Any:
        return instantiate(self.parser, Namespace({key: self.config[key]}), **options)[key]

    def _plain(self) -> dict[str, Any]:
        self._dumped = self._dumped or self.parser.dump(
            self.config, format="json", skip_unset=False
        )
        return json.loads(self._dumped)

    def limit_time(self, seconds: float) -> None:
        """Replace the trainer's `max_time`."""
        self.config.trainer.max_time, self._dumped = {"milliseconds": round(1e3 * seconds)}, ""

    def as_dict(self) -> dict[str, Any]:
        """Return the config as plain values, with the data's paths and score made definite."""
        config = self._plain()
        options = config["data"].get("init_args", {})
        for name in ("path", "validation_path", "test_path"):
            if options.get(name):
                options[name] = str(Path(options[name]).absolute())
        if "score" in options:
            options["score"] = self.datamodule.score
        return config


def _group(option: Option) -> str:
    """Return the first part of an option's name, or of the name of a config's entry."""
    name = next(iter(option.value)) if option.name == "config" else option.name
    return re.split(r"[.:+]", str(name))[0]


def named_values(options: list[Option]) -> list[tuple[str, Any]]:
    """Return options and configs alike under their shortest dotted names."""
    named: list[tuple[str, Any]] = []
    for name, value in options:
        named += flatten(value) if name == "config" else [(name, value)]
    return [(name.replace(".init_args", ""), value) for name, value in named]


def _with_operator(chosen: dict[str, str], options: list[Option]) -> dict[str, str]:
    """If the options name another class of operator, the chosen one's preset does not apply."""
    preset, paths = presets.merged(chosen)["operator"]["class_path"], []
    for name, value in options:
        entries = value if name == "config" else {name: value}
        named = entries.get("operator.class_path", entries.get("operator"))
        paths.append(named.get("class_path") if isinstance(named, dict) else named)
    last = next((str(path) for path in reversed(paths) if path), preset)
    return chosen if locate(last) is locate(preset) else chosen | {"operator": last}


def _stored_config(run: Run, chosen: dict[str, str]) -> dict[str, Any]:
    """Return a run's config, with the data of another task if one is chosen."""
    config = run.read_config()
    check_config(config, run.folder)
    labels = config["labels"]
    for kind, name in chosen.items():
        if name == labels.get(kind):
            continue
        if kind != "task":
            raise InputError(f"This run's {kind} is {labels.get(kind)}, and cannot become {name}.")
        config["data"] = presets.task_data({"task": name})
    return config | {"labels": labels | chosen}
