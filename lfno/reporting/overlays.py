"""Figures that set several models side by side, at the width of a journal's page."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from string import ascii_lowercase
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lfno.reporting.comparison import Contest
from lfno.reporting.cuts import Cut
from lfno.reporting.evaluation import Evaluation
from lfno.reporting.plots import (
    MAX_CHANNELS_SHOWN,
    SCORE_LABELS,
    axis_label,
    draw_plane,
    finite_span,
    literal,
    output_label,
    panels,
)

STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.titlelocation": "left",
    "axes.formatter.limits": (-4, 7),
    "axes.formatter.use_mathtext": True,
    "axes.formatter.useoffset": False,
    "axes.formatter.min_exponent": 3,  # On a logarithmic axis, 0.02 is written out.
    "legend.frameon": False,
    "lines.linewidth": 1,
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
}
"""Matplotlib's settings, for both drawing and saving these figures."""
_WIDTH, _COLUMNS = 7.0, 4  # Inches, and the most panels across them.
# Okabe and Ito's colours, which colour-blind readers can tell apart. Dashes do so in print.
_COLOURS = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"
_DASHES = "-", "--", "-.", ":"
_SCATTERED = 4000
_MOST_CROSSINGS = 60  # Of a line with its mean. More would print as a smear.
_SMALLEST = 0.05  # This share of errors lies near a change of sign, and may leave the scale.
_FEW_EPOCHS = 20  # A curve with fewer gets a dot for each.


@dataclass
class _Model:
    name: str
    line: dict[str, Any]
    evaluation: Evaluation

    def cut(self, like: Cut, channel: int) -> np.ndarray:
        """Return its prediction along a cut. Another model's sample may have another lead-in."""
        return replace(like, evaluation=self.evaluation).of(self.evaluation.prediction, channel)


def figures(contest: Contest) -> Iterator[tuple[str, Figure]]:
    """Yield every figure of one contest, by name. Each output has its own."""
    yield "curves", _plot_curves(contest)
    models = [
        _Model(literal(entry.name), _line(index), entry.evaluation)
        for index, entry in enumerate(contest.entries)
        if entry.evaluation
    ]
    if not models:
        return
    first = models[0].evaluation
    sample, space = first.typical_and_worst()["median"], len(first.spacing) - 1
    for channel in range(min(len(first.names), MAX_CHANNELS_SHOWN)):
        ending = f"-{channel + 1}" if len(first.names) > 1 else ""
        if space + first.has_time > 1:
            yield f"fields{ending}", _plot_fields(models, Cut.plane(first, sample), channel)
        if space or first.has_time:
            name = "trajectories" if first.has_time else "profiles"
            yield name + ending, _plot_lines(models, Cut.line(first, sample, channel), channel)
        yield f"scatter{ending}", _plot_scatter(models, channel)


def _line(index: int) -> dict[str, Any]:
    return {"color": _COLOURS[index % len(_COLOURS)], "linestyle": _DASHES[index % len(_DASHES)]}


def _title(titled: Iterable[tuple[Axes, str]]) -> None:
    """Letter the panels, so that a caption can point to them."""
    letters = itertools.chain(ascii_lowercase, map(str, itertools.count(len(ascii_lowercase) + 1)))
    for letter, (axes, text) in zip(letters, titled, strict=False):
        axes.set_title(f"({letter}) {text}")


def _legend(figure: Figure, axes: Axes) -> None:
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5)


def _plot_curves(contest: Contest) -> Figure:
    """Overlay every seed's training loss, and its validation error against epochs and time."""
    figure, (row,) = panels(1, 3, (_WIDTH / 3, 2.5))
    error = f"val/{contest.score}"
    shown = ("epoch", "train/loss"), ("epoch", error), ("seconds", error)
    for index, entry in enumerate(contest.entries):
        for seed, result in enumerate(entry.results):
            curve = result.run.read_curve()
            curve["epoch"] += 1  # Those that are done.
            style = _line(index) | {"label": None if seed else literal(entry.name)}
            for axes, (x, y) in zip(row, shown, strict=True):
                known = np.isfinite(curve[y])
                marker = "." if known.sum() < _FEW_EPOCHS else None
                axes.semilogy(curve[x][known], curve[y][known], marker=marker, **style)
    row[0].set(xlabel="epochs", ylabel="loss")
    row[1].set(xlabel="epochs", ylabel=SCORE_LABELS[contest.score])
    row[2].set(xlabel="wall time (s)", ylabel=SCORE_LABELS[contest.score])
    for axes in row[:2]:
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    _title(zip(row, ("training", "validation", "validation"), strict=True))
    _legend(figure, row[1])
    return figure


def _plot_lines(models: list[_Model], cut: Cut, channel: int) -> Figure:
    """Overlay the predictions along a line, above their errors."""
    figure, ((above,), (below,)) = panels(2, 1, (_WIDTH, 1.8), sharex=True)
    (axis,), truth = cut.axes, cut.of(cut.evaluation.truth, channel)
    points, where = cut.points(axis), [f"test sample {cut.sample}", cut.place]
    crossings = np.cumsum(np.diff(truth > np.nanmean(truth), prepend=False))
    if not (shown := crossings <= _MOST_CROSSINGS).all():
        lengths = (cut.measure(axis, np.ptp(x)) for x in (points[shown], points))
        where.append("the first {} of {}".format(*lengths))
    above.plot(points[shown], truth[shown], color="0.75", linewidth=3, label="truth")
    for model in models:
        prediction = model.cut(cut, channel)[shown]
        above.plot(points[shown], prediction, label=model.name, **model.line)
        below.plot(points[shown], np.abs(prediction - truth[shown]), **model.line)
    above.set(ylabel=output_label(cut.evaluation, channel))
    below.set(
        xlabel=axis_label(cut.evaluation, axis),
        ylabel=output_label(cut.evaluation, channel, "error in"),
        yscale="log",
        ylim=_decades([line.get_ydata() for line in below.lines]),
    )
    place = literal(", ".join(filter(None, where)))
    _title([(above, f"prediction: {place}"), (below, f"absolute error: {place}")])
    _legend(figure, above)
    figure.align_ylabels()
    return figure


def _decades(errors: list[Any]) -> tuple[float, float]:
    """Return the powers of ten that hold every error, but for each model's few smallest."""
    known = [x[np.isfinite(x) & (x > 0)] for x in errors]
    known = [x for x in known if x.size] or [np.ones(1)]
    low = np.floor(np.log10(min(np.quantile(x, _SMALLEST) for x in known)))
    high = np.ceil(np.log10(max(x.max() for x in known)))
    return 10**low, 10 ** max(high, low + 1)


def _grid(count: int, blocks: int, height: float) -> tuple[Figure, list[list[Axes]]]:
    """Return `blocks` lists of `count` panels, one below another. Spare panels are removed."""
    rows = -(-count // _COLUMNS)
    columns = -(-count // rows)
    figure, grid = panels(blocks * rows, columns, (_WIDTH / max(columns, 3), height))
    lists = [list(block) for block in grid.reshape(blocks, -1)]
    for spare in (axes for block in lists for axes in block[count:]):
        spare.remove()
    return figure, [block[:count] for block in lists]


def _plot_fields(models: list[_Model], cut: Cut, channel: int) -> Figure:
    """Draw the truth and the predictions on one colour scale, and below them errors on another."""
    figure, (above, (unused, *below)) = _grid(1 + len(models), 2, 1.9)
    unused.remove()
    truth = cut.of(cut.evaluation.truth, channel)
    predictions = [model.cut(cut, channel) for model in models]
    errors = [np.abs(prediction - truth) for prediction in predictions]
    # The errors of two models may be decades apart.
    least, most = _decades(errors)
    values, sizes = Normalize(*finite_span(truth)), LogNorm(least, most)
    floored = [np.maximum(error, least) for error in errors]
    for row, planes, scale, colours, prefix in (
        (above, [truth, *predictions], values, "viridis", ""),
        (below, floored, sizes, "magma", "absolute error in"),
    ):
        for axes, plane in zip(row, planes, strict=True):
            image = draw_plane(axes, cut, plane, colours, scale)
        name = output_label(cut.evaluation, channel, prefix)
        figure.colorbar(image, ax=row, label=name, extend="min" if prefix else "both")
    names = [model.name for model in models]
    titles = ["truth", *names, *(f"error of {name}" for name in names)]
    place = literal(", ".join(filter(None, [f"sample {cut.sample}", cut.place])))
    _title(zip(above + below, (f"{title}\n{place}" for title in titles), strict=True))
    return figure


def _plot_scatter(models: list[_Model], channel: int) -> Figure:
    """Plot prediction against truth, for values drawn from the whole test split."""
    figure, (row,) = _grid(len(models), 1, 2.2)
    for axes, model in zip(row, models, strict=True):
        truth, prediction = (x[:, channel].ravel() for x in model.evaluation.scored())
        drawn = np.random.default_rng(0).choice(len(truth), min(len(truth), _SCATTERED), False)
        dots = {"s": 2, "color": model.line["color"], "linewidths": 0, "rasterized": True}
        axes.scatter(truth[drawn], prediction[drawn], alpha=0.6, **dots)
        middle = float(np.mean(finite_span(truth)))
        axes.axline((middle, middle), slope=1, color="black", linewidth=0.4)
        axes.set(
            xlabel=output_label(model.evaluation, channel, "true"),
            ylabel=output_label(model.evaluation, channel, "predicted"),
            aspect="equal",
        )
        axes.locator_params(nbins=3)
        axes.xaxis.labelpad = 10  # Room for any power of ten.
    limits = [limit for axes in row for limit in (*axes.get_xlim(), *axes.get_ylim())]
    for axes in row:
        axes.set(xlim=(min(limits), max(limits)), ylim=(min(limits), max(limits)))
    _title((axes, model.name) for axes, model in zip(row, models, strict=True))
    return figure
