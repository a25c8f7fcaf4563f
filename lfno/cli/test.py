"""`lfno test RUN`."""

from pathlib import Path

import numpy as np
from lightning.pytorch.utilities import rank_zero_only

from lfno.cli.words import take_subject
from lfno.errors import DivergenceError
from lfno.inference import checkpoint
from lfno.inference.surrogate import Surrogate
from lfno.reporting.run import Run
from lfno.runs.experiment import Experiment
from lfno.runs.request import Request
from lfno.runs.resume import check_outputs
from lfno.runs.scoring import Results, print_results, score
from lfno.runs.trainer import build_trainer

# The fit's own devices may not be here, and its other nodes would be waited for.
_HERE = [
    f"--trainer.{option}"
    for option in ("accelerator=cpu", "devices=1", "num_nodes=1", "strategy=auto")
]


def run(chosen: dict[str, str], arguments: list[str]) -> None:
    """Print a run's test errors and verdict. Options change the data; nothing is written."""
    *_, results = retest("test", chosen, arguments)
    if rank_zero_only.rank == 0:  # type: ignore[attr-defined]
        print_results(results)
    prediction = results.evaluation.prediction
    if lost := [index for index, sample in enumerate(prediction) if not np.isfinite(sample).all()]:
        raise DivergenceError(
            f"{len(lost)} test samples blew up or left the ball, the first being {lost[0]}."
        )


def retest(
    command: str, chosen: dict[str, str], arguments: list[str]
) -> tuple[Run, Experiment, Surrogate, Results]:
    """Open a run as `open_run` does, and test it again."""
    run, experiment, surrogate = open_run(command, chosen, arguments)
    quiet = {"logger": False, "enable_progress_bar": False, "callbacks": []}
    trainer, model = (
        build_trainer(experiment.trainer_options() | quiet),
        experiment.build_model(surrogate),
    )
    # This restores any linear baseline, and why the search stopped.
    model.on_load_checkpoint(checkpoint.read(experiment.config.ckpt_path or arguments[0]))
    results = score(trainer, model, experiment.datamodule, surrogate.metrics.get("val/nrmse"))
    return run, experiment, surrogate, results


def open_run(
    command: str, chosen: dict[str, str], arguments: list[str]
) -> tuple[Run, Experiment, Surrogate]:
    """Load the run folder or checkpoint that the arguments start with, and parse the rest."""
    usage = f"usage: lfno {command} RUN [options of `lfno fit`, which override the run's own]"
    path, arguments = take_subject(arguments, usage)
    run = Run.open(Path(path))
    experiment = Experiment(Request(chosen).with_words([*_HERE, *arguments]), run.chosen(), command)
    stored = checkpoint.read(experiment.config.ckpt_path or path)
    surrogate = checkpoint.restore(stored, experiment.blueprint().kind).eval()
    experiment.datamodule.model_spec = surrogate.spec
    check_outputs(
        surrogate,
        experiment.datamodule,
        by_name="equation" in run.read_config()["data"].get("init_args", {}),
    )
    return run, experiment, surrogate
