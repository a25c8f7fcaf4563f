"""The end of a fit: testing its best weights, and recording the results."""

from typing import Any

import numpy as np
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging

from lfno.data import Score
from lfno.files import write_bytes
from lfno.inference import checkpoint
from lfno.reporting import plots
from lfno.reporting.run import Run
from lfno.runs import presets
from lfno.runs.experiment import Experiment
from lfno.runs.scoring import print_results, score
from lfno.training import OperatorModule, tracking
from lfno.training.curve import append_row


def finish(trainer: Trainer, model: OperatorModule, experiment: Experiment, run: Run) -> None:
    """Test the best weights, and write and print the results."""
    found = trainer.is_global_zero and trainer.checkpoint_callbacks and run.best.exists()
    if best := trainer.strategy.broadcast(
        checkpoint.read(run.best)["state_dict"] if found else None
    ):
        model.load_state_dict(best)
    spec = model.surrogate.spec
    curve = run.read_curve() if trainer.is_global_zero else {}
    validation = _validation_errors(curve, spec.score) if curve else {}
    results = score(trainer, model, experiment.datamodule, validation.get("val/nrmse"))
    if not trainer.is_global_zero:
        return
    figures = {
        "prediction": plots.plot_predictions(results.evaluation),
        "curve": plots.plot_curve(curve, spec.score),
    }
    pictures = {name: plots.save(x, run.folder / f"{name}.png") for name, x in figures.items()}
    of_the_fit = validation | {
        "score": spec.score,
        "train/seconds": float(curve["seconds"].max(initial=0)),
        "train/steps": int(curve["step"].max(initial=0)),
    }
    if model.stopped:
        of_the_fit["search/stopped"] = model.stopped
    model.surrogate.metrics = metrics = results.metrics() | of_the_fit
    model.calibrate()
    if best:
        checkpoint.record_results(run.best, model.surrogate)
    shareable = results.metrics(quote_readings=False) | of_the_fit
    shown = pictures if presets.may_be_pictured(experiment.as_dict()) else {}
    artifact = run.best if experiment.config.log_checkpoint else None
    tracking.log_results(trainer, shareable, shown, artifact)
    run.write_metrics(metrics)
    print_results(results)
    print(f"{'run folder':20}{run.folder}\n{'plot':20}{pictures['prediction']}")


def validate_the_average(
    trainer: Trainer, model: OperatorModule, experiment: Experiment, run: Run
) -> None:
    """Let weights that were averaged after the last epoch compete with every epoch's."""
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    if not any(isinstance(callback, StochasticWeightAveraging) for callback in callbacks):
        return
    (errors,) = trainer.validate(model, experiment.datamodule, verbose=False)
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
