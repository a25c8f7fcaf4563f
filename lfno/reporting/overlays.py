"""Pictures that set several models side by side."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from lfno.reporting.comparison import Contest
from lfno.reporting.evaluation import Evaluation
from lfno.reporting.plots import SCORE_LABELS, draw_fields, label, literal, panels

_SCATTERED = 4000
Evaluations = list[tuple[str, str, Evaluation]]
"""Each model's name, colour and predictions."""


def figures(contest: Contest) -> Iterator[tuple[str, Figure]]:
    """Yield every picture of one contest, by name."""
    yield "curves", plot_curves(contest)
    evaluations = [
        (literal(e.name), f"C{k}", e.evaluation)
        for k, e in enumerate(contest.entries)
        if e.evaluation
    ]
    if evaluations:
        if len(evaluations[0][2].spacing) > 1:
            yield "fields", plot_fields(evaluations)
        yield "trajectories", plot_trajectories(evaluations)
        yield "scatter", plot_scatter(evaluations)


def plot_curves(contest: Contest) -> Figure:
    """Overlay every seed's training loss and validation error, against epochs and wall time."""
    figure, (row,) = panels(1, 2, (6, 4))
    for index, entry in enumerate(contest.entries):
        for seed, curve in enumerate(result.run.read_curve() for result in entry.results):
            for axes, x in zip(row, ("epoch", "seconds"), strict=True):
                style = {"color": f"C{index}", "marker": "." if len(curve[x]) < 20 else None}
                axes.semilogy(curve[x], curve["train/loss"], ":", linewidth=1, **style)
                axes.semilogy(
                    curve[x],
                    curve[f"val/{contest.score}"],
                    label=None if seed else literal(entry.name),
                    **style,
                )
    row[0].set(
        xlabel="epoch",
        ylabel=SCORE_LABELS[contest.score],
        title="validation (solid) and training (dotted)",
    )
    row[1].set(xlabel="wall time (s)")
    row[1].legend()
    return figure


def plot_trajectories(evaluations: Evaluations) -> Figure:
    """Overlay the predictions of a typical sample. In a field, those of its liveliest point."""
    figure, ((above,), (below,)) = panels(2, 1, (12, 2.8))
    sample = evaluations[0][2].typical_and_worst()["median"]
    for index, (name, colour, evaluation) in enumerate(evaluations):
        truth, prediction = (
            x[sample % len(x), 0].reshape(x.shape[2], -1)
            for x in (evaluation.truth, evaluation.prediction)
        )
        point = np.nan_to_num(truth).std(0).argmax()
        if index == 0:
            above.plot(evaluation.times, truth[:, point], color="0.7", linewidth=4, label="truth")
        above.plot(evaluation.times, prediction[:, point], color=colour, linewidth=1, label=name)
        below.semilogy(
            evaluation.times, np.abs(prediction - truth)[:, point], color=colour, linewidth=1
        )
    first = evaluations[0][2]
    above.set(ylabel=label(first.names[0], first.units, "response"), title=f"test sample {sample}")
    above.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    below.set(xlabel=label("time", first.units, "axes"), ylabel="absolute error")
    return figure


def plot_fields(evaluations: Evaluations) -> Figure:
    """Draw a row of truth, prediction and error for each model."""
    figure, rows = panels(len(evaluations), 3, (4, 2.8))
    sample = evaluations[0][2].typical_and_worst()["median"]
    for row, (name, _, evaluation) in zip(rows, evaluations, strict=True):
        truth, prediction = (
            x[sample % len(x), 0] for x in (evaluation.truth, evaluation.prediction)
        )
        draw_fields(row, truth, prediction, evaluation)
        row[1].set_title(name)
    return figure


def plot_scatter(evaluations: Evaluations) -> Figure:
    """Plot prediction against truth, for values drawn from the whole test split."""
    columns = min(len(evaluations), 4)
    figure, rows = panels(-(-len(evaluations) // columns), columns, (3, 3))
    for axes, (name, colour, evaluation) in zip(rows.flat, evaluations, strict=False):
        truth, prediction = evaluation.truth[:, 0].ravel(), evaluation.prediction[:, 0].ravel()
        drawn = np.random.default_rng(0).integers(len(truth), size=_SCATTERED)
        axes.scatter(truth[drawn], prediction[drawn], 3, colour, alpha=0.5)
        middle = np.nanmean(truth)
        axes.axline((middle, middle), slope=1, color="black", linewidth=0.5)
        axes.set(xlabel="truth", ylabel="prediction", title=name)
    for axes in rows.flat[len(evaluations) :]:
        axes.set_axis_off()
    return figure
