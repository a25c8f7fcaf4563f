"""Arrays that take lfno or torch to make: the shipped tasks, and the contents of `.pt` files.

Another process writes them to lfno's cache folder, once. Every checkout then fits the same
arrays, and the caller imports neither library.
"""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import yaml
from platformdirs import user_cache_path

from accuracy.case import Array, Case, unstack

ROOT = Path(__file__).parents[2]
CACHE = Path(os.environ.get("LFNO_CACHE_DIR") or user_cache_path("lfno")) / "suite"
SPLITS, ROLES = ("train", "validation", "test"), ("forcing", "initial", "response")
_NEED_A_FUNCTION = ("ode", "pde")


def _simulated_tasks() -> dict[str, dict]:
    """Return the options of each task's data module, with every species as an output."""
    tasks = {}
    for path in sorted((ROOT / "configs" / "task").glob("*.yaml")):
        config = yaml.safe_load(path.read_text())
        if "class_path" not in config["data"] and path.stem not in _NEED_A_FUNCTION:
            for_picard = config.get("when", {}).get("picard", {}).get("data", {})
            tasks[path.stem] = config["data"]["init_args"] | for_picard.get("init_args", {})
    return tasks


TASKS = _simulated_tasks()


def _cached(source: str) -> Path:
    return CACHE / f"{Path(source).stem}.npz"


def arrays_of(source: str) -> dict[str, Array]:
    """Return the arrays of a task's name, or of a `.pt` file's path."""
    if not _cached(source).exists():
        # The imports cost more than most simulations, so one process makes all the tasks.
        sources = list(TASKS) if source in TASKS else [source]
        paths = os.pathsep.join([str(ROOT), str(ROOT / "benchmarks")])
        command = [sys.executable, "-P", "-m", __name__, *sources]
        subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": paths})
    with np.load(_cached(source)) as arrays:
        return dict(arrays)


def task(name: str) -> Case:
    """Return a shipped task, with its own splits. Of a history, it has the last frame."""
    arrays = arrays_of(name)
    if TASKS[name].get("history"):
        arrays |= {f"initial_{split}": arrays[f"initial_{split}"][:, :, -1] for split in SPLITS}
    train, validation, test = (
        unstack(**{role: arrays[key] for role in ROLES if (key := f"{role}_{split}") in arrays})
        for split in SPLITS
    )
    return Case(train, validation, {"test": test}, tuple(arrays["spacing"].tolist()))


def _simulate(name: str) -> dict[str, Array]:
    from jsonargparse import ArgumentParser

    from datamodules import SimulatedData

    parser = ArgumentParser()
    parser.add_class_arguments(SimulatedData, "data")
    splits = parser.instantiate(parser.parse_object({"data": TASKS[name]})).data.splits
    return {"spacing": np.array(splits.spacing)} | {
        f"{role}_{split}": values.numpy()
        for split in SPLITS
        for role, values in getattr(splits, split)[:].tensors(ROLES).items()
    }


def _read_tensors(path: str) -> dict[str, Array]:
    import torch

    tensors = torch.load(path, weights_only=True)
    return {name: tensors[name].double().numpy() for name in ("x", "y")}


def _export(source: str) -> None:
    arrays = _simulate(source) if source in TASKS else _read_tensors(source)
    CACHE.mkdir(parents=True, exist_ok=True)
    unfinished = CACHE / f"unfinished-{os.getpid()}.npz"
    np.savez(unfinished, **arrays)
    unfinished.replace(_cached(source))


CASES = {name: partial(task, name) for name in TASKS}

if __name__ == "__main__":
    for argument in sys.argv[1:]:
        if not _cached(argument).exists():
            _export(argument)
