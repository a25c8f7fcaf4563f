"""`lfno sweep FILE`."""

import shutil
import signal
from argparse import ArgumentParser
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path
from threading import Event
from typing import Any

import torch

from lfno.cli import presets
from lfno.errors import InputError, LfnoError
from lfno.files import write_csv
from lfno.options import as_words, check_no_folder
from lfno.sweeps import agent
from lfno.sweeps.ledger import Ledger
from lfno.sweeps.space import MAX_TRIALS, Sweep

_DEFAULT_COUNT, _MOST_AGENTS = 20, 256


def run(chosen: dict[str, str], arguments: list[str]) -> None:
    """Run what is left of a sweep, and print its leaderboard."""
    shipped = ", ".join(presets.available("sweeps"))
    parser = ArgumentParser(
        "lfno sweep",
        description="Run it again to resume. Other options go to every `lfno fit`.",
        allow_abbrev=False,
    )
    parser.add_argument("file", help=f"a sweep file in W&B's format, or one of: {shipped}")
    parser.add_argument("--output", type=Path, help="the sweep's folder; by default under logs/")
    parser.add_argument("--agents", type=int, default=1, help="trials to run at once")
    parser.add_argument(
        "--count",
        type=int,
        help=f"trials in all; by default the grid, `run_cap` or {_DEFAULT_COUNT}",
    )
    given, extra = parser.parse_known_args(arguments)
    path = presets.shipped_or_own("sweeps", given.file)
    sweep = Sweep.read(path)
    extra = [*as_words(chosen), *extra]
    sweep = replace(sweep, arguments=[*sweep.arguments, *extra])
    check_no_folder([*sweep.arguments, *(f"--{name}" for name in sweep.parameters)])
    if fixed := [x for x in sweep.parameters if presets.take_option(extra, x)[0]]:
        raise InputError(f"`{fixed[0]}` is swept, so it cannot be given too.")
    size = len(sweep.grid()) if sweep.method == "grid" else None
    count = given.count if given.count is not None else sweep.run_cap or size or _DEFAULT_COUNT
    if not (1 <= given.agents <= _MOST_AGENTS and 1 <= count <= MAX_TRIALS):
        raise InputError(
            f"A sweep takes 1 to {_MOST_AGENTS} agents, and 1 to {MAX_TRIALS:,} trials."
        )
    ledger = Ledger(
        given.output or Path("logs") / f"sweep-{path.stem}", sweep, min(count, size or count)
    )
    _run_agents(ledger, given.agents)
    _report(ledger)


def _run_agents(ledger: Ledger, agents: int) -> None:
    stop, threads = Event(), max(1, torch.get_num_threads() // agents)
    before = signal.signal(signal.SIGTERM, lambda *_: stop.set())
    with ThreadPoolExecutor(agents) as pool:
        jobs = [pool.submit(agent.work, ledger, threads, stop) for _ in range(agents)]
        try:
            wait(jobs, return_when=FIRST_EXCEPTION)
            interrupted = stop.is_set()
        finally:
            stop.set()
            signal.signal(signal.SIGTERM, before)
    for job in jobs:
        job.result()
    if interrupted:
        raise LfnoError("The sweep was interrupted. Run the same command to resume it.")


def _report(ledger: Ledger) -> None:
    sweep = ledger.sweep
    trials = sorted(
        ledger.trials(),
        key=lambda x: (x.state != "finished", x.value is None, sweep.sign * (x.value or 0)),
    )
    header = ["trial", "state", sweep.metric, *sweep.parameters, "note"]
    rows: list[list[Any]] = [
        [x.number, x.state, x.value, *ledger.options(x).values(), x.note] for x in trials
    ]
    write_csv(ledger.folder / "leaderboard.csv", [header, *rows])
    cells = [
        [
            f"{x:.4g}" if isinstance(x, float) else "" if x is None and k == 2 else str(x)
            for k, x in enumerate(row)
        ]
        for row in [header, *rows[:20]]
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    print("", *("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells), sep="\n")
    if trials[0].state != "finished":
        raise LfnoError(f"No trial has finished. Their logs are in {ledger.folder}.")
    best = ledger.run(trials[0])
    shutil.copyfile(best.config, ledger.folder / "best.yaml")
    print(
        f"\nbest run      {best.folder}\nbest options  "
        f"{' '.join(as_words(ledger.options(trials[0])))}"
    )
    print(f"best config   {ledger.folder / 'best.yaml'}")
