"""A field operator's equation, its profiles and its spectrum."""

import math

import numpy as np
import torch
from matplotlib.figure import Figure

from datamodules import Splits
from lfno.data import DataSpec
from lfno.dynamics.field_picard import FieldPicard
from lfno.inference import equation
from lfno.inference.surrogate import Surrogate
from lfno.reporting.plots import literal, panels, reciprocal
from lfno.verdict import Grade


def show(surrogate: Surrogate, splits: Splits, grade: Grade, anyway: bool) -> dict[str, Figure]:
    """Print an equation that holds. Wrong terms can mimic a system roughly, so no other."""
    if grade == "rough" and equation.explains_its_data(surrogate):
        print(
            "The verdict is rough, so the test does not confirm this equation. On the training "
            "data it leaves only noise. A prediction from a noisy frame carries that noise along."
        )
    elif grade != "good":
        print(f"No equation was found: the verdict is {grade}, so the terms are not the system's.")
        if not anyway:
            print("`--anyway` shows them.")
            return {}
    elif reason := equation.why_approximate(surrogate):
        print(f"This equation is an approximation: {reason}.")
    print(*equation.describe(surrogate), sep="\n")
    print(f"boundary: {equation.describe_boundary(surrogate)}")
    if units := [unit or "?" for unit in surrogate.spec.units.get("axes", ())]:
        print(f"units of time and space: {', '.join(units)}")
    _print_deviations(surrogate)
    figures = {"spectrum": plot_spectrum(surrogate.operator, surrogate.spec)}
    if profiles := equation.profiles(surrogate):
        figures["profiles"] = plot_profiles(profiles, surrogate.spec)
    return figures


def _print_deviations(surrogate: Surrogate) -> None:
    for name, side in equation.coefficients(surrogate).items():
        rows = [(term, x) for term, x in side.items() if not math.isnan(x.deviation)]
        if rows:
            print(f"\n{'coefficient':>14}{'deviation':>12}  term in the equation of {name}")
        for term, coefficient in rows:
            print(f"{coefficient.value:14.7g}{coefficient.deviation:12.2g}  {term}")
    print()


@torch.no_grad()
def plot_spectrum(operator: FieldPicard, spec: DataSpec) -> Figure:
    """Draw how fast each eigenfunction decays, and how fast it oscillates."""
    wavenumbers, poles = (x.numpy(force=True) for x in operator.poles())
    order = wavenumbers.argsort()
    figure, (both,) = panels(1, 2, (5.0, 4.0))
    parts = {"decay rate": -poles.real, "angular frequency": abs(poles.imag)}
    for axes, (meaning, rates) in zip(both, parts.items(), strict=True):
        for species, values in enumerate(rates, start=1):
            axes.plot(wavenumbers[order], values[order], ".-", label=f"species {species}")
        axes.set(
            xlabel=reciprocal("wavenumber", spec.units, 1),
            ylabel=reciprocal(meaning, spec.units),
            title="The linear derivatives",
        )
    both[0].legend()
    return figure


def plot_profiles(profiles: list[equation.Profile], spec: DataSpec) -> Figure:
    """Draw each coefficient that varies in space. In three dimensions, draw its middle slice."""
    figure, (row,) = panels(1, len(profiles), (5.0, 4.0))
    sides = zip(spec.shape[1:], spec.spacing[1:], strict=True)
    x, *others = (step * np.arange(points) for points, step in sides)
    for axes, (name, _, term, values) in zip(row, profiles, strict=True):
        if others:
            layers = np.atleast_3d(values)
            figure.colorbar(axes.pcolormesh(x, others[0], layers[..., layers.shape[2] // 2].T))
        else:
            axes.plot(x, values)
        axes.set(xlabel="x", ylabel="y" if others else name, title=literal(f"{name} in {term}"))
    return figure
