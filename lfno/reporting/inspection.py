"""Pictures of what an operator has learned."""

from typing import cast

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.signal import StateSpace

from lfno.core import fixed_point
from lfno.core.interpolation import stage_inputs
from lfno.core.poles import PoleBank
from lfno.core.space.eigenbasis import laplacian
from lfno.data import INPUTS, Trajectories
from lfno.inference.linearisation import OperatingPoint
from lfno.inference.surrogate import Surrogate
from lfno.operators.field_picard import FieldPicard
from lfno.operators.picard import Picard
from lfno.reporting.plots import MAX_CHANNELS_SHOWN, literal, panels


def transfer(system: StateSpace, frequencies: np.ndarray) -> np.ndarray:
    """Return the response at some angular frequencies, as (frequency, output, input)."""
    resolvent = 1j * frequencies[:, None, None] * np.eye(len(system.A)) - system.A
    return system.C @ np.linalg.solve(resolvent, system.B[None]) + system.D


def plot_bode(point: OperatingPoint) -> Figure:
    """Draw the gain and phase of the linearisation, from each input to each output."""
    system, spec = point.system(), point.spec
    frequencies = np.geomspace(0.5 / spec.extent[0], np.pi / spec.spacing[0], 600)
    response = transfer(system, frequencies)
    figure, ((gain,), (phase,)) = panels(2, 1, (7, 3))
    for o, output in enumerate(spec.names["response"][:MAX_CHANNELS_SHOWN]):
        for i, name in enumerate(spec.names["forcing"][:MAX_CHANNELS_SHOWN]):
            gain.loglog(frequencies, np.abs(response[:, o, i]), label=literal(f"{name} → {output}"))
            phase.semilogx(frequencies, np.degrees(np.unwrap(np.angle(response[:, o, i]))))
    for axes in (gain, phase):
        axes.axvspan(spec.band, frequencies[-1], color="0.92", label="little data")
        axes.grid(alpha=0.3)
    gain.set(ylabel="gain", title="Linearisation about the equilibrium")
    phase.set(xlabel="angular frequency", ylabel="phase (degrees)")
    gain.legend()
    return figure


@torch.no_grad()
def plot_nonlinearity(
    surrogate: Surrogate, point: OperatingPoint, data: Trajectories, step: float
) -> Figure:
    """Draw the nonlinear terms along some trajectories, and the response to a constant forcing."""
    operator, names = cast(Picard, surrogate.operator), surrogate.spec.names
    signal, apart = surrogate.encode(data[:16].tensors(INPUTS), (data.response.shape[2],))
    start = operator.with_constant(apart.get("initial"), len(signal)) @ operator.start.double().T
    substeps = operator.substeps(step)
    drive = stage_inputs(signal.double(), operator.interpolation, substeps)
    states, outputs = fixed_point.march(point.model, start, drive, step / substeps)
    inputs = drive[:, :, 0]
    remainder = (
        point.model.rate(states, inputs) - (states - point.state) @ point.a.T - inputs @ point.b.T
    )
    response = surrogate.normalisers["response"].decode(outputs.mT)[:, 0]
    forced = "forcing" in names
    figure, (row,) = panels(1, 1 + forced, (5.5, 4))
    if forced:
        equivalent = (remainder @ torch.linalg.pinv(point.b).T)[..., 0] * surrogate.spec.statistics[
            "forcing"
        ].deviation[0]
        label = f"as an equivalent {names['forcing'][0]}"
        _draw_static_curve(row[1], surrogate, point)
    else:
        equivalent, label = remainder.norm(dim=-1), "size, in the model's state units"
    row[0].plot(response.T, equivalent.T, linewidth=0.5, color="tab:blue")
    row[0].set(
        xlabel=literal(names["response"][0]), ylabel=literal(label), title="The nonlinear terms"
    )
    return figure


def _draw_static_curve(axes: Axes, surrogate: Surrogate, point: OperatingPoint) -> None:
    """Follow the equilibrium both ways, for as long as it stays in the range seen in training."""
    units, names = surrogate.units, surrogate.spec.names
    statistics = surrogate.spec.statistics["forcing"]
    curve = {0.0: point.model.observe(point.state, point.inputs)}
    for end in (statistics.low[0], statistics.high[0]):
        state, inputs = point.state, point.inputs.clone()
        for level in np.linspace(0, (end - statistics.centre[0]) / statistics.deviation[0], 100):
            inputs[0] = level
            if (found := point.equilibrium(inputs, state)) is None:
                break
            state, output = found, point.model.observe(found, inputs)
            if not units["response"].in_range(units["response"].decode(output[None])):
                break
            curve[float(level)] = output
    levels = np.array(sorted(curve))
    response = (
        units["response"].decode(torch.stack([curve[level] for level in levels]))[:, 0].numpy()
    )
    forcing = statistics.centre[0] + statistics.deviation[0] * levels
    system = point.system()
    slope = (system.D - system.C @ np.linalg.pinv(system.A) @ system.B)[0, 0]
    axes.plot(forcing, response, label="model")
    axes.axline(
        (statistics.centre[0], response[levels == 0][0]),
        slope=slope,
        color="0.5",
        linestyle="--",
        label="linearisation",
    )
    axes.set(
        xlabel=literal(f"constant {names['forcing'][0]}"),
        ylabel=literal(names["response"][0]),
        title="Equilibria",
    )
    axes.legend()


@torch.no_grad()
def plot_spectrum(operator: FieldPicard) -> Figure:
    """Draw how fast each eigenfunction decays, or at second order how fast it oscillates."""
    eigenvalues = laplacian(operator.lines, operator.robin.abs())[1].sort().values
    rates = operator.rates(eigenvalues).rates ** (1 / operator.order) / operator.duration
    figure, ((axes,),) = panels(1, 1, (6.5, 4.5))
    moving = eigenvalues > 0
    for species, values in enumerate(rates, start=1):
        wavenumbers = eigenvalues[moving].sqrt() / operator.length
        axes.loglog(wavenumbers, values[moving], ".-", label=f"species {species}")
    label = "decay rate" if operator.order == 1 else "angular frequency"
    axes.set(xlabel="wavenumber", ylabel=label, title="The linear part")
    axes.legend()
    return figure


def pole_banks(surrogate: Surrogate) -> dict[str, PoleBank]:
    """Return the operator's poles by layer."""
    modules = surrogate.operator.named_modules()
    return {
        name.removesuffix(".bank"): bank for name, bank in modules if isinstance(bank, PoleBank)
    }


@torch.no_grad()
def plot_poles(surrogate: Surrogate) -> Figure:
    """Draw every pole, with an area that follows its peak gain."""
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
    axes.set(xlabel="Re μ", ylabel="|Im μ|", title="Poles")
    axes.legend()
    return figure


@torch.no_grad()
def plot_parts(surrogate: Surrogate, sample: Trajectories, spacing: tuple[float, ...]) -> Figure:
    """Draw one prediction, its steady part (every transient switched off), and the rest."""
    full, steady = (
        surrogate.respond(sample, spacing, part=part)[0, 0] for part in ("full", "steady")
    )
    point = int(full.reshape(len(full), -1).std(0).argmax())  # In a field, the liveliest one.
    times = spacing[0] * np.arange(len(full))
    figure, rows = panels(3, 1, (8, 2.2))
    parts = {"prediction": full, "steady part": steady, "transient part": full - steady}
    for (axes,), (title, values) in zip(rows, parts.items(), strict=True):
        axes.plot(times, values.reshape(len(full), -1)[:, point])
        axes.set(title=title, ylabel=literal(surrogate.spec.names["response"][0]))
    rows[-1, 0].set_xlabel("time")
    return figure
