"""The end of a fit: testing its best weights, and recording the results."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging

from datamodules import TrajectoryData
from lfno.data import Score
from lfno.files import write_bytes
from lfno.inference import checkpoint
from lfno.inference.surrogate import Surrogate
from lfno.reporting import plots
from lfno.reporting.run import Run
from lfno.runs import presets
from lfno.runs.scoring import Results, print_results, score
from lfno.training import OperatorModule, tracking
from lfno.training.curve import append_row

log = logging.getLogger(__name__)


@dataclass
class Report:
    """What is said of a finished fit."""

    results: Results
    metrics: dict[str, Any]
    shareable: dict[str, Any]
    """The metrics, with no reading of the user's data."""


def conclude(
    trainer: Trainer, model: OperatorModule, data: TrajectoryData, run: Run
) -> Report | None:
    """Test the best weights, and draw the run's pictures. Only rank 0 gets the report."""
    found = trainer.is_global_zero and trainer.checkpoint_callbacks and run.best.exists()
    if best := trainer.strategy.broadcast(
        checkpoint.read(run.best)["state_dict"] if found else None
    ):
        model.load_state_dict(best)
    spec = model.surrogate.spec
    curve = run.read_curve() if trainer.is_global_zero else {}
    validation = _validation_errors(curve, spec.score) if curve else {}
    results = score(trainer, model, data, validation.get("val/nrmse"))
    if not trainer.is_global_zero:
        return None
    plots.save(plots.plot_predictions(results.evaluation), run.picture("prediction"))
    draw_curve(run, spec.score)
    of_the_fit = validation | {
        "score": spec.score,
        "train/seconds": float(curve["seconds"].max(initial=0)),
        "train/steps": int(curve["step"].max(initial=0)),
    }
    if model.stopped:
        of_the_fit["search/stopped"] = model.stopped
    metrics = results.metrics() | of_the_fit
    _calibrate(model)
    record(run, model.surrogate, metrics)
    return Report(results, metrics, results.metrics(quote_readings=False) | of_the_fit)


def _calibrate(model: OperatorModule) -> None:
    """Measure the error bars. Whatever stops that must not cost a finished fit its results."""
    try:
        model.calibrate()
    except Exception as error:
        log.warning("This model has no error bars, since measuring them failed: %r", error)


def draw_curve(run: Run, score: Score) -> None:
    """Draw a run's learning curve into its folder."""
    plots.save(plots.plot_curve(run.read_curve(), score), run.picture("curve"))


def record(run: Run, surrogate: Surrogate, metrics: dict[str, Any]) -> None:
    """Keep the results with the surrogate, and in the run's best checkpoint."""
    surrogate.metrics = metrics
    if run.best.exists():
        checkpoint.record_results(run.best, surrogate)


def publish(report: Report, trainer: Trainer, run: Run, config: dict[str, Any]) -> None:
    """Log, write and print the results, which finishes the run."""
    shown = tracking.PICTURES if presets.may_be_pictured(config) else ()
    artifact = run.best if config["log_checkpoint"] else None
    tracking.log_results(trainer, report.shareable, {x: run.picture(x) for x in shown}, artifact)
    run.write_metrics(report.metrics)
    print_results(report.results)
    for line in report.metrics.get("auto/tried", ()):
        print(f"{'tried':20}{line}")
    if chosen := report.metrics.get("auto/chosen"):
        print(f"{'chosen':20}{chosen}")
    print(f"{'run folder':20}{run.folder}\n{'plot':20}{run.picture('prediction')}")


def validate_the_average(
    trainer: Trainer, model: OperatorModule, data: TrajectoryData, run: Run
) -> None:
    """Let weights that were averaged after the last epoch compete with every epoch's."""
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    if not any(isinstance(callback, StochasticWeightAveraging) for callback in callbacks):
        return
    (errors,) = trainer.validate(model, data, verbose=False)
    if not trainer.is_global_zero:
        return
    name, curve = f"val/{model.surrogate.spec.score}", run.read_curve()
    if run.last.exists() and not (curve[name] <= errors[name]).any():
        write_bytes(run.best, run.last.read_bytes())
    append_row(run.curve, {name: column[-1] for name, column in curve.items()} | dict(errors))


def _validation_errors(curve: dict[str, np.ndarray], score: Score) -> dict[str, Any]:
    """Return the errors of the best epoch. One that was never measured is None."""
    errors: dict[str, Any] = {"val/rel_l2": None, "val/nrmse": None}
    if np.isfinite(deciding := curve[f"val/{score}"]).any():
        best = np.nanargmin(deciding)
        row = {name: float(column[best]) for name, column in curve.items()}
        errors |= {name: row[name] for name in errors if row.get(name, np.nan) >= 0}
    return errors
