"""A comparison as a terminal table, CSV files and one self-contained HTML page."""

import base64
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib
from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from lfno.files import write_bytes, write_csv
from lfno.reporting import overlays, plots
from lfno.reporting.comparison import Contest, Entry
from lfno.reporting.costs import Costs
from lfno.reporting.run import Run
from lfno.training.curve import COLUMNS

HEADINGS = (
    "model",
    "seeds",
    "relative L2",
    "NRMSE",
    "verdict",
    "RMSE",
    "max error",
    "training (s)",
    "parameters",
    "inference (ms)",
    "MACs (M)",
    "memory (MB)",
)
_DPI = 300
_METRICS = ("test/rel_l2", "test/rmse", "test/max_error", "train/seconds", "test/nrmse")


def cells(entry: Entry) -> list[str]:
    """Return an entry's row. A spread is the standard deviation over its seeds."""
    relative, *others, normalised = map(entry.summary, _METRICS)
    row = [entry.name, str(len(entry.results))]
    row += [_with_spread(*relative), _with_spread(*normalised), entry.verdict]
    row += [f"{mean:.3g}" if mean < 1e3 else f"{mean:.0f}" for mean, _ in others]
    if (costs := entry.costs) is None:
        return row + ["-"] * len(Costs._fields)
    return [
        *row,
        f"{costs.parameters:,}",
        *(
            f"{x:.3g}"
            for x in (costs.milliseconds, costs.multiply_accumulates / 1e6, costs.megabytes)
        ),
    ]


def _with_spread(mean: float, spread: float | None) -> str:
    return f"{mean:.3g}" + ("" if spread is None else f" ± {spread:.2g}")


def print_tables(contests: list[Contest]) -> None:
    """Print a table for each data set."""
    console = Console()
    console.width = console.width if console.is_terminal else 200
    for contest in contests:
        table = Table(
            title=Text(contest.name, "bold"),
            title_justify="left",
            box=box.SIMPLE_HEAD,
            pad_edge=False,
            collapse_padding=True,
        )
        for index, heading in enumerate(HEADINGS):
            table.add_column(heading, justify="right" if index else "left", overflow="fold")
        for entry in contest.entries:
            table.add_row(*map(Text, cells(entry)))
        console.print(table, *map(Text, contest.notes), sep="\n")


def write_report(contests: list[Contest], folder: Path) -> Path:
    """Write the page, with its pictures and tables beside it, and return its path."""
    sections = []
    for number, contest in enumerate(contests, start=1):
        stem = f"{number}-{Run.safe_name(contest.name)[:60]}"
        with matplotlib.rc_context(overlays.STYLE):
            pictures = {
                f"{stem}-{name}": _saved(figure, folder, f"{stem}-{name}")
                for name, figure in overlays.figures(contest)
            }
        sections.append(
            {"contest": contest, "rows": list(map(cells, contest.entries)), "pictures": pictures}
        )
    write_csv(folder / "summary.csv", summary_rows(contests))
    write_csv(folder / "runs.csv", _run_rows(contests))
    write_csv(folder / "curves.csv", _curve_rows(contests))
    template = Environment(
        loader=PackageLoader("lfno.reporting", "."), autoescape=True
    ).get_template("report.html")
    write_bytes(
        page := folder / "report.html",
        template.render(headings=HEADINGS, sections=sections).encode(),
    )
    return page


def _saved(figure: Figure, folder: Path, name: str) -> str:
    """Write a figure in both formats, and return the PNG file's text for the page."""
    png = plots.save(figure, folder / f"{name}.png", _DPI)
    figure.set_layout_engine("none")  # The panels are in place, and placing them is slow.
    plots.save(figure, folder / f"{name}.pdf", _DPI)
    return base64.b64encode(png.read_bytes()).decode()


def summary_rows(contests: list[Contest]) -> Iterator[list[Any]]:
    yield [
        "data",
        "model",
        "seeds",
        *(metric + suffix for metric in _METRICS for suffix in ("", " sd")),
        *Costs._fields,
        "verdict",
    ]
    for contest in contests:
        for entry in contest.entries:
            summaries = [value for metric in _METRICS for value in entry.summary(metric)]
            yield [
                contest.name,
                entry.name,
                len(entry.results),
                *summaries,
                *(entry.costs or [None] * len(Costs._fields)),
                entry.verdict,
            ]


def _run_rows(contests: list[Contest]) -> Iterator[list[Any]]:
    yield ["data", "model", "run", "seed", *_METRICS, "verdict"]
    for contest in contests:
        for entry in contest.entries:
            for result in entry.results:
                names = contest.name, entry.name, str(result.run.folder)
                yield [
                    *names,
                    result.options["seed_everything"],
                    *(result.metrics[metric] for metric in _METRICS),
                    result.metrics.get("verdict"),
                ]


def _curve_rows(contests: list[Contest]) -> Iterator[list[Any]]:
    yield ["run", *COLUMNS]
    for run in (
        result.run for contest in contests for entry in contest.entries for result in entry.results
    ):
        curve = run.read_curve()
        unknown = [math.nan] * len(curve["epoch"])
        yield from (
            [str(run.folder), *row]
            for row in zip(*(curve.get(name, unknown) for name in COLUMNS), strict=True)
        )
