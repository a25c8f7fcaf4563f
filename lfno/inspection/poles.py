"""The poles of an operator's pole-residue layers, and the parts of its response."""

import numpy as np
import torch
from matplotlib.figure import Figure

from datamodules import Splits
from lfno.core.poles import PoleBank
from lfno.data import Trajectories
from lfno.errors import InputError
from lfno.inference.surrogate import Surrogate
from lfno.reporting.plots import label, panels, reciprocal
from lfno.verdict import Grade


def show(surrogate: Surrogate, splits: Splits, grade: Grade, anyway: bool) -> dict[str, Figure]:
    """Draw the layers' poles. They are no claim about the system, so any verdict allows it."""
    if not pole_banks(surrogate):
        raise InputError(
            f"{surrogate.blueprint.kind.__name__} has no poles, modes or equation to inspect."
        )
    first = splits.test[:1].in_time(slice(surrogate.spec.shape[0] if splits.warm_up else None))
    figures = {"poles": plot_poles(surrogate)}
    if surrogate.spec.has_time and not surrogate.spec.stepping:  # One frame has no transient.
        figures["parts"] = plot_parts(surrogate, first, splits.spacing)
    return figures


def pole_banks(surrogate: Surrogate) -> dict[str, PoleBank]:
    """Return the operator's poles by layer."""
    modules = surrogate.operator.named_modules()
    return {
        name.removesuffix(".bank"): bank for name, bank in modules if isinstance(bank, PoleBank)
    }


@torch.no_grad()
def plot_poles(surrogate: Surrogate) -> Figure:
    """Draw every pole, with an area that follows its peak gain."""
    units = surrogate.spec.units
    figure, ((axes,),) = panels(1, 1, (6.5, 4.5))
    for name, bank in pole_banks(surrogate).items():
        poles, residues = bank.poles_and_residues()
        gains = (residues.abs().amax(-2) / poles.real.abs()).flatten()
        axes.scatter(
            poles.real.flatten(),
            poles.imag.abs().flatten(),
            2 + 60 * gains / gains.max(),
            alpha=0.6,
            label=name,
        )
    axes.set_xscale("symlog", linthresh=0.1 / surrogate.spec.extent[0])
    axes.set_xlim(right=0)
    axes.set(xlabel=reciprocal("Re μ", units), ylabel=reciprocal("|Im μ|", units), title="Poles")
    axes.legend()
    return figure


@torch.no_grad()
def plot_parts(surrogate: Surrogate, sample: Trajectories, spacing: tuple[float, ...]) -> Figure:
    """Draw one prediction, its steady part (every transient switched off), and the rest."""
    spec = surrogate.spec
    full, steady = (
        surrogate.respond(sample, spacing, part=part)[0, 0] for part in ("full", "steady")
    )
    point = int(full.reshape(len(full), -1).std(0).argmax())  # In a field, the liveliest one.
    times = spacing[0] * np.arange(len(full))
    figure, rows = panels(3, 1, (8, 2.2))
    parts = {"prediction": full, "steady part": steady, "transient part": full - steady}
    for (axes,), (title, values) in zip(rows, parts.items(), strict=True):
        axes.plot(times, values.reshape(len(full), -1)[:, point])
        axes.set(title=title, ylabel=label(spec.names["response"][0], spec.units, "response"))
    rows[-1, 0].set_xlabel(label("time", spec.units, "axes"))
    return figure
