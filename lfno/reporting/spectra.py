"""A model beside measured data, in frequency."""

from typing import Any

import numpy as np
import scipy.signal
import torch
from matplotlib.figure import Figure

from lfno.data import bridge_gaps, unit_in
from lfno.inference.linearisation import transfer
from lfno.reporting.evaluation import Evaluation
from lfno.reporting.plots import MAX_CHANNELS_SHOWN, label, literal, panels

_FAINT = 1e-4  # Of an input's peak power. Below it, an incoherent estimate is only noise.
_MOST_SAMPLES = 64  # That a spectrum is averaged over.


def cross_spectra(
    signals: np.ndarray, counted: np.ndarray, step: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return frequencies, and Welch's (frequency, channel, channel) of (sample, channel, time)."""
    pairs = zip(signals[:_MOST_SAMPLES], counted[:_MOST_SAMPLES], strict=True)
    runs = [sample[:, kept] for sample, kept in pairs]
    segment = max(4, min(min(x.shape[1] for x in runs), sum(x.shape[1] for x in runs) // 8, 2048))
    total: Any = 0
    for run in runs:
        frequencies, spectra = scipy.signal.csd(run[:, None], run[None], 1 / step, nperseg=segment)
        total = total + spectra * run.shape[1]
    return frequencies[1:], np.moveaxis(total, -1, 0)[1:] / sum(x.shape[1] for x in runs)


def frequency_response(spectra: np.ndarray, inputs: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the H₁ estimate as (frequency, input, output), and each output's coherence."""
    cross = spectra[:, :inputs, inputs:]
    gains = np.linalg.pinv(spectra[:, :inputs, :inputs], hermitian=True) @ cross
    power = np.diagonal(spectra, axis1=1, axis2=2)[:, inputs:].real
    return gains, (cross.conj() * gains).sum(1).real / np.maximum(power, 1e-300)


def plot_frequency_response(
    evaluation: Evaluation, forcing: np.ndarray, names: list[str], system: Any = None
) -> Figure:
    """Overlay the measured response, the same estimate from the model's output, and a `system`."""
    inputs, outputs = forcing.shape[1], min(len(evaluation.names), MAX_CHANNELS_SHOWN)
    signals = np.concatenate(
        [forcing, _measured(evaluation)[:, :outputs], evaluation.prediction[:, :outputs]], 1
    )
    hertz, spectra = cross_spectra(
        np.nan_to_num(signals, posinf=0, neginf=0), evaluation.counted, evaluation.spacing[0]
    )
    gains, coherence = frequency_response(spectra, inputs)
    power = np.diagonal(spectra, axis1=1, axis2=2)[:, :inputs].real
    dense = np.geomspace(hertz[0], hertz[-1], 600)
    shown = min(inputs, MAX_CHANNELS_SHOWN)
    figure, rows = panels(3 * outputs, shown, (7, 2.5) if outputs * shown == 1 else (5, 1.8))
    for o, i in np.ndindex(outputs, shown):
        gain, phase, below = rows[3 * o : 3 * o + 3, i]
        faint = (power[:, i] < _FAINT * power[:, i].max()) & (coherence[:, o] < 0.9)
        measured, modelled = (np.where(faint, np.nan, gains[:, i, k]) for k in (o, outputs + o))
        curves = {"measured": (hertz, measured, "k."), "model": (hertz, modelled, "C1-")}
        if system is not None:
            curves["linearisation"] = dense, transfer(system, 2 * np.pi * dense)[:, o, i], "C0--"
        for source, (at, values, style) in curves.items():
            gain.loglog(at, np.abs(values), style, markersize=3, label=source)
            # The wrap lies between the right angles, at which phases settle.
            degrees = (np.angle(values, deg=True) + 225) % 360 - 225
            phase.semilogx(at, degrees, style, markersize=3)
        below.semilogx(hertz, coherence[:, o], "k")
        for axes in (gain, phase, below):
            axes.set_xlim(hertz[0] / 1.1, hertz[-1] * 1.1)
        if faint.any():
            below.fill_between(hertz, 1.05, where=faint, color="0.92", label="little input")
            below.legend()
        gain.set(ylabel="gain", title=literal(f"{names[i]} → {evaluation.names[o]}"))
        phase.set(ylabel="phase (degrees)")
        below.set(
            xlabel=_frequency_label(evaluation),
            ylabel="measured coherence",
            ylim=(0, 1.05),
        )
        gain.legend()
    return figure


def plot_residual(evaluation: Evaluation) -> Figure:
    """Draw what the model leaves of a typical sample, and its spectrum beside the response's."""
    sample = evaluation.typical_and_worst()["median"]
    counted, residual = (
        evaluation.counted[sample],
        np.nan_to_num(evaluation.truth - evaluation.prediction, posinf=0, neginf=0),
    )
    measured, units = _measured(evaluation), evaluation.units
    figure, rows = panels(min(len(evaluation.names), MAX_CHANNELS_SHOWN), 2, (6, 3))
    for channel, (in_time, in_frequency) in enumerate(rows):
        in_time.plot(evaluation.times[counted], residual[sample, channel, counted], linewidth=0.5)
        in_time.set(
            xlabel=label("time", units, "axes"),
            ylabel=label(f"residual of {evaluation.names[channel]}", units, "response", channel),
        )
        both = np.stack([measured[:, channel], residual[:, channel]], axis=1)
        hertz, spectra = cross_spectra(both, evaluation.counted, evaluation.spacing[0])
        in_frequency.loglog(hertz, spectra[:, 0, 0].real, "k", label="measured")
        in_frequency.loglog(hertz, spectra[:, 1, 1].real, label="residual")
        in_frequency.set(xlabel=_frequency_label(evaluation), ylabel="power density")
        in_frequency.legend()
    return figure


def _measured(evaluation: Evaluation) -> np.ndarray:
    return bridge_gaps(torch.from_numpy(evaluation.truth)).numpy()


def _frequency_label(evaluation: Evaluation) -> str:
    unit = unit_in(evaluation.units, "axes", 0)
    return (
        "frequency (Hz)"
        if unit == "s"
        else literal(f"frequency (cycles per {unit or 'unit of time'})")
    )
