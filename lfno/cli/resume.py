"""What `--ckpt_path` means, and which options cannot go with it."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import nn

import lfno
from lfno.cli import presets
from lfno.cli.experiment import Experiment
from lfno.cli.test import check_outputs
from lfno.data import DataSpec
from lfno.errors import InputError
from lfno.inference import checkpoint
from lfno.inference.blueprint import Blueprint
from lfno.inference.surrogate import Surrogate
from lfno.operators.constructed import ConstructedPicard
from lfno.reporting.run import Run


def resolve(chosen: dict[str, str], arguments: list[str]) -> tuple[list[str], Run | None]:
    """Return the arguments to parse, and the run whose config they build on.

    `--ckpt_path last` is the `--run_dir`'s last checkpoint. A run that broke before its first one
    starts again.
    """
    given, rest = presets.take_option(arguments, "ckpt_path")
    if given in (None, "null"):
        return arguments, None
    folder = presets.take_option(arguments, "run_dir")[0]
    if given == "last" and folder is None:
        raise InputError("`--ckpt_path last` needs the `--run_dir` to look in.")
    path = Run(Path(folder)).last if given == "last" and folder else Path(given)
    beside = Run(path.parent)
    if beside.has_config():
        return [*rest, f"--ckpt_path={path}"], beside
    if given == "last":
        return rest, None
    entry = checkpoint.read(path)["lfno"]
    if "operator" in chosen or entry["operator"] not in lfno.OPERATORS:
        return arguments, None
    own = {"class_path": f"lfno.{entry['operator']}", "init_args": json.loads(entry["options"])}
    return [f"--config={json.dumps({'operator': own})}", *arguments], None


def starting_point(experiment: Experiment) -> tuple[Blueprint | Surrogate, Path | None]:
    """Return what to train, having checked that it suits the data, and the fit's state if any."""
    blueprint, spec, path = (
        experiment.blueprint(),
        experiment.datamodule.spec,
        experiment.config.ckpt_path,
    )
    if (response := spec.statistics["response"]).low == response.high:
        raise InputError("The training response never changes, so there is nothing to learn.")
    if path is None or (experiment.stored and path == experiment.stored.last and not path.exists()):
        _check_fresh_start(experiment, blueprint)
        _untrained(blueprint, spec)
        return blueprint, None
    if path.is_dir():
        raise InputError(f"`--ckpt_path` needs a file, such as {Run(path).last}.")
    stored = checkpoint.read(path)
    if (name := stored["lfno"]["operator"].rpartition(".")[2]) != blueprint.kind.__name__:
        raise InputError(f"{path} holds {name}, which cannot become {blueprint.kind.__name__}.")
    surrogate = checkpoint.restore(stored, blueprint.kind)
    check_outputs(surrogate, experiment.datamodule)
    for name, value in blueprint.options.items():
        explicit = presets.take_option(experiment.arguments, f"operator.{name}")[0] is not None
        if (value is not None or explicit) and value != (
            was := surrogate.blueprint.options.get(name)
        ):
            raise InputError(f"{path} was built with `{name}` {was}, which cannot become {value}.")
    _check_training(experiment, stored, path)
    _check_precision(experiment, surrogate, path)
    return surrogate, path if "optimizer_states" in stored else None


def _untrained(blueprint: Blueprint, spec: DataSpec) -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        return blueprint.build(spec)


def _check_fresh_start(experiment: Experiment, blueprint: Blueprint) -> None:
    if (run := experiment.stored) and run.metrics.exists():
        raise InputError(
            f"{run.folder} has finished, and has no last.ckpt. To train on, give "
            f"`--ckpt_path {run.best}` and a new `--run_dir`."
        )
    if blueprint.kind is ConstructedPicard:
        raise InputError(
            "ConstructedPicard gets its weights from `lfno construct`. Give that run's best.ckpt "
            "as `--ckpt_path`."
        )


def _check_precision(experiment: Experiment, surrogate: Surrogate, path: Path) -> None:
    """Lightning widens weights for `precision` 64, but narrows them for no other."""

    def is_double(module: nn.Module) -> bool:
        return any(weight.dtype == torch.float64 for weight in module.parameters())

    precision = experiment.config.trainer.precision
    if (
        precision not in (None, 64, "64", "64-true")
        and is_double(surrogate)
        and not is_double(_untrained(surrogate.blueprint, surrogate.spec))
    ):
        raise InputError(f"{path} was trained in precision 64, which cannot become {precision}.")


def _check_training(experiment: Experiment, stored: dict[str, Any], path: Path) -> None:
    model = experiment.as_dict()["model"]
    kind, before = model["class_path"].rpartition(".")[2], stored.get("module")
    if before not in (None, kind):
        raise InputError(
            f"{path} was trained by {before}, which cannot become {kind}. Choose its `--operator`."
        )
    states = (x for each in stored.get("optimizer_states", ()) for x in each["state"].values())
    if not model.get("init_args", {}).get("precondition") and any("bases" in x for x in states):
        raise InputError(f"The optimiser in {path} is preconditioned, and cannot stop being so.")
    earlier = (
        experiment.stored.read_config()["model"].get("init_args", {}) if experiment.stored else {}
    )
    for name in ("tolerance", "search_budget"):
        given = presets.take_option(experiment.arguments, f"model.{name}")[0] is not None
        value = model.get("init_args", {}).get(name)
        if (given or name in earlier) and value != earlier.get(name):
            raise InputError(f"The search behind {path} is over, so `{name}` can no longer change.")
