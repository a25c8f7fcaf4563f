"""The table of errors, times and memory beside the baseline's, and its summary."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import geometric_mean, median

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from accuracy.catalogue import FAMILIES
from accuracy.results import Entry, Results
from accuracy.worker import PEERS

NEGLIGIBLE = 1e-4  # An error below this is no regression, whatever the baseline's was.
REGRESSION, BEHIND_LINEAR = 2.0, 1.1  # Ratios from which the summary names a case.
WIDTH = 200
COLUMNS = ("error", "baseline", "ratio", "linear", "ratio", "worst seed")
COLUMNS += ("CPU s", "baseline", "MB", "baseline")


@dataclass
class Fits:
    """One case's entries, a seed each, and the held-out parts that may be shown."""

    entries: list[Entry]
    parts: list[str]

    def __bool__(self) -> bool:
        return bool(self.entries)

    def errors(self, kind: str = "error") -> list[float]:
        """Return each seed's geometric mean over the parts."""
        return [
            geometric_mean(entry["scores"][part][kind] for part in self.parts)
            for entry in self.entries
        ]

    def error(self, kind: str = "error") -> float | None:
        return median(self.errors(kind)) if self else None

    def cost(self, kind: str) -> float | None:
        return median(entry[kind] for entry in self.entries) if self else None

    def rmse(self) -> str:
        """Return each part's RMS error, as it is published."""
        values = [median(x["scores"][part]["rmse"] for x in self.entries) for part in self.parts]
        return f"{' / '.join(f'{value:.3g}' for value in values)} {self.entries[0]['unit']}"

    def remarks(self) -> list[str]:
        """Return the failures that may be shown, the verdicts and the errors of the modes."""
        remarks = [
            f"{where} failed: {cause.splitlines()[0]}"
            for entry in self.entries
            for where, cause in entry["failures"].items()
            if where in ("fit", *self.parts)
        ]
        notes = [entry["notes"] for entry in self.entries]
        for kind in ("frequency", "damping"):
            if errors := [x[f"{kind}_error"] for x in notes if f"{kind}_error" in x]:
                remarks.append(f"{kind} {median(errors):.2%} off")
        return list(dict.fromkeys(remarks + [x["verdict"] for x in notes if "verdict" in x]))


@dataclass
class Row:
    """One case: these fits, the baseline's, and the linear peers'."""

    name: str
    now: Fits
    baseline: Fits
    peers: Fits

    def against_baseline(self) -> float | None:
        return self.now.error() / self.baseline.error() if self.baseline else None

    def linear_error(self, kind: str = "error") -> float | None:
        return min(self.peers.errors(kind), default=None)

    def against_linear(self, kind: str = "error") -> float | None:
        return self.now.error(kind) / self.linear_error(kind) if self.peers else None

    def figures(self) -> list[float | None]:
        """Return the values of `COLUMNS`."""
        errors = self.now.errors()
        worst = max(errors) if len(errors) > 1 else None
        compared = self.baseline.error(), self.against_baseline()
        compared += self.linear_error(), self.against_linear()
        costs = [
            x.cost(kind) for kind in ("seconds", "megabytes") for x in (self.now, self.baseline)
        ]
        return [median(errors), *compared, worst, *costs]


def collect_rows(
    results: Results,
    baseline: Results,
    operator: str,
    names: Sequence[str],
    seeds: list[int],
    *,
    test: bool,
) -> list[Row]:
    """Return a row for each case that has been fitted."""
    rows = []
    for name in names:
        if not (entries := results.find(operator, name, seeds)):
            continue
        tests = [part for part in entries[0]["scores"] if part != "validation"]
        parts = tests if test else ["validation"]
        before = baseline.find(operator, name, seeds) or baseline.find(operator, name, [0])
        peers = [results.find(x, name, [0]) or baseline.find(x, name, [0]) for x in PEERS]
        linear = [entry for found in peers for entry in found]
        rows.append(Row(name, Fits(entries, parts), Fits(before, parts), Fits(linear, parts)))
    return rows


def _names(rows: Iterable[Row]) -> str:
    return ", ".join(row.name for row in rows) or "none"


def _baseline_summary(rows: list[Row]) -> list[str]:
    if not (rows := [row for row in rows if row.baseline]):
        return []
    ratio = geometric_mean(row.against_baseline() for row in rows)
    now = sum(row.now.cost("seconds") for row in rows)
    before = sum(row.baseline.cost("seconds") for row in rows)
    worse = [x for x in rows if x.against_baseline() > REGRESSION and x.now.error() > NEGLIGIBLE]
    return [
        f"Against the baseline, on {len(rows)} cases: geometric mean of the ratios {ratio:.3g}, "
        f"in {now:.0f} CPU seconds against {before:.0f}.",
        f"  Over {REGRESSION:g} times as bad, and above {NEGLIGIBLE:g}: {_names(worse)}.",
    ]


def _linear_summary(rows: list[Row], family: str) -> list[str]:
    if not (rows := [row for row in rows if row.peers and row.name in FAMILIES[family]]):
        return []
    lines = [f"Against the better linear peer, on {len(rows)} {family}:"]
    targets = {"error": "the truth", "measured_error": "the measurements"}
    if all(row.now.error() == row.now.error("measured_error") for row in rows):
        del targets["error"]  # Nobody knows the truth of a measured set.
    for kind, target in targets.items():
        ratio = geometric_mean(row.against_linear(kind) for row in rows)
        behind = _names(row for row in rows if row.against_linear(kind) > BEHIND_LINEAR)
        lines.append(
            f"  From {target}: geometric mean {ratio:.3g}; over {BEHIND_LINEAR}: {behind}."
        )
    return lines


def summary(rows: list[Row]) -> list[str]:
    """Return the lines below the table."""
    lines = _baseline_summary(rows)
    for family in FAMILIES:
        lines += _linear_summary(rows, family)
    crashed = [row for row in rows if any("fit" in x["failures"] for x in row.now.entries)]
    return [*lines, f"Crashed or out of time: {_names(crashed)}."]


def _formatted(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.0f}" if 100 <= value < 1e5 else f"{value:.3g}"


def print_table(rows: list[Row], title: str) -> None:
    """Print the rows and their summary."""
    table = Table("case", title=title, box=box.SIMPLE_HEAD, pad_edge=False)
    for column in COLUMNS:
        table.add_column(column, justify="right", no_wrap=True)
    table.add_column("RMSE", no_wrap=True)
    table.add_column("remarks", no_wrap=True, max_width=WIDTH // 4)
    for row in rows:
        remarks = Text("; ".join(row.now.remarks()))
        table.add_row(row.name, *map(_formatted, row.figures()), row.now.rmse(), remarks)
    Console(width=WIDTH).print(table)
    print(*summary(rows), sep="\n")
