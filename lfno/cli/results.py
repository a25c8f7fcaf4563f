"""The end of a fit: testing its best weights, and recording the results."""

from lightning.pytorch import Trainer

from lfno.cli.experiment import Experiment
from lfno.cli.test import print_scores, score
from lfno.inference import checkpoint
from lfno.reporting import plots
from lfno.reporting.run import Run
from lfno.training import OperatorModule, tracking


def finish(trainer: Trainer, model: OperatorModule, experiment: Experiment, run: Run) -> None:
    """Test the best weights, and write and print the results."""
    found = trainer.is_global_zero and trainer.checkpoint_callbacks and run.best.exists()
    if best := trainer.strategy.broadcast(
        checkpoint.read(run.best)["state_dict"] if found else None
    ):
        model.load_state_dict(best)
    steps = trainer.global_step
    scores, evaluation = score(trainer, model, experiment.datamodule)
    if not trainer.is_global_zero:
        return
    curve = run.read_curve()
    pictures = {
        "prediction": plots.save(plots.plot_predictions(evaluation), run.folder / "prediction.png"),
        "curve": plots.save(plots.plot_curve(curve), run.folder / "curve.png"),
    }
    metrics = scores | {
        "val/rel_l2": min((float(x) for x in curve["val/rel_l2"] if x >= 0), default=None),
        "train/seconds": float(curve["seconds"].max(initial=0)),
        "train/steps": steps,
    }
    tracking.log_results(
        trainer, metrics, pictures, run.best if experiment.config.log_checkpoint else None
    )
    run.write_metrics(metrics)
    print_scores(scores, evaluation)
    print(f"{'run folder':20}{run.folder}\n{'plot':20}{pictures['prediction']}")
