"""`lfno inspect RUN`."""

from contextlib import suppress

from matplotlib.figure import Figure

from datamodules import SimulatedData, Splits
from lfno.cli.test import retest
from lfno.errors import InputError
from lfno.inference.linearisation import linearise
from lfno.inference.surrogate import Surrogate
from lfno.inspection import VIEWS
from lfno.reporting import plots, spectra
from lfno.reporting.evaluation import Evaluation
from lfno.runs.scoring import print_verdict


def run(chosen: dict[str, str], arguments: list[str]) -> None:
    """Print a run's verdict and what it has learned, and draw that into the run's folder."""
    anyway = "--anyway" in arguments
    arguments = [word for word in arguments if word != "--anyway"]
    run, experiment, surrogate, results = retest("inspect", chosen, arguments)
    print_verdict(results.verdict)
    print()
    splits, spec = experiment.datamodule.splits, surrogate.spec
    measured = not isinstance(experiment.datamodule, SimulatedData)
    figures = {}
    if measured and len(spec.shape) == 1 and spec.shape[0] > 1 and spec.channels("forcing"):
        figures = _beside_the_data(surrogate, splits, results.evaluation)
    try:
        show = VIEWS[surrogate.traits.inspected_as]
        figures |= show(surrogate, splits, results.verdict.grade, anyway)
    except InputError as error:
        if not figures:
            raise
        print(error)
    for name, figure in figures.items():
        print(f"{name:20}{plots.save(figure, run.folder / f'{name}.png')}")


def _beside_the_data(
    surrogate: Surrogate, splits: Splits, evaluation: Evaluation
) -> dict[str, Figure]:
    forcing, system = splits.test.in_memory().tensors()["forcing"].numpy(), None
    with suppress(InputError):
        system = linearise(surrogate)
    names = surrogate.spec.names["forcing"]
    return {
        "frequency_response": spectra.plot_frequency_response(evaluation, forcing, names, system),
        "residual": spectra.plot_residual(evaluation),
    }
