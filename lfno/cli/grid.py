"""`lfno grid GRID`: fit every combination of tasks, operators, variants and seeds."""

import json
import sys
from pathlib import Path

from filelock import FileLock, Timeout

from lfno.cli import fit, presets
from lfno.cli.experiment import Experiment, build_trainer
from lfno.cli.grid_file import Job, read_jobs
from lfno.errors import InputError, LfnoError
from lfno.files import write_bytes
from lfno.options import check_no_folder, from_python_spellings
from lfno.reporting.run import Run

_USAGE = """usage: lfno grid GRID [--output FOLDER] [--task T] [--operator O] [--recipe R] [options]

GRID is a YAML file, or one of: {grids}.
--task and --operator select part of the grid, and other options go to every `lfno fit`.
--recipe replaces the grid's recipe and its budget. Finished runs are skipped and broken ones
resumed, and several commands can work on one grid together."""


class _SeveralDevicesError(InputError):
    """DDP would start this command again for each rank, and each would take another fit."""


def run(chosen: dict[str, str], arguments: list[str]) -> None:
    """Run what is left of a grid. A failed fit does not stop the others."""
    output, arguments = presets.take_option(arguments, "output")
    grid, extra = presets.take_subject(
        arguments, _USAGE.format(grids=", ".join(presets.available("grids")))
    )
    path = presets.shipped_or_own("grids", grid)
    folder = Path(
        output or Path("logs") / "-".join([path.stem, *filter(None, [chosen.get("recipe")])])
    )
    jobs = [job._replace(arguments=job.arguments + extra) for job in read_jobs(path, chosen)]
    if not jobs:
        raise InputError(
            f"{path} has no run with {' and '.join(chosen.values()) or 'a task and an operator'}."
        )
    check_no_folder([word for job in jobs for word in job.arguments])
    failures = 0
    for number, job in enumerate(jobs, start=1):
        print(f"[{number}/{len(jobs)}] {job.name}", flush=True)
        try:
            _complete(job, Run(folder / job.name))
        except _SeveralDevicesError:
            raise
        except (LfnoError, ValueError, RuntimeError) as error:
            failures += 1
            print(f"lfno: {job.name} failed: {error}", file=sys.stderr)
    if failures:
        raise LfnoError(f"{failures} of {len(jobs)} runs failed.")
    print(f"Compare the runs with `lfno compare {folder}`.")


def _complete(job: Job, run: Run) -> None:
    """Start, resume or skip one run. A note beside it records what was asked for."""
    note = run.folder.parent / ".grid" / f"{job.name}.json"
    note.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(note.with_suffix(".lock")).acquire(blocking=False)
    except Timeout:
        print("another process is fitting it")
        return
    with lock:
        if run.folder.exists() and not (note.exists() and _asks_for(note, job)):
            raise InputError(
                f"{run.folder} was fitted with other options. Choose another `--output`."
            )
        if run.metrics.exists():
            print("finished already")
            return
        _check_one_device(job)
        write_bytes(note, json.dumps([job.chosen, job.arguments]).encode())
        fit.run(job.chosen, [*job.arguments, f"--run_dir={run.folder}", "--ckpt_path=last"])


def _asks_for(note: Path, job: Job) -> bool:
    """Whether a note records the same fit, however its numbers and lists are spelled."""
    chosen, arguments = json.loads(note.read_bytes())
    same_options = from_python_spellings(arguments) == from_python_spellings(job.arguments)
    return chosen == job.chosen and same_options


def _check_one_device(job: Job) -> None:
    options = Experiment("fit", job.chosen, job.arguments).trainer_options()
    trainer = build_trainer(options | {"logger": False})
    if trainer.num_devices * trainer.num_nodes > 1:
        raise _SeveralDevicesError(
            "A grid fits on one device. To use more, start the command once for each."
        )
