"""`lfno grid GRID`: fit every combination of tasks, operators, variants and seeds."""

import itertools
import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from filelock import FileLock, Timeout

from lfno.cli import fit, presets
from lfno.errors import InputError, LfnoError
from lfno.reporting.run import Run

_KEYS = {"tasks", "operators", "seeds", "variants", "recipe", "options"}
_USAGE = """usage: lfno grid GRID [--output FOLDER] [--task T] [--operator O] [--recipe R] [options]

GRID is a YAML file, or one of: {grids}.
--task and --operator select part of the grid, and other options go to every `lfno fit`.
--recipe replaces the grid's recipe and its budget. Finished runs are skipped and broken ones
resumed, and several commands can work on one grid together."""


class Job(NamedTuple):
    """One fit of a grid."""

    name: str
    chosen: dict[str, str]
    arguments: list[str]


def run(chosen: dict[str, str], arguments: list[str]) -> None:
    """Run what is left of a grid. A failed fit does not stop the others."""
    output, arguments = presets.take_option(arguments, "output")
    grid, extra = presets.take_subject(
        arguments, _USAGE.format(grids=", ".join(presets.available("grids")))
    )
    if presets.take_option(extra, "trainer.devices")[0] not in (None, "1"):
        raise InputError("A grid fits on one device. To use more, start the command once for each.")
    path = (
        presets.CONFIGS / "grids" / f"{grid}.yaml"
        if grid in presets.available("grids")
        else Path(grid)
    )
    folder = Path(
        output or Path("logs") / "-".join([path.stem, *filter(None, [chosen.get("recipe")])])
    )
    jobs = [job._replace(arguments=job.arguments + extra) for job in _jobs(path, chosen)]
    if not jobs:
        raise InputError(
            f"{path} has no run with {' and '.join(chosen.values()) or 'a task and an operator'}."
        )
    failures = 0
    for number, job in enumerate(jobs, start=1):
        print(f"[{number}/{len(jobs)}] {job.name}", flush=True)
        try:
            _complete(job, Run(folder / job.name))
        except (LfnoError, ValueError, RuntimeError) as error:
            failures += 1
            print(f"lfno: {job.name} failed: {error}", file=sys.stderr)
    if failures:
        raise LfnoError(f"{failures} of {len(jobs)} runs failed.")
    print(f"Compare the runs with `lfno compare {folder}`.")


def _jobs(path: Path, chosen: dict[str, str]) -> Iterator[Job]:
    for block in _read(path):
        options = {} if "recipe" in chosen else block.get("options", {})
        recipe = chosen.get("recipe", block.get("recipe", "tuned"))
        variants = block.get("variants", {"": {}}).items()
        for seed, task, operator, (variant, changes) in itertools.product(
            block.get("seeds", [0]), block["tasks"], block["operators"], variants
        ):
            choices, _ = presets.take_choices(
                ["--task", task, "--operator", operator, "--recipe", recipe]
            )
            if chosen.items() <= choices.items():
                settings = options | changes | {"seed_everything": seed}
                settings |= {"labels.variant": str(variant)} if variant else {}
                words = [
                    f"--{key}={value if isinstance(value, str) else json.dumps(value)}"
                    for key, value in settings.items()
                ]
                name = "-".join(filter(None, [task, operator, str(variant), f"seed{seed}"]))
                yield Job(Run.safe_name(name), choices, words)


def _read(path: Path) -> list[dict[str, Any]]:
    try:
        blocks = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not YAML: {error}") from error
    blocks = blocks if isinstance(blocks, list) else [blocks]
    for block in blocks:
        if not (isinstance(block, dict) and {"tasks", "operators"} <= block.keys() <= _KEYS):
            raise InputError(
                f"Each block of {path} needs `tasks` and `operators`, and may only have "
                f"{', '.join(sorted(_KEYS))}."
            )
        for key in block.keys() & {"tasks", "operators", "seeds"}:
            block[key] = block[key] if isinstance(block[key], list) else [block[key]]
        settings = [block.get("options", {}), variants := block.get("variants", {})]
        if not all(isinstance(x, dict) for x in settings) or not all(
            isinstance(x, dict) for x in variants.values()
        ):
            raise InputError(
                f"In {path}, `options` and each of the `variants` map option names to values."
            )
    return blocks


def _complete(job: Job, run: Run) -> None:
    """Start, resume or skip one run. A note beside it records what was asked for."""
    note = run.folder.parent / ".grid" / f"{job.name}.json"
    note.parent.mkdir(parents=True, exist_ok=True)
    asked = json.dumps([job.chosen, job.arguments], sort_keys=True)
    try:
        lock = FileLock(note.with_suffix(".lock")).acquire(blocking=False)
    except Timeout:
        print("another process is fitting it")
        return
    with lock:
        if run.folder.exists() and not (note.exists() and note.read_text() == asked):
            raise InputError(
                f"{run.folder} was fitted with other options. Choose another `--output`."
            )
        if run.metrics.exists():
            print("finished already")
            return
        note.write_text(asked)
        if run.last.exists():
            fit.run({}, [f"--ckpt_path={run.last}"])
        else:
            shutil.rmtree(run.folder, ignore_errors=True)  # It broke before its first checkpoint.
            fit.run(job.chosen, [*job.arguments, f"--run_dir={run.folder}"])
