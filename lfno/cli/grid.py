"""`lfno grid GRID`: fit every combination of tasks, operators, variants and seeds."""

import sys
from pathlib import Path

from lfno.cli.words import take_option, take_subject
from lfno.errors import InputError, LfnoError
from lfno.options import check_no_folder
from lfno.runs import presets
from lfno.runs.single import SeveralDevicesError
from lfno.sweeps import agent
from lfno.sweeps.grid import Grid
from lfno.sweeps.grid_file import read_fits
from lfno.training.allocator import keep_freed_memory

_USAGE = """usage: lfno grid GRID [--output FOLDER] [--task T] [--operator O] [--recipe R] [options]

GRID is a YAML file, or one of: {grids}.
--task and --operator select part of the grid, and other options go to every `lfno fit`.
--recipe replaces the grid's recipe and its budget. Finished runs are skipped and broken ones
resumed, and several commands can work on one grid together."""


def run(chosen: dict[str, str], arguments: list[str]) -> None:
    """Run what is left of a grid. A failed fit does not stop the others."""
    output, arguments = take_option(arguments, "output")
    usage = _USAGE.format(grids=", ".join(presets.available("grids")))
    file, extra = take_subject(arguments, usage)
    path = presets.shipped_or_own("grids", file)
    fits = {name: request.with_words(extra) for name, request in read_fits(path, chosen)}
    if not fits:
        wanted = " and ".join(chosen.values()) or "a task and an operator"
        raise InputError(f"{path} has no run with {wanted}.")
    check_no_folder([word for request in fits.values() for word in request.words()])
    name = f"{path.stem}-{chosen['recipe']}" if "recipe" in chosen else path.stem
    grid = Grid(Path(output) if output else Path("logs") / name, fits)
    if failures := _fit_all(grid):
        raise LfnoError(f"{failures} of {len(fits)} runs failed.")
    print(f"Compare the runs with `lfno compare {grid.folder}`.")


def _fit_all(grid: Grid) -> int:
    """Return how many fits failed, having said why."""
    keep_freed_memory()
    failures = 0
    try:
        for job, outcome in agent.work(grid, agent.fit_here):
            if outcome.state == "failed":
                failures += 1
                print(f"lfno: {job.run.folder.name} failed: {outcome.note}", file=sys.stderr)
    except SeveralDevicesError:
        raise InputError(
            "A grid fits on one device. To use more, start the command once for each."
        ) from None
    for folder in grid.conflicts:
        advice = "was fitted with other options. Choose another `--output`."
        print(f"lfno: {folder.name} failed: {folder} {advice}", file=sys.stderr)
    return failures + len(grid.conflicts)
