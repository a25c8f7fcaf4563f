"""Runs grouped by their data and their model, so that only seeds are ever averaged."""

import json
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lfno.data import Score
from lfno.errors import InputError
from lfno.reporting.costs import Costs
from lfno.reporting.evaluation import Evaluation
from lfno.reporting.run import BATCHING, Run, data_options, flatten

_SEEDS = ("seed_everything", "data.seed", "data.fold")
_BUDGET = (
    "trainer.max_",
    "trainer.min_",
    "trainer.precision",
    "trainer.gradient_",
    "trainer.accumulate_",
    "trainer.limit_",
)


@dataclass
class Result:
    """One finished run."""

    run: Run
    options: dict[str, Any]
    """The config, by dotted name."""
    metrics: dict[str, Any]

    @classmethod
    def of(cls, run: Run) -> "Result":
        """Read a run's folder. A metric that it never measured is NaN."""
        return cls(
            run, dict(flatten(run.read_config())), defaultdict(lambda: math.nan, run.read_metrics())
        )

    def data_options(self) -> dict[str, Any]:
        """Return what decides the test error's meaning."""
        return {k: v for k, v in data_options(self.options).items() if k not in _SEEDS}

    def split(self) -> tuple[Any, Any]:
        """Return what decides which samples test."""
        return self.options.get("data.seed"), self.options.get("data.fold")

    def model_options(self) -> dict[str, Any]:
        """Return what decides the model, but for its seed."""
        return {
            k: v
            for k, v in self.options.items()
            if k.startswith(("operator", "model", "optimizer", "lr_scheduler", *_BUDGET, *BATCHING))
        }


@dataclass
class Entry:
    """The seeds of one model on one data set. One of them is measured and drawn."""

    name: str
    results: list[Result]
    costs: Costs | None = None
    evaluation: Evaluation | None = None

    def summary(self, metric: str) -> tuple[float, float | None]:
        """Return a metric's mean, and its standard deviation if there are several seeds."""
        values = [float(result.metrics[metric]) for result in self.results]
        mean = statistics.fmean(values)
        squares = sum((value - mean) ** 2 for value in values)
        return mean, (squares / (len(values) - 1)) ** 0.5 if len(values) > 1 else None

    def errors_by_output(self) -> dict[str, float]:
        """Return each output's `nrmse`, as the mean over the seeds."""
        prefix = "test/nrmse/"
        names = [name for name in self.results[0].metrics if name.startswith(prefix)]
        return {name.removeprefix(prefix): self.summary(name)[0] for name in names}

    @property
    def verdict(self) -> str:
        """The seeds' verdict, or a count of each if they differ. An older run has none."""
        counts = Counter(result.metrics.get("verdict", "-") for result in self.results)
        if len(counts) == 1:
            return next(iter(counts))
        return ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())


@dataclass
class Contest:
    """The models fitted to one data set."""

    name: str
    entries: list[Entry]
    notes: list[str] = field(default_factory=list)

    @property
    def score(self) -> Score:
        """The error that every run lowered, or else the one that every run recorded."""
        scores = {x.metrics.get("score") for entry in self.entries for x in entry.results}
        return "nrmse" if scores == {"nrmse"} else "rel_l2"


def find_runs(paths: Iterable[Path]) -> tuple[list[Run], list[Run]]:
    """Return the finished and the unfinished runs among run folders, and folders of them."""
    runs: dict[Path, Run] = {}
    for path in paths:
        inside = (
            [Run(folder) for folder in sorted(path.glob("*/"))]
            if not Run(path).config.exists()
            else []
        )
        for run in [run for run in inside if run.config.exists()] or [Run.open(path)]:
            runs.setdefault(run.folder.resolve(), run)
    finished = [run for run in runs.values() if run.metrics.exists()]
    if not finished:
        raise InputError("None of these runs has finished: there is no metrics.json.")
    return finished, [run for run in runs.values() if run not in finished]


def group(runs: list[Run]) -> list[Contest]:
    """Sort runs into contests and entries, each named by its labels and by what sets it apart."""
    results = list(map(Result.of, runs))
    contests = []
    for name, alike in _named(_by(results, Result.data_options), ("task",), Result.data_options):
        entries = _named(
            _by(alike, Result.model_options), ("operator", "recipe"), Result.model_options
        )
        contests.append(Contest(name, [Entry(*entry) for entry in entries]))
    return contests


def _by(results: list[Result], options: Callable[[Result], dict[str, Any]]) -> list[list[Result]]:
    groups: dict[Hashable, list[Result]] = defaultdict(list)
    for result in results:
        groups[json.dumps(options(result), sort_keys=True)].append(result)
    return list(groups.values())


def _named(
    groups: list[list[Result]], kinds: tuple[str, ...], options: Callable[[Result], dict[str, Any]]
) -> Iterator[tuple[str, list[Result]]]:
    """Name each group by its labels. Where those clash, add its variant, or else its options."""

    def label(result: Result) -> str:
        words = (result.options.get(f"labels.{kind}") for kind in kinds)
        return " ".join(str(word) for word in words if word not in (None, "tuned")) or "data"

    for results in groups:
        first = results[0]
        rivals = [
            other[0] for other in groups if other is not results and label(other[0]) == label(first)
        ]
        variant = first.options.get("labels.variant")
        if (
            variant
            and rivals
            and all(rival.options.get("labels.variant") != variant for rival in rivals)
        ):
            yield f"{label(first)} {variant}", results
            continue
        rivals = [rival for rival in rivals if variant or not rival.options.get("labels.variant")]
        apart = [
            f"{key.rpartition('.')[2]}={_brief(key, value, map(options, rivals))}"
            for key, value in options(first).items()
            if any(options(rival).get(key, value) != value for rival in rivals)
        ]
        yield " ".join([label(first), *apart[:3]]), results


def _brief(key: str, value: Any, rivals: Iterable[dict[str, Any]]) -> Any:
    """Cut a path to its file's name, if that tells it apart."""
    if not (key.endswith("path") and isinstance(value, str)):
        return value
    others = {Path(str(rival.get(key))).name for rival in rivals}
    return value if Path(value).name in others else Path(value).name
