"""`lfno construct`: an operator built to a tolerance, saved as a run folder."""

import time
import warnings
from pathlib import Path
from pydoc import locate
from typing import Any, cast

from datamodules import SimulatedData
from datamodules.equations.parabolic import Parabolic
from lfno import parabolic
from lfno.cli.words import take_group
from lfno.errors import InputError
from lfno.inference import checkpoint
from lfno.inference.surrogate import Surrogate
from lfno.operators.constructed import ConstructedPicard
from lfno.reporting.run import Run
from lfno.runs import presets
from lfno.runs.experiment import Experiment
from lfno.runs.parser import Parser, instantiate
from lfno.runs.request import Request
from lfno.runs.scoring import print_results, score
from lfno.runs.trainer import build_trainer
from lfno.training.curve import COLUMNS

_DESCRIPTION = """Build a surrogate of ∂u/∂t + L u = F(u) with no training. Give --linear and
--nonlinearity, or a parabolic --task with any --data.* options to be scored on."""


def run(chosen: dict[str, str], arguments: list[str]) -> None:
    """Construct, write the run folder, and print what was chosen."""
    for_data, arguments = take_group(arguments, "data")
    parser = _parser()
    given = parser.parse_args(arguments)
    if chosen.keys() - {"task"} or (for_data and "task" not in chosen):
        raise InputError(
            "`lfno construct` takes no --operator or --recipe, and --data.* needs --task."
        )
    experiment = Experiment(Request(chosen).with_words(for_data)) if chosen else None
    options = {k: v for k, v in vars(instantiate(parser, given)).items() if v is not None}
    folder = options.pop("run_dir", None)
    if folder:
        Run(folder).check_unused()
    options = (_from_task(experiment) if experiment else {}) | options
    if not {"linear", "nonlinearity"} <= options.keys():
        raise InputError("Give `--linear` and `--nonlinearity`, or a `--task`. See `--help`.")
    if isinstance(path := options["nonlinearity"], str):
        options["nonlinearity"] = locate(path)
        if not callable(options["nonlinearity"]):
            raise InputError(f"`--nonlinearity {path}` names no class of ours, and no function.")
    started = time.monotonic()
    with warnings.catch_warnings(record=True) as notes:
        surrogate = parabolic.construct(**options)
    seconds = time.monotonic() - started
    config = _config(surrogate, chosen, experiment)
    run = Run(folder) if folder else Run.named("-".join(config["labels"].values()))
    with run.created(config):
        checkpoint.save(surrogate, run.best)
        run.curve.write_text(",".join(COLUMNS) + "\n")
    _print_design(surrogate, [str(note.message) for note in notes])
    metrics: dict[str, Any] = {}
    if experiment:
        options = experiment.trainer_options() | {"logger": False, "enable_progress_bar": False}
        model = experiment.build_model(surrogate)
        results = score(build_trainer(options), model, experiment.datamodule)
        print_results(results)
        surrogate.metrics = metrics = results.metrics()
        model.calibrate()
        checkpoint.record_results(run.best, surrogate)
    run.write_metrics(metrics | {"val/rel_l2": None, "train/seconds": seconds, "train/steps": 0})
    print(f"{'run folder':20}{run.folder}")


def _config(
    surrogate: Surrogate, chosen: dict[str, str], experiment: Experiment | None
) -> dict[str, Any]:
    """Return the run's config, which lets `lfno fit` train the operator on gently."""
    config = presets.merged({"recipe": "tuned"}, ["fields"])
    config["model"]["init_args"] = {"lr": 1e-4}
    config["trainer"]["max_epochs"] = 2
    config["seed_everything"] = 0
    config["labels"] = chosen | {"operator": "constructed"}
    config["operator"] = {
        "class_path": "lfno.ConstructedPicard",
        "init_args": surrogate.blueprint.options,
    }
    if experiment:
        config["data"] = experiment.as_dict()["data"]
    return config


def _parser() -> Parser:
    parser = Parser(prog="lfno construct", description=_DESCRIPTION)
    parser.add_argument("--linear", type=parabolic.LinearOperator | None, help="The operator L.")
    parser.add_argument(
        "--nonlinearity",
        type=parabolic.Reaction | str | None,
        help="F: AllenCahn, FisherKPP, Nagumo, PowerLaw, or the path of your own function.",
    )
    added = parser.add_function_arguments(parabolic.construct, skip={"linear", "nonlinearity"})
    parser.set_defaults(dict.fromkeys(added))  # So that a task's values give way to explicit ones.
    parser.add_argument("--run_dir", type=Path | None, help="By default a new folder under logs/.")
    return parser


def _from_task(experiment: Experiment) -> dict[str, Any]:
    data = experiment.datamodule
    if (
        not (isinstance(data, SimulatedData) and isinstance(data.equation, Parabolic))
        or data.forcing
    ):
        raise InputError(
            "A construction needs an unforced parabolic task: allen_cahn, fisher_kpp, nagumo or "
            "power_law."
        )
    equation = data.equation
    domain = cast(Any, (equation.length,) * equation.dimensions)
    return {
        "linear": parabolic.Laplacian(
            domain=domain, boundary=equation.boundary, diffusion=equation.diffusion
        ),
        "nonlinearity": equation.reaction,
        "radius": equation.radius,
        "horizon": data.step * (data.steps - 1),
        "steps": data.steps,
        "points": equation.points,
        "nonnegative": equation.nonnegative,
    }


def _print_design(surrogate: Surrogate, notes: list[str]) -> None:
    operator = cast(ConstructedPicard, surrogate.operator)
    names = "depth", "neurons", "rank", "iterations", "window"
    facts = {name: getattr(operator, name) for name in names} | operator.measured
    for name, value in facts.items():
        print(f"{name.replace('_', ' '):20}{'none' if value is None else format(value, '.6g')}")
    for note in notes:
        print(f"{'note':20}{note}")
