"""A sweep's results, printed and in its folder."""

from typing import Any

from optuna.trial import FrozenTrial

from lfno.errors import LfnoError
from lfno.files import write_bytes, write_csv
from lfno.options import as_words
from lfno.sweeps.search import Search
from lfno.sweeps.study import Job, Outcome

_PRINTED_ROWS = 20


def show_trial(search: Search, job: Job, outcome: Outcome) -> None:
    """Print how a trial has ended."""
    value = Outcome.of(search.trials()[job.trial.number]).value
    result = outcome.note if value is None else f"{search.metric_of(job.run)} {value:.4g}"
    print(f"trial {job.trial.number} {outcome.state}: {result}", flush=True)


def report(search: Search) -> None:
    """Print the best trials, and write `leaderboard.csv` and `best.yaml`."""

    def rank(trial: FrozenTrial) -> tuple[bool, bool, float]:
        state, value, _ = Outcome.of(trial)
        sign = 1 if search.sweep.goal == "minimize" else -1
        return state != "finished", value is None, sign * (value or 0)

    trials = sorted(search.trials(), key=rank)
    best = search.run(trials[0])
    metric = search.metric_of(best) if best.has_config() else search.metric or "value"
    rows: list[list[Any]] = [["trial", "state", metric, *search.sweep.parameters, "note"]]
    for trial in trials:
        state, value, note = Outcome.of(trial)
        options = map(search.options(trial).get, search.sweep.parameters)
        rows.append([trial.number, state, "" if value is None else value, *options, note])
    write_csv(search.folder / "leaderboard.csv", rows)
    _print_table(rows[: 1 + _PRINTED_ROWS])
    if Outcome.of(trials[0]).state != "finished":
        raise LfnoError(f"No trial has finished. Their logs are in {search.folder}.")
    write_bytes(search.folder / "best.yaml", best.config.read_bytes())
    print(f"\nbest run      {best.folder}")
    print(f"best options  {' '.join(as_words(search.options(trials[0])))}")
    print(f"best config   {search.folder / 'best.yaml'}")


def _print_table(rows: list[list[Any]]) -> None:
    cells = [[f"{x:.4g}" if isinstance(x, float) else str(x) for x in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    print()
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
