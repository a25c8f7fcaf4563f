"""The pictures of one run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import LogFormatter

from lfno.data import Score, Units, unit_in
from lfno.files import atomic_write
from lfno.reporting.cuts import Cut, axis_name
from lfno.reporting.evaluation import Evaluation

MAX_CHANNELS_SHOWN = 8
_MARGINS = 0.95, 0.35, 0.55, 0.5  # Inches at a panel's left, right, bottom and top.
SCORE_LABELS = {"nrmse": "RMS error over the spread", "rel_l2": "relative L2 error"}


def panels(
    rows: int, columns: int, size: tuple[float, float] = (5.5, 2.8), **options: Any
) -> tuple[Figure, np.ndarray]:
    """Return a figure and its (row, column) axes. It never touches pyplot's global state."""
    figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def _quick_panels(rows: int, columns: int, size: tuple[float, float]) -> tuple[Figure, np.ndarray]:
    """Return `panels` with fixed margins, for the pictures of every fit. Fitting them is slow."""
    figure, (left, right, bottom, top) = Figure((size[0] * columns, size[1] * rows)), _MARGINS
    width, height = figure.get_size_inches()
    layout = {
        "left": left / width,
        "right": 1 - right / width,
        "bottom": bottom / height,
        "top": 1 - top / height,
        "wspace": (left + right) / (size[0] - left - right),
        "hspace": (bottom + top) / (size[1] - bottom - top),
    }
    return figure, figure.subplots(rows, columns, squeeze=False, gridspec_kw=layout)


def literal(text: str) -> str:
    """Keep a user's text from being read as matplotlib's mathematics."""
    return text.replace("$", r"\$")


def label(text: str, units: Units, role: str, index: int = 0) -> str:
    """Add the unit of a channel, or of one of the "axes", if it is known."""
    unit = unit_in(units, role, index)
    return literal(f"{text} ({unit})" if unit else text)


def axis_label(evaluation: Evaluation, axis: int) -> str:
    """Label time, which is axis 0, or a space axis."""
    return label(axis_name(axis) if axis else "time", evaluation.units, "axes", axis)


def output_label(evaluation: Evaluation, channel: int, prefix: str = "") -> str:
    """Label an output, or with a prefix something in its unit."""
    text = f"{prefix} {evaluation.names[channel]}".lstrip()
    return label(text, evaluation.units, "response", channel)


def reciprocal(text: str, units: Units, axis: int = 0) -> str:
    """Add one over an axis's unit, if it is known."""
    unit = unit_in(units, "axes", axis)
    return literal(f"{text} (1/{unit})" if unit else text)


def save(figure: Figure, path: Path, dpi: int = 110) -> Path:
    """Write a PNG or a PDF file."""
    with atomic_write(path) as file:
        figure.savefig(file, format=path.suffix.removeprefix("."), dpi=dpi)
    return path


def plot_curve(curve: dict[str, np.ndarray], score: Score) -> Figure:
    """Draw the training loss and the validation error."""
    figure, ((axes,),) = _quick_panels(1, 1, (6.5, 4))
    for name in ("train/loss", f"val/{score}"):
        known = np.isfinite(curve[name])
        axes.semilogy(curve["epoch"][known], curve[name][known], ".-", markersize=3, label=name)
    axes.yaxis.set_major_formatter("{x:g}")  # Typesetting powers of ten is slow to start.
    axes.yaxis.set_minor_formatter(_Digits(labelOnlyBase=False))
    axes.set(xlabel="epoch", ylabel=SCORE_LABELS[score])
    axes.legend()
    return figure


class _Digits(LogFormatter):
    """Labels the ticks that Matplotlib would, in plain digits."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:g}" if super().__call__(x, pos) else ""


def plot_predictions(evaluation: Evaluation) -> Figure:
    """Draw the median and the worst test sample, beside their errors."""
    channels = range(min(len(evaluation.names), MAX_CHANNELS_SHOWN))
    cases = [
        (*case, channel) for case in evaluation.typical_and_worst().items() for channel in channels
    ]
    planes = len(evaluation.spacing) - 1 + evaluation.has_time > 1
    columns, size = (3, (4.5, 3.2)) if planes else (2, (6.0, 3.0))
    figure, rows = _quick_panels(len(cases), columns, size)
    for row, (rank, sample, channel) in zip(rows, cases, strict=True):
        if planes:
            cut = Cut.plane(evaluation, sample)
            _draw_planes(row, cut, channel)
        else:
            cut = Cut.line(evaluation, sample, channel)
            _draw_lines(row, cut, channel)
        name = ", ".join(filter(None, [output_label(evaluation, channel), literal(cut.place)]))
        row[0].set_title(f"{name}, {rank} sample: error {evaluation.errors[sample]:.2g}")
    return figure


def _draw_lines(row: Sequence[Axes], cut: Cut, channel: int) -> None:
    evaluation, (axis,) = cut.evaluation, cut.axes
    truth, prediction = (cut.of(x, channel) for x in (evaluation.truth, evaluation.prediction))
    points, along = cut.points(axis), axis_label(evaluation, axis)
    row[0].plot(points, truth, color="black", label="truth")
    row[0].plot(points, prediction, "--", color="tab:orange", label="prediction")
    row[0].set(xlabel=along, ylabel=output_label(evaluation, channel))
    row[0].legend(loc="upper right")
    row[1].plot(points, prediction - truth, color="tab:red")
    row[1].set(xlabel=along, title="prediction - truth")


def _draw_planes(row: Sequence[Axes], cut: Cut, channel: int) -> None:
    evaluation = cut.evaluation
    truth, prediction = (cut.of(x, channel) for x in (evaluation.truth, evaluation.prediction))
    error = prediction - truth
    reach, values = max(np.abs(finite_span(error))), Normalize(*finite_span(truth))
    pictures = {
        "truth": (truth, "viridis", values),
        "prediction": (prediction, "viridis", values),
        "prediction - truth": (error, "RdBu_r", Normalize(-reach, reach)),
    }
    for axes, (title, picture) in zip(row, pictures.items(), strict=True):
        axes.figure.colorbar(draw_plane(axes, cut, *picture), ax=axes)
        axes.set_title(title)


def draw_plane(
    axes: Axes, cut: Cut, values: np.ndarray, colours: str, scale: Normalize
) -> AxesImage:
    """Draw the values of a cut with two axes, each cell centred on its grid point."""
    edges: Any = []
    for axis in cut.axes:
        points, half = cut.points(axis), cut.evaluation.spacing[axis] / 2
        edges += [points[0] - half, points[-1] + half]
    across, up = (axis_label(cut.evaluation, axis) for axis in cut.axes)
    axes.set(xlabel=across, ylabel=up)
    aspect: Any = "auto" if 0 in cut.axes else "equal"
    return axes.imshow(values.T, colours, scale, origin="lower", aspect=aspect, extent=edges)


def finite_span(values: np.ndarray) -> tuple[float, float]:
    """Return the least and the greatest value that is finite."""
    finite = values[np.isfinite(values)]
    return (finite.min(), finite.max()) if finite.size else (0.0, 1.0)
