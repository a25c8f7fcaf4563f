"""A model beside measured data, in frequency."""

from typing import Any

import numpy as np
import scipy.signal
from matplotlib.figure import Figure

from lfno.reporting.evaluation import Evaluation
from lfno.reporting.inspection import transfer
from lfno.reporting.plots import MAX_CHANNELS_SHOWN, literal, panels

_FAINT = 1e-4  # Of an input's peak power. Below it, an incoherent estimate is only noise.


def cross_spectra(
    signals: np.ndarray, counted: np.ndarray, step: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return frequencies, and Welch's (frequency, channel, channel) of (sample, channel, time)."""
    runs = [sample[:, kept] for sample, kept in zip(signals, counted, strict=True)]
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
        [forcing, evaluation.truth[:, :outputs], evaluation.prediction[:, :outputs]], 1
    )
    hertz, spectra = cross_spectra(
        np.nan_to_num(signals), evaluation.counted, evaluation.spacing[0]
    )
    gains, coherence = frequency_response(spectra, inputs)
    power = np.diagonal(spectra, axis1=1, axis2=2)[:, :inputs].real
    dense = np.geomspace(hertz[0], hertz[-1], 600)
    pairs = [(i, o) for o in range(outputs) for i in range(inputs)][:MAX_CHANNELS_SHOWN]
    figure, rows = panels(3, len(pairs), (7, 2.5))
    for (gain, phase, below), (i, o) in zip(rows.T, pairs, strict=True):
        faint = (power[:, i] < _FAINT * power[:, i].max()) & (coherence[:, o] < 0.9)
        measured, modelled = (np.where(faint, np.nan, gains[:, i, k]) for k in (o, outputs + o))
        curves = {"measured": (hertz, measured, "k."), "model": (hertz, modelled, "C1-")}
        if system is not None:
            curves["linearisation"] = dense, transfer(system, 2 * np.pi * dense)[:, o, i], "C0--"
        for label, (at, values, style) in curves.items():
            gain.loglog(at, np.abs(values), style, markersize=3, label=label)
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
            xlabel="frequency (cycles per unit of time)",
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
        np.nan_to_num(evaluation.truth - evaluation.prediction),
    )
    figure, rows = panels(min(len(evaluation.names), MAX_CHANNELS_SHOWN), 2, (6, 3))
    for channel, (in_time, in_frequency) in enumerate(rows):
        in_time.plot(evaluation.times[counted], residual[sample, channel, counted], linewidth=0.5)
        in_time.set(xlabel="time", ylabel=literal(f"residual of {evaluation.names[channel]}"))
        both = np.stack([evaluation.truth[:, channel], residual[:, channel]], axis=1)
        hertz, spectra = cross_spectra(both, evaluation.counted, evaluation.spacing[0])
        in_frequency.loglog(hertz, spectra[:, 0, 0].real, "k", label="measured")
        in_frequency.loglog(hertz, spectra[:, 1, 1].real, label="residual")
        in_frequency.set(xlabel="frequency (cycles per unit of time)", ylabel="power density")
        in_frequency.legend()
    return figure
