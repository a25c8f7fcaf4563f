"""The shipped YAML files that `--task`, `--operator` and `--recipe` select.

Each is a Lightning config. Its `when` entry may hold further configs, each under the tags that
switch it on: the chosen names, the data's own, such as `fields` and `records`, and `physics` if
`--operator.physics` is given.
"""

from collections.abc import Iterable
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any

from lfno.errors import InputError
from lfno.options import AUTO

KINDS = ("recipe", "operator", "task")
DEFAULTS = {"recipe": "tuned", "operator": "lfno"}
OWN_DATA = "file", "ode", "pde"
"""The tasks that take the user's own data. Their operator is `auto` by default."""
_PACKAGE = Path(__file__).parents[1]
# A wheel carries the configs inside the package; a checkout has them beside it.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def available(kind: str) -> list[str]:
    """List the shipped names of one kind."""
    names = sorted(path.stem for path in (CONFIGS / kind).glob("*.yaml"))
    return [AUTO, *names] if kind == "operator" else names


def shipped_or_own(kind: str, name: str) -> Path:
    """Return a user's file, or if there is none the shipped one of that name."""
    shipped = Path(name).stem if Path(name).parent.name == kind else name
    known = shipped in available(kind) and not Path(name).is_file()
    return CONFIGS / kind / f"{shipped}.yaml" if known else Path(name)


def checked(kind: str, name: str) -> str:
    """Return the name of a preset, or refuse it. An operator may also be a class's path."""
    if name not in available(kind) and not (kind == "operator" and "." in name):
        raise InputError(f"There is no {kind} {name!r}. Choose from: {', '.join(available(kind))}.")
    return name


def merged(chosen: dict[str, str], tags: Iterable[str] = ()) -> dict[str, Any]:
    """Return the chosen configs as one. The task overrides the operator, and that the recipe."""
    return deepcopy(_merged(tuple(chosen.items()), frozenset(tags)))


@cache
def _merged(choices: tuple[tuple[str, str], ...], tags: frozenset[str]) -> dict[str, Any]:
    from omegaconf import OmegaConf

    chosen = dict(choices)
    if chosen.get("operator") == AUTO:
        raise InputError(f"`--operator {AUTO}` is only for a fit.")
    active = {*chosen.values(), *tags}
    layers: list[Any] = [{"labels": chosen, "data": {"class_path": "datamodules.SimulatedData"}}]
    for kind in filter(chosen.__contains__, KINDS):
        if chosen[kind] not in available(kind):
            layers.append({kind: {"class_path": chosen[kind]}})
            continue
        config: Any = OmegaConf.load(CONFIGS / kind / f"{chosen[kind]}.yaml")
        conditional = config.pop("when", {})
        layers.append(config)
        layers += [extra for needed, extra in conditional.items() if active >= set(needed.split())]
    result: Any = OmegaConf.to_container(OmegaConf.merge(*layers))
    if "operator" in chosen and "operator" not in result:
        raise InputError(f"The operator {chosen['operator']} has no {chosen['recipe']} recipe.")
    return result


def task_data(chosen: dict[str, str]) -> dict[str, Any]:
    """Return the config of the chosen task's data, which has none of the recipe's batches yet."""
    task = {"task": chosen["task"]} if "task" in chosen else {}
    return merged(task, chosen.values())["data"]


def may_be_pictured(config: dict[str, Any]) -> bool:
    """Whether W&B may see pictures of a run's data: on request, or if it is a shipped task's."""
    return bool(config.get("log_pictures")) or _is_shipped_data(config)


def _is_shipped_data(config: dict[str, Any]) -> bool:
    """Whether a run's data is a shipped task's, with no equation or file of the user's own."""
    if config["labels"].get("task") not in available("task"):
        return False
    data, task = config["data"], task_data(config["labels"])
    ours, theirs = task.get("init_args", {}), data.get("init_args", {})
    if data["class_path"] != task["class_path"] or not theirs:
        return False
    if "path" not in theirs:
        parts = filter(None, map(theirs.get, ("equation", "forcing", "test_forcing")))
        shipped = all(part["class_path"].startswith("datamodules.") for part in parts)
        return shipped and "function" not in theirs["equation"].get("init_args", {})
    path, pattern = Path(theirs["path"]), ours.get("pattern", "*")
    same_arrays = "outputs" in ours and ours.items() <= theirs.items()
    return same_arrays and (path.is_dir() or path.match(pattern))
