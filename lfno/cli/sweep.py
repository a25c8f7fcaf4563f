"""`lfno sweep FILE`."""

from argparse import ArgumentParser
from dataclasses import replace
from functools import partial
from pathlib import Path

from lfno.errors import InputError
from lfno.options import as_words, check_no_folder
from lfno.runs import presets
from lfno.runs.request import Request
from lfno.sweeps import agent, leaderboard
from lfno.sweeps.search import Search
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
    Request().with_words(sweep.arguments)  # A misspelt preset would fail every trial.
    named = {word.removeprefix("--").partition("=")[0] for word in extra if word.startswith("--")}
    if fixed := [name for name in sweep.parameters if name in named]:
        raise InputError(f"`{fixed[0]}` is swept, so it cannot be given too.")
    size = len(sweep.grid()) if sweep.method == "grid" else None
    count = given.count if given.count is not None else sweep.run_cap or size or _DEFAULT_COUNT
    if not (1 <= given.agents <= _MOST_AGENTS and 1 <= count <= MAX_TRIALS):
        raise InputError(
            f"A sweep takes 1 to {_MOST_AGENTS} agents, and 1 to {MAX_TRIALS:,} trials."
        )
    folder = given.output or Path("logs") / f"sweep-{path.stem}"
    search = Search(folder, sweep, min(count, size or count))
    agent.work_in_parallel(search, given.agents, partial(leaderboard.show_trial, search))
    leaderboard.report(search)
