"""The pictures of one run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lfno.data import Score, Units, unit_in
from lfno.files import atomic_write
from lfno.reporting.evaluation import Evaluation

MAX_CHANNELS_SHOWN = 8
SCORE_LABELS = {"nrmse": "RMS error over the spread", "rel_l2": "relative L2 error"}


def panels(
    rows: int, columns: int, size: tuple[float, float] = (5.5, 2.8)
) -> tuple[Figure, np.ndarray]:
    """Return a figure and its (row, column) axes. It never touches pyplot's global state."""
    figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def literal(text: str) -> str:
    """Keep a user's text from being read as matplotlib's mathematics."""
    return text.replace("$", r"\$")


def label(text: str, units: Units, role: str, index: int = 0) -> str:
    """Add the unit of a channel, or of one of the "axes", if it is known."""
    unit = unit_in(units, role, index)
    return literal(f"{text} ({unit})" if unit else text)


def reciprocal(text: str, units: Units, axis: int = 0) -> str:
    """Add one over an axis's unit, if it is known."""
    unit = unit_in(units, "axes", axis)
    return literal(f"{text} (1/{unit})" if unit else text)


def save(figure: Figure, path: Path) -> Path:
    """Write a PNG file."""
    with atomic_write(path) as file:
        figure.savefig(file, format="png", dpi=110)
    return path


def plot_curve(curve: dict[str, np.ndarray], score: Score) -> Figure:
    """Draw the training loss and the validation error."""
    figure, ((axes,),) = panels(1, 1, (6.5, 4))
    for name in ("train/loss", f"val/{score}"):
        known = np.isfinite(curve[name])
        axes.semilogy(curve["epoch"][known], curve[name][known], ".-", markersize=3, label=name)
    axes.set(xlabel="epoch", ylabel=SCORE_LABELS[score])
    axes.legend()
    return figure


def plot_predictions(evaluation: Evaluation) -> Figure:
    """Draw the median and the worst test sample, beside their errors."""
    channels = range(min(len(evaluation.names), MAX_CHANNELS_SHOWN))
    cases = [
        (*case, channel) for case in evaluation.typical_and_worst().items() for channel in channels
    ]
    time = label("time", evaluation.units, "axes")
    fields = len(evaluation.spacing) > 1
    figure, rows = panels(len(cases), 3, (4, 3)) if fields else panels(len(cases), 2)
    for row, (rank, sample, channel) in zip(rows, cases, strict=True):
        truth, prediction = (
            evaluation.truth[sample, channel],
            evaluation.prediction[sample, channel],
        )
        name = label(evaluation.names[channel], evaluation.units, "response", channel)
        if fields:
            draw_fields(row, truth, prediction, evaluation)
        else:
            times, truth, prediction = (
                x[evaluation.counted[sample]] for x in (evaluation.times, truth, prediction)
            )
            row[0].plot(times, truth, color="black", label="truth")
            row[0].plot(times, prediction, "--", color="tab:orange", label="prediction")
            row[0].set(xlabel=time, ylabel=name)
            row[0].legend(loc="upper right")
            row[1].plot(times, prediction - truth, color="tab:red")
            row[1].set(xlabel=time, title="prediction - truth")
        row[0].set_title(f"{name}, {rank} sample: error {evaluation.errors[sample]:.2g}")
    return figure


def draw_fields(
    row: Sequence[Axes], truth: np.ndarray, prediction: np.ndarray, evaluation: Evaluation
) -> None:
    """Draw truth, prediction and error over time and space, or over two space axes at the end."""
    shown = (1, 2) if truth.ndim > 2 else (0, 1)
    labels = [label(("time", "x", "y")[axis], evaluation.units, "axes", axis) for axis in shown]
    steps = [evaluation.spacing[axis] for axis in shown]
    if truth.ndim > 2:
        plane: Any = (-1, slice(None), slice(None), *(size // 2 for size in truth.shape[3:]))
        truth, prediction = truth[plane], prediction[plane]
    error = prediction - truth
    reach, span = max(np.abs(_finite_span(error))), _finite_span(truth)
    pictures = {
        "truth": (truth, "viridis", span),
        "prediction": (prediction, "viridis", span),
        "prediction - truth": (error, "RdBu_r", (-reach, reach)),
    }
    extent = 0, steps[0] * max(truth.shape[0] - 1, 1), 0, steps[1] * (truth.shape[1] - 1)
    for axes, (title, (values, colours, (low, high))) in zip(row, pictures.items(), strict=True):
        image = axes.imshow(
            values.T, colours, vmin=low, vmax=high, origin="lower", aspect="auto", extent=extent
        )
        axes.set(xlabel=labels[0], ylabel=labels[1], title=title)
        axes.figure.colorbar(image, ax=axes)


def _finite_span(values: np.ndarray) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    return (finite.min(), finite.max()) if finite.size else (0.0, 1.0)
