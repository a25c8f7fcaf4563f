"""`lfno inspect RUN`."""

import math

from lfno.cli.test import open_run
from lfno.errors import InputError
from lfno.inference import equation
from lfno.inference.linearisation import OperatingPoint
from lfno.operators.field_picard import FieldPicard
from lfno.operators.picard import Picard
from lfno.reporting import inspection, plots


def run(chosen: dict[str, str], arguments: list[str]) -> None:
    """Print a run's modes, and draw what it has learned into its folder."""
    run, experiment, surrogate = open_run("inspect", chosen, arguments)
    splits, operator = experiment.datamodule.splits, surrogate.operator
    if isinstance(operator, Picard):
        point = OperatingPoint(surrogate)
        _print_modes(operator, point)
        figures = {
            "nonlinearity": inspection.plot_nonlinearity(
                surrogate, point, splits.test, splits.spacing[0]
            )
        }
        if surrogate.spec.channels("forcing"):
            figures["bode"] = inspection.plot_bode(point)
    elif isinstance(operator, FieldPicard):
        faces = ", ".join(end for ends in operator.box.ends for end in ends)
        print(*equation.describe(surrogate), f"boundary: {faces}", sep="\n")
        figures = {"spectrum": inspection.plot_spectrum(operator)}
    elif inspection.pole_banks(surrogate):
        figures = {
            "poles": inspection.plot_poles(surrogate),
            "parts": inspection.plot_parts(surrogate, splits.test[:1], splits.spacing),
        }
    else:
        raise InputError(
            f"{type(operator).__name__} has no poles to inspect; `lno`, `lfno` and `picard` do."
        )
    for name, figure in figures.items():
        print(f"{name:14}{plots.save(figure, run.folder / f'{name}.png')}")


def _print_modes(operator: Picard, point: OperatingPoint) -> None:
    tanh, square, cube = operator.units
    print(
        f"{point.size} states; {tanh} tanh, {square} square and {cube} cube units; "
        f"{operator.interpolation} interpolation\n"
    )
    print(f"{'natural frequency':>32}{'damping ratio':>16}{'share':>8}")
    for mode in point.modes():
        hertz = mode.frequency / (2 * math.pi)
        print(f"{mode.frequency:11.5g} rad/s{hertz:12.5g} Hz{mode.damping:16.4f}{mode.share:8.1%}")
    print()
