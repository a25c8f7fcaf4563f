"""`lfno test RUN`."""

import sys
from pathlib import Path

import numpy as np
import torch
from lightning.pytorch import Trainer

from datamodules import SimulatedData, TrajectoryData
from lfno.cli import presets
from lfno.cli.experiment import Experiment, build_trainer
from lfno.errors import DivergenceError, InputError
from lfno.inference import checkpoint
from lfno.inference.surrogate import Surrogate, describe_out_of_range
from lfno.reporting.evaluation import Evaluation
from lfno.reporting.run import Run
from lfno.training import OperatorModule

# The fit's own devices may not be here, and its other nodes would be waited for.
_HERE = [
    f"--trainer.{option}"
    for option in ("accelerator=cpu", "devices=1", "num_nodes=1", "strategy=auto")
]


def run(chosen: dict[str, str], arguments: list[str]) -> None:
    """Print a run's test errors. Options change the data; nothing is written."""
    _, experiment, surrogate = open_run("test", chosen, arguments)
    options = experiment.trainer_options() | {
        "logger": False,
        "enable_progress_bar": False,
        "callbacks": [],
    }
    trainer = build_trainer(options)
    results = score(trainer, experiment.build_model(surrogate), experiment.datamodule)
    if trainer.is_global_zero:
        print_scores(*results)
    prediction = results[1].prediction
    if lost := [index for index, sample in enumerate(prediction) if not np.isfinite(sample).all()]:
        raise DivergenceError(
            f"{len(lost)} test samples blew up or left the ball, the first being {lost[0]}."
        )


def open_run(
    command: str, chosen: dict[str, str], arguments: list[str]
) -> tuple[Run, Experiment, Surrogate]:
    """Load the run folder or checkpoint that the arguments start with, and parse the rest."""
    usage = f"usage: lfno {command} RUN [options of `lfno fit`, which override the run's own]"
    path, arguments = presets.take_subject(arguments, usage)
    run = Run.open(Path(path))
    experiment = Experiment(command, chosen, [*_HERE, *arguments], run)
    stored = checkpoint.read(experiment.config.ckpt_path or path)
    surrogate = checkpoint.restore(stored, experiment.blueprint().kind).eval()
    check_outputs(
        surrogate,
        experiment.datamodule,
        by_name="equation" in run.read_config()["data"].get("init_args", {}),
    )
    return run, experiment, surrogate


def check_outputs(surrogate: Surrogate, data: TrajectoryData, *, by_name: bool = False) -> None:
    """Refuse data whose response is not what the surrogate predicts. Files name theirs freely."""
    ours, theirs = surrogate.spec.names["response"], data.spec.names["response"]
    if len(ours) != len(theirs) or (by_name and isinstance(data, SimulatedData) and ours != theirs):
        raise InputError(
            f"The run predicts {', '.join(ours)}, but this data has {', '.join(theirs)}."
        )


def score(
    trainer: Trainer, model: OperatorModule, data: TrajectoryData
) -> tuple[dict[str, float], Evaluation]:
    """Return the test metrics, and the predictions behind them."""
    results = trainer.test(model, datamodule=data, verbose=False)  # Empty if no batch is tested.
    evaluation = Evaluation.of(model.surrogate, data.splits.test, data.splits.spacing)
    scores = dict(results[0]) if results else {}
    for name, samples in data.splits.more_tests.items():
        errors = model.test_errors.clone(prefix=f"test/{name}/").cpu()
        other = Evaluation.of(model.surrogate, samples, data.splits.spacing)
        values = errors(*map(torch.from_numpy, (other.prediction, other.truth, other.counted)))
        scores |= {key: float(value) for key, value in values.items()}
    return scores, evaluation


def print_scores(scores: dict[str, float], evaluation: Evaluation) -> None:
    """Print the metrics, and name the test samples that cannot be trusted."""
    width = max([19, *map(len, scores)])
    for name, value in sorted(scores.items(), key=lambda item: item[0] != "test/rel_l2"):
        print(f"{name:{width}} {value:.4g}")
    print(f"{'test samples':{width}} {len(evaluation.errors)}")
    if not evaluation.in_range.all():
        print(f"lfno: warning: {describe_out_of_range(evaluation.in_range)}", file=sys.stderr)
