"""The checkpoint format: Lightning's, plus an `lfno` entry that rebuilds the surrogate.

It holds only tensors and plain values, so it loads under `weights_only=True`, and the operator
it names is looked up among lfno's own and never imported.
"""

import io
import json
import pickle
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import nn

import lfno
from lfno.data import DataSpec
from lfno.errors import InputError
from lfno.files import write_bytes
from lfno.inference.blueprint import Blueprint
from lfno.inference.migration import FORMAT, migrated
from lfno.inference.surrogate import Surrogate
from lfno.inference.uncertainty import Uncertainty

_PREFIX = "surrogate."


def describe(surrogate: Surrogate) -> dict[str, Any]:
    """Return the checkpoint's `lfno` entry."""
    kind = surrogate.blueprint.kind
    ours = kind.__name__ in lfno.OPERATORS and getattr(lfno, kind.__name__) is kind
    return {
        "format": FORMAT,
        "operator": kind.__name__ if ours else f"{kind.__module__}.{kind.__qualname__}",
        "options": json.dumps(surrogate.blueprint.all_options()),
        "spec": asdict(surrogate.spec),
        "metrics": json.dumps(surrogate.metrics),
        "uncertainty": surrogate.uncertainty and surrogate.uncertainty.stored(),
    }


def snapshot(surrogate: Surrogate) -> dict[str, Any]:
    """Return the part of a checkpoint that `restore` needs."""
    weights = {_PREFIX + name: value.clone() for name, value in surrogate.state_dict().items()}
    return {"lfno": describe(surrogate), "state_dict": weights}


def save(surrogate: Surrogate, path: str | PathLike[str]) -> None:
    """Write a `.ckpt` file that `load` reads, and that `lfno fit --ckpt_path` can train on from."""
    write(snapshot(surrogate), path)


def write(checkpoint: dict[str, Any], path: str | PathLike[str]) -> None:
    """Write a checkpoint. A kill or a full disk leaves the previous one whole."""
    write_bytes(Path(path), serialise(checkpoint))


def serialise(checkpoint: dict[str, Any]) -> memoryview:
    """Return a checkpoint's bytes. Writing them itself, torch would hide why a write failed."""
    torch.save(checkpoint, buffer := io.BytesIO())
    return buffer.getbuffer()


def read(path: str | PathLike[str]) -> dict[str, Any]:
    """Read a checkpoint, or a run folder's best one, without running anything in it."""
    file = Path(path) / "best.ckpt" if Path(path).is_dir() else Path(path)
    if not file.is_file():
        raise InputError(f"There is no checkpoint at {file}.")
    try:
        checkpoint = torch.load(file, map_location="cpu", weights_only=True)
        version = checkpoint["lfno"]["format"]
    except (
        pickle.UnpicklingError,
        RuntimeError,
        EOFError,
        LookupError,
        TypeError,
        ValueError,
        OSError,
    ) as error:
        raise InputError(f"{file} is not an lfno checkpoint, or it is damaged.") from error
    if version not in range(1, FORMAT + 1):
        raise InputError(
            f"{file} has format {version}, and this lfno reads up to {FORMAT}. Upgrade lfno."
        )
    return checkpoint | {"lfno": migrated(checkpoint["lfno"])}


def record_results(path: Path, surrogate: Surrogate) -> None:
    """Add the metrics and the uncertainty of the surrogate that has a checkpoint's weights."""
    write(read(path) | {"lfno": describe(surrogate)}, path)


def restore(checkpoint: dict[str, Any], operator: type[nn.Module] | None = None) -> Surrogate:
    """Rebuild the surrogate in a checkpoint, in the precision it was trained in."""
    entry = migrated(checkpoint["lfno"])
    if operator is None and entry["operator"] not in lfno.OPERATORS:
        raise InputError(
            f"This checkpoint holds {entry['operator']}, and a checkpoint never imports code. "
            "Pass the class yourself: lfno.load(path, operator=YourClass)."
        )
    blueprint = Blueprint(
        operator or getattr(lfno, entry["operator"]), **json.loads(entry["options"])
    )
    with torch.random.fork_rng(devices=[]):
        surrogate = Surrogate(blueprint, DataSpec.from_dict(entry["spec"]))
    surrogate.metrics = json.loads(entry["metrics"])
    if stored := entry.get("uncertainty"):
        surrogate.uncertainty = Uncertainty.from_stored(stored)
    weights = checkpoint["state_dict"].items()
    surrogate.load_state_dict(
        {key.removeprefix(_PREFIX): value for key, value in weights if key.startswith(_PREFIX)},
        assign=True,
    )
    return surrogate


def load(path: str | PathLike[str], *, operator: type[nn.Module] | None = None) -> Surrogate:
    """Load a run folder or a `.ckpt` file on the CPU. Give `operator` if it is your own class."""
    return restore(read(path), operator).eval()
