"""`lfno inspect RUN`."""

import math
from contextlib import suppress

from matplotlib.figure import Figure

from datamodules import SimulatedData, Splits
from lfno.cli.test import open_run
from lfno.errors import InputError
from lfno.inference import equation
from lfno.inference.linearisation import OperatingPoint, linearise
from lfno.inference.surrogate import Surrogate
from lfno.operators.field_picard import FieldPicard
from lfno.operators.picard import Picard
from lfno.reporting import inspection, plots, spectra
from lfno.reporting.evaluation import Evaluation


def run(chosen: dict[str, str], arguments: list[str]) -> None:
    """Print what a run has learned, and draw it into the run's folder."""
    run, experiment, surrogate = open_run("inspect", chosen, arguments)
    splits, spec = experiment.datamodule.splits, surrogate.spec
    measured = not isinstance(experiment.datamodule, SimulatedData)
    figures = {}
    if measured and len(spec.shape) == 1 and spec.channels("forcing"):
        figures = _beside_the_data(surrogate, splits)
    try:
        figures |= _of_the_model(surrogate, splits)
    except InputError as error:
        if not figures:
            raise
        print(error)
    for name, figure in figures.items():
        print(f"{name:20}{plots.save(figure, run.folder / f'{name}.png')}")


def _beside_the_data(surrogate: Surrogate, splits: Splits) -> dict[str, Figure]:
    test, system = splits.test.in_memory()[:64], None
    assert test.forcing is not None
    evaluation, names = Evaluation.of(surrogate, test, splits.spacing), surrogate.spec.names
    with suppress(InputError):
        system = linearise(surrogate)
    return {
        "frequency_response": spectra.plot_frequency_response(
            evaluation, test.forcing.numpy(), names["forcing"], system
        ),
        "residual": spectra.plot_residual(evaluation),
    }


def _of_the_model(surrogate: Surrogate, splits: Splits) -> dict[str, Figure]:
    operator = surrogate.operator
    if isinstance(operator, Picard):
        point, some = OperatingPoint(surrogate), splits.test[:16].in_time(slice(2**14))
        _print_modes(operator, point)
        figures = {
            "nonlinearity": inspection.plot_nonlinearity(surrogate, point, some, splits.spacing[0])
        }
        return figures | (
            {"bode": inspection.plot_bode(point)} if surrogate.spec.channels("forcing") else {}
        )
    if isinstance(operator, FieldPicard):
        faces = ", ".join(end for ends in operator.box.ends for end in ends)
        print(*equation.describe(surrogate), f"boundary: {faces}", sep="\n")
        return {"spectrum": inspection.plot_spectrum(operator)}
    if not inspection.pole_banks(surrogate):
        raise InputError(
            f"{type(operator).__name__} has no poles to inspect; `lno`, `lfno` and `picard` do."
        )
    first = splits.test[:1].in_time(slice(surrogate.spec.shape[0] if splits.warm_up else None))
    return {
        "poles": inspection.plot_poles(surrogate),
        "parts": inspection.plot_parts(surrogate, first, splits.spacing),
    }


def _print_modes(operator: Picard, point: OperatingPoint) -> None:
    tanh, square, cube = operator.units
    ensemble = f"The first of {len(operator.members)} members: " * bool(operator.peers)
    print(
        f"{ensemble}{point.size} states; {tanh} tanh, {square} square and {cube} cube units; "
        f"{operator.interpolation} interpolation\n"
    )
    print(f"{'natural frequency':>32}{'damping ratio':>16}{'share':>8}")
    for mode in point.modes():
        hertz = mode.frequency / (2 * math.pi)
        print(f"{mode.frequency:11.5g} rad/s{hertz:12.5g} Hz{mode.damping:16.4f}{mode.share:8.1%}")
    print()
