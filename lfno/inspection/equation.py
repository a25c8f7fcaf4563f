"""A field operator's equation and spectrum."""

import torch
from matplotlib.figure import Figure

from datamodules import Splits
from lfno.core.space.eigenbasis import laplacian
from lfno.data import DataSpec
from lfno.inference.equation import describe
from lfno.inference.surrogate import Surrogate
from lfno.operators.field_picard import FieldPicard
from lfno.reporting.plots import panels, reciprocal
from lfno.verdict import Grade


def show(surrogate: Surrogate, splits: Splits, grade: Grade, anyway: bool) -> dict[str, Figure]:
    """Print the equation of a good fit. Wrong terms can mimic a system roughly, so no other's."""
    if grade != "good":
        print(f"No equation was found: the fit is {grade}, so its terms are not the system's.")
        if not anyway:
            print("`--anyway` shows them.")
            return {}
    operator = surrogate.operator
    faces = ", ".join(end for ends in operator.box.ends for end in ends)
    print(*describe(surrogate), f"boundary: {faces}", sep="\n")
    if units := [unit or "?" for unit in surrogate.spec.units.get("axes", ())]:
        print(f"units of time and space: {', '.join(units)}")
    return {"spectrum": plot_spectrum(operator, surrogate.spec)}


@torch.no_grad()
def plot_spectrum(operator: FieldPicard, spec: DataSpec) -> Figure:
    """Draw how fast each eigenfunction decays, or at second order how fast it oscillates."""
    eigenvalues = laplacian(operator.lines, operator.robin.abs())[1].sort().values
    rates = operator.rates(eigenvalues).rates ** (1 / operator.order) / operator.duration
    figure, ((axes,),) = panels(1, 1, (6.5, 4.5))
    moving = eigenvalues > 0
    for species, values in enumerate(rates, start=1):
        wavenumbers = eigenvalues[moving].sqrt() / operator.length
        axes.loglog(wavenumbers, values[moving], ".-", label=f"species {species}")
    meaning = "decay rate" if operator.order == 1 else "angular frequency"
    axes.set(
        xlabel=reciprocal("wavenumber", spec.units, 1),
        ylabel=reciprocal(meaning, spec.units),
        title="The linear part",
    )
    axes.legend()
    return figure
