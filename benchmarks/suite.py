"""Fit many systems with the default recipe, and print their errors beside a stored baseline.

    python benchmarks/suite.py quick --data DATA
    python benchmarks/suite.py rigs silverbox --data DATA --seeds 0 1 2
    python benchmarks/suite.py all --data DATA --results logs/all.json    # again, to resume
    python benchmarks/suite.py all --results logs/all.json --no-fit --test

An error is the RMS error of a free run over each output's deviation, so the mean scores about 1.
A fit that crashes or runs out of time scores as the mean does. It runs on Linux.
"""

import argparse
import time
from contextlib import closing
from pathlib import Path

from accuracy import catalogue
from accuracy.results import Results, entry_of
from accuracy.table import collect_rows, print_table
from accuracy.worker import PEERS, Worker

HERE = Path(__file__).resolve().parent


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("cases", nargs="+", help=f"names of cases, or of groups: {', '.join(catalogue.GROUPS)}")
    add("--data", type=Path, help="the folder of public sets; without it they are left out")
    add("--operator", default="picard", help=f"one of lfno's, or a peer: {', '.join(PEERS)}")
    add("--seeds", type=int, nargs="+", default=[0], help="the table shows their median")
    add("--code", type=Path, default=HERE.parent, help="the checkout of lfno to fit with")
    add("--limit", type=float, default=600, help="CPU seconds for one fit (default: %(default)s)")
    add("--results", type=Path, help="a file to resume from; by default a new one under logs/")
    add("--baseline", type=Path, default=HERE / "baseline.json", help="results to compare with")
    add("--test", action="store_true", help="show test errors in place of validation errors")
    add("--no-fit", action="store_true", help="only show what the results file has")
    add("--store", action="store_true", help="copy all of the results file into the baseline")
    arguments = parser.parse_args()
    arguments.cases = catalogue.select(arguments.cases)
    if unknown := set(arguments.cases) - set(catalogue.GROUPS["all"]):
        parser.error(f"no case {unknown.pop()!r}; choose from {', '.join(catalogue.GROUPS['all'])}")
    if not (arguments.code / "lfno" / "__init__.py").is_file():
        parser.error(f"{arguments.code} is not a checkout of lfno")
    return arguments


def fit_missing(arguments: argparse.Namespace, results: Results, worker: Worker) -> None:
    """Fit the cases and seeds that the results do not have yet."""
    operator = arguments.operator
    for name in arguments.cases:
        seeds = [seed for seed in arguments.seeds if not results.find(operator, name, [seed])]
        if not seeds:
            continue
        if name in catalogue.PUBLIC and not arguments.data:
            print(f"{name}: left out, since it needs --data")
            continue
        try:
            case = catalogue.load(name, arguments.data)
        except FileNotFoundError as error:
            print(f"{name}: left out. {error}")
            continue
        if operator in PEERS and not case.continuous:
            continue
        for seed in seeds:
            entry = entry_of(case, worker.fit(case, operator, seed))
            results.add({results.key(operator, name, seed): entry})
            error, failure = (
                entry["scores"]["validation"]["error"],
                entry["failures"].get("fit", ""),
            )
            print(
                f"{name}, seed {seed}: {error:.3g} in {entry['seconds']:.0f} s", failure, flush=True
            )


def main() -> None:
    arguments = parse_arguments()
    results = Results(arguments.results or Path("logs", time.strftime("suite-%Y%m%d-%H%M%S.json")))
    baseline = Results(arguments.baseline)
    if not arguments.no_fit:
        print(f"Results go to {results.path}.")
        with closing(Worker(arguments.code, arguments.limit)) as worker:
            fit_missing(arguments, results, worker)
    chosen = arguments.operator, arguments.cases, arguments.seeds
    rows = collect_rows(results, baseline, *chosen, test=arguments.test)
    print_table(rows, f"{arguments.operator}: {'test' if arguments.test else 'validation'} errors")
    if arguments.store:
        baseline.add(results.entries)


if __name__ == "__main__":
    main()
