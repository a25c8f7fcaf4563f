"""A state-space model's modes, frequency response and nonlinearity."""

import math
from collections import Counter
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from datamodules import Splits
from lfno.data import INPUTS, Trajectories
from lfno.dynamics import fixed_point
from lfno.dynamics.picard import Picard
from lfno.estimates import Estimate, HasConstants
from lfno.inference.linearisation import OperatingPoint
from lfno.inference.rigs.modes import delay_estimates, frequency_response, modes_of
from lfno.inference.surrogate import Surrogate
from lfno.inspection.horizons import plot_horizons
from lfno.reporting.plots import MAX_CHANNELS_SHOWN, label, panels, reciprocal
from lfno.verdict import Grade

_UNDAMPED = 5e-5  # A damping ratio nearer to zero than this prints as zero.
_BAND = 2  # Deviations to either side of a Bode plot's curves.
_WIDEST_FACTOR = 100.0  # A gain that is less certain than this is unknown.


def show(surrogate: Surrogate, splits: Splits, grade: Grade, anyway: bool) -> dict[str, Figure]:
    """Print the modes, unless the fit failed, and draw the model."""
    if grade == "failed" and not anyway:
        print("The modes of a failed fit say nothing of the system. `--anyway` shows them.")
        return {}
    if grade != "good":
        print(f"The fit is {grade}: these are the model's modes, and may not be the system's.")
    point, some = OperatingPoint(surrogate), splits.test[:16].in_time(slice(2**14))
    _print_form(surrogate)
    _print_modes(surrogate)
    figures = {
        "nonlinearity": plot_nonlinearity(surrogate, point, some, splits.spacing[0]),
        "horizon": plot_horizons(surrogate, splits.test, splits.spacing[0]),
    }
    return figures | ({"bode": plot_bode(surrogate)} if surrogate.spec.channels("forcing") else {})


def _print_form(surrogate: Surrogate) -> None:
    operator: Picard = surrogate.operator
    counts = Counter(unit.name for unit in operator.units)
    units = ", ".join(f"{count} {name}" for name, count in counts.items()) or "no"
    ensemble = f"The first of {len(operator.members)} members: " if operator.peers else ""
    size = len(operator.dynamics)
    print(f"{ensemble}{size} states; {units} units; {operator.interpolation} interpolation")
    if operator.integrators:
        print(f"{operator.integrators} integrator(s)")
    constants = operator.constants() if isinstance(operator, HasConstants) else {}
    for name, constant in constants.items():
        print(f"{name:20}{constant.value:.6g}{_give_or_take(constant)}")
    for name, delay in delay_estimates(surrogate).items():
        pair, unit = name.removeprefix("delay "), f" {_time_unit(surrogate)}"
        print(f"dead time {pair}: {delay.value:.4g}{unit}{_give_or_take(delay, unit)}")


def _print_modes(surrogate: Surrogate) -> None:
    unit = _time_unit(surrogate)
    cyclic = "Hz" if unit == "s" else f"/{unit}"
    heading = "   deviations of frequency and damping" if surrogate.uncertainty else ""
    print(f"\n{'natural frequency':>32}{'damping ratio':>16}{'share':>8}{heading}")
    for mode in modes_of(surrogate):
        if mode.is_integrator:
            print(f"{'integrator':>32}{'':16}{mode.share:8.1%}")
            continue
        frequency, damping = mode.frequency, mode.damping
        deviations = _give_or_take(frequency, f" rad/{unit}").rjust(21)
        if mode.oscillates:
            deviations += _give_or_take(damping).rjust(13)
        print(
            f"{frequency.value:11.5g} rad/{unit}{frequency.value / (2 * math.pi):12.5g} {cyclic}"
            f"{damping.value:16.4f}{mode.share:8.1%}{deviations}".rstrip(),
            *(["Unstable"] if damping.value < -_UNDAMPED else []),
        )
    print()


def _time_unit(surrogate: Surrogate) -> str:
    return surrogate.spec.unit("axes", 0) or "s"  # A file's times are converted on reading.


def _give_or_take(estimate: Estimate, unit: str = "") -> str:
    return "" if math.isnan(estimate.deviation) else f" ± {estimate.deviation:.2g}{unit}"


def plot_bode(surrogate: Surrogate) -> Figure:
    """Draw the gain and phase of the linearisation, from each input to each output."""
    spec = surrogate.spec
    frequencies = np.geomspace(0.5 / spec.extent[0], np.pi / spec.spacing[0], 600)
    response, of_gain, of_phase = frequency_response(surrogate, frequencies)
    factors = np.exp(np.minimum(_BAND * of_gain, math.log(_WIDEST_FACTOR)))
    turns = np.degrees(np.minimum(_BAND * of_phase, np.pi))
    inputs = spec.names["forcing"][:MAX_CHANNELS_SHOWN]
    figure, rows = panels(2, len(inputs), (7, 3))
    for i, (gain, phase) in enumerate(rows.T):
        for o, output in enumerate(spec.names["response"][:MAX_CHANNELS_SHOWN]):
            source = label(inputs[i], spec.units, "forcing", i)
            pair = f"{source} → {label(output, spec.units, 'response', o)}"
            size, factor, turn = np.abs(response[:, o, i]), factors[:, o, i], turns[:, o, i]
            angle = np.degrees(np.unwrap(np.angle(response[:, o, i])))
            gain.loglog(frequencies, size, color=f"C{o}", label=pair)
            phase.semilogx(frequencies, angle, color=f"C{o}")
            shading: dict[str, Any] = {"color": f"C{o}", "alpha": 0.3, "linewidth": 0}
            gain.fill_between(frequencies, size / factor, size * factor, **shading)
            phase.fill_between(frequencies, angle - turn, angle + turn, **shading)
        for axes in (gain, phase):
            axes.axvspan(spec.band, frequencies[-1], color="0.92", zorder=0, label="little data")
            axes.grid(alpha=0.3)
        bands = "" if np.isnan(of_gain).all() else f", ± {_BAND} deviations"
        gain.set(ylabel="gain", title=f"Linearisation about the equilibrium{bands}")
        phase.set(xlabel=reciprocal("angular frequency", spec.units), ylabel="phase (degrees)")
        gain.legend()
    return figure


@torch.no_grad()
def plot_nonlinearity(
    surrogate: Surrogate, point: OperatingPoint, data: Trajectories, step: float
) -> Figure:
    """Draw the nonlinear terms along some trajectories, and the response to a constant forcing."""
    operator: Picard = surrogate.operator
    names, units = surrogate.spec.names, surrogate.spec.units
    signal, apart = surrogate.encode(data[:16].tensors(INPUTS), (data.response.shape[2],))
    start = operator.with_constant(apart.get("initial"), len(signal)) @ operator.start.double().T
    substeps = operator.substeps(step)
    drive = operator.drive(signal.double(), step)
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
        meaning = label(f"as an equivalent {names['forcing'][0]}", units, "forcing")
        _draw_static_curve(row[1], surrogate, point)
    else:
        equivalent, meaning = remainder.norm(dim=-1), "size, in the model's state units"
    row[0].plot(response.T, equivalent.T, linewidth=0.5, color="tab:blue")
    row[0].set(
        xlabel=label(names["response"][0], units, "response"),
        ylabel=meaning,
        title="The nonlinear terms",
    )
    return figure


def _draw_static_curve(axes: Axes, surrogate: Surrogate, point: OperatingPoint) -> None:
    """Follow the equilibrium both ways, for as long as it stays in the range seen in training."""
    names, units = surrogate.spec.names, surrogate.spec.units
    normaliser = surrogate.normalisers["response"]
    statistics = surrogate.spec.statistics["forcing"]
    curve = {0.0: point.model.observe(point.state, point.inputs)}
    for end in (statistics.low[0], statistics.high[0]):
        state, inputs = point.state, point.inputs.clone()
        for level in np.linspace(0, (end - statistics.centre[0]) / statistics.deviation[0], 100):
            inputs[[tap.input == 0 for tap in point.taps]] = level
            if (found := point.equilibrium(inputs, state)) is None:
                break
            state, output = found, point.model.observe(found, inputs)
            if not normaliser.in_range(normaliser.decode(output[None])):
                break
            curve[float(level)] = output
    levels = np.array(sorted(curve))
    response = normaliser.decode(torch.stack([curve[level] for level in levels]))[:, 0].numpy()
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
        xlabel=label(f"constant {names['forcing'][0]}", units, "forcing"),
        ylabel=label(names["response"][0], units, "response"),
        title="Equilibria",
    )
    axes.legend()
