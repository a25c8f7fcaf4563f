"""`lfno compare RUN...`."""

import sys
from argparse import ArgumentParser
from pathlib import Path

from lfno.cli.test import open_run
from lfno.errors import LfnoError
from lfno.reporting import costs, report
from lfno.reporting.comparison import Contest, Entry, find_runs, group
from lfno.reporting.evaluation import Evaluation
from lfno.runs import presets


def run(chosen: dict[str, str], arguments: list[str]) -> None:
    """Print the runs' tables, and write the report."""
    parser = ArgumentParser(
        "lfno compare", description="Runs that differ only in a seed or a fold are averaged."
    )
    parser.add_argument(
        "runs", nargs="+", type=Path, metavar="RUN", help="a run folder, or a folder of them"
    )
    parser.add_argument("--output", type=Path, default=Path("report"), help="the report's folder")
    parser.add_argument("--wandb", action="store_true", help="also log the table and curves to W&B")
    given = parser.parse_intermixed_args(arguments)
    finished, unfinished = find_runs(given.runs)
    for run in unfinished:
        print(f"lfno: warning: {run.folder} has not finished, and is left out.", file=sys.stderr)
    contests = group(finished)
    for contest in contests:
        for entry in contest.entries:
            if len(errors := entry.errors_by_output()) > 1:
                listed = ", ".join(f"{name} {error:.3g}" for name, error in errors.items())
                contest.notes.append(f"NRMSE of {entry.name} by output: {listed}")
            try:
                _measure(entry, contest)
            except LfnoError as error:  # Its data may have moved; its scores and curves remain.
                contest.notes.append(f"{entry.name} has no costs or predictions here: {error}")
    report.print_tables(contests)
    print(f"report: {report.write_report(contests, given.output)}")
    if given.wandb:
        from lfno.reporting.dashboard import log_comparison

        rows = list(map(list, report.summary_rows(contests)))
        pictures = all(presets.may_be_pictured(run.read_config()) for run in finished)
        log_comparison(contests, given.output, rows, pictures=pictures)


def _measure(entry: Entry, contest: Contest) -> None:
    """Measure and predict with one seed: if there is one, a seed with the first model's split."""
    split = contest.entries[0].results[0].split()
    result = next((x for x in entry.results if x.split() == split), entry.results[0])
    folder = result.run.folder.absolute()
    _, experiment, surrogate = open_run("compare", {}, [str(folder)])
    splits = experiment.datamodule.splits
    entry.costs = costs.measure(surrogate, splits.test[:1], splits.spacing)
    evaluation = Evaluation.of(surrogate, splits.test, splits.spacing)
    drawn = next((other.evaluation for other in contest.entries if other.evaluation), evaluation)
    if evaluation.has_the_truth_of(drawn):
        entry.evaluation = evaluation
    else:
        contest.notes.append(
            f"{entry.name} has other test samples, so its predictions are not drawn."
        )
