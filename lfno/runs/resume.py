"""What `--ckpt_path` means, and which options cannot go with it."""

import json
from dataclasses import replace
from pathlib import Path
from pydoc import locate
from typing import Any, cast

import torch
from torch import nn

import lfno
from datamodules import SimulatedData, TrajectoryData
from lfno.data import DataSpec
from lfno.errors import InputError
from lfno.identify.methods import buildable
from lfno.inference import checkpoint
from lfno.inference.blueprint import Blueprint
from lfno.inference.surrogate import Surrogate
from lfno.reporting.run import Run
from lfno.reporting.stored_config import current_class
from lfno.runs import optimisers
from lfno.runs.experiment import Experiment
from lfno.runs.request import Option, Request
from lfno.training import OperatorModule, storable


def resolve(request: Request) -> tuple[Request, Run | None]:
    """Return the request to parse, and the run whose config it builds on.

    `--ckpt_path last` is the `--run_dir`'s last checkpoint. A run that broke before its first one
    starts again.
    """
    given, folder = request.value("ckpt_path"), request.value("run_dir")
    if given is None:
        return request, None
    if given == "last" and folder is None:
        raise InputError("`--ckpt_path last` needs the `--run_dir` to look in.")
    path = Run(Path(folder)).last if given == "last" else Path(given)
    beside = Run(path.parent)
    if beside.has_config():
        in_place = path.name == beside.last.name and (
            folder is None or Path(folder).resolve() == beside.folder.resolve()
        )
        if not in_place and beside.is_auto():  # A new fit goes on from the model that it chose.
            beside = beside.chosen()
            path = beside.folder / path.name
        return request.with_options({"ckpt_path": path}), beside
    if given == "last":
        return request.without("ckpt_path"), None
    entry = checkpoint.read(path)["lfno"]
    if "operator" in request.chosen or entry["operator"] not in lfno.OPERATORS:
        return request, None
    own = {"class_path": f"lfno.{entry['operator']}", "init_args": json.loads(entry["options"])}
    return replace(request, options=(Option("config", {"operator": own}), *request.options)), None


def starting_point(experiment: Experiment) -> tuple[Blueprint | Surrogate, Path | None]:
    """Return what to train, having checked that it suits the data, and the fit's state if any."""
    blueprint, data = experiment.blueprint(), experiment.datamodule
    path = experiment.config.ckpt_path
    check_data(data)
    if path is None or (experiment.stored and path == experiment.stored.last and not path.exists()):
        _check_fresh_start(experiment, blueprint)
        return blueprint, None
    if path.is_dir():
        raise InputError(f"`--ckpt_path` needs a file, such as {Run(path).last}.")
    stored = checkpoint.read(path)
    if (name := stored["lfno"]["operator"].rpartition(".")[2]) != blueprint.kind.__name__:
        raise InputError(f"{path} holds {name}, which cannot become {blueprint.kind.__name__}.")
    surrogate = checkpoint.restore(stored, blueprint.kind)
    check_outputs(surrogate, data)
    for name, value in blueprint.options.items():
        is_asked = value is not None or experiment.request.gives(f"operator.{name}")
        was = surrogate.blueprint.options.get(name)
        if is_asked and value != was:
            raise InputError(f"{path} was built with `{name}` {was}, which cannot become {value}.")
    _check_training(experiment, stored, path)
    _check_precision(experiment, surrogate, path)
    return surrogate, path if "optimizer_states" in stored else None


def check_data(data: TrajectoryData) -> None:
    """Refuse data from which no operator could learn."""
    if (response := data.spec.statistics["response"]).low == response.high:
        raise InputError("The training response never changes, so there is nothing to learn.")


def check_outputs(surrogate: Surrogate, data: TrajectoryData, *, by_name: bool = False) -> None:
    """Refuse data whose response is not what the surrogate predicts. Files name theirs freely."""
    ours, theirs = surrogate.spec.names["response"], data.spec.names["response"]
    if len(ours) != len(theirs) or (by_name and isinstance(data, SimulatedData) and ours != theirs):
        raise InputError(
            f"The run predicts {', '.join(ours)}, but this data has {', '.join(theirs)}."
        )


def _untrained(blueprint: Blueprint, spec: DataSpec) -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        return blueprint.build(spec)


def _check_fresh_start(experiment: Experiment, blueprint: Blueprint) -> None:
    if (run := experiment.stored) and run.metrics.exists():
        raise InputError(
            f"{run.folder} has finished, and has no last.ckpt. To train on, give "
            f"`--ckpt_path {run.best}` and a new `--run_dir`."
        )
    with torch.random.fork_rng(devices=[]):  # Wrong options are found before there is a folder.
        spec = experiment.datamodule.spec
        untrained = OperatorModule(buildable(blueprint, spec)).build(spec)
    storable.check_surrogate(untrained)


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
    config = experiment.as_dict()
    model = config["model"]
    kind, before = model["class_path"].rpartition(".")[2], stored.get("module")
    if before and current_class(f"lfno.training.{before}").rpartition(".")[2] != kind:
        raise InputError(
            f"{path} was trained by {before}, which cannot become {kind}. Choose its `--operator`."
        )
    states = (x for each in stored.get("optimizer_states", ()) for x in each["state"].values())
    was_preconditioned = any("bases" in state for state in states)
    if was_preconditioned and not model.get("init_args", {}).get("precondition"):
        raise InputError(f"The optimiser in {path} is preconditioned, and cannot stop being so.")
    for group in optimisers.GROUPS if "optimizer_states" in stored else ():
        if config.get(group) != stored.get("optimisers", {}).get(group):
            raise InputError(
                f"{path} holds the state of its `{group}`, which cannot change. To go on from the "
                "weights alone, write them with `lfno.save`."
            )
    earlier_model = experiment.stored.read_config()["model"] if experiment.stored else {}
    earlier = earlier_model.get("init_args", {})
    for name in cast(type[OperatorModule], locate(model["class_path"])).search_options:
        given = experiment.request.gives(f"model.{name}")
        value = model.get("init_args", {}).get(name)
        if (given or name in earlier) and value != earlier.get(name):
            raise InputError(f"The search behind {path} is over, so `{name}` can no longer change.")
