"""The shipped YAML files that `--task`, `--operator` and `--recipe` select.

Each is a Lightning config. Its `when` entry may hold further configs, each under the tags that
switch it on: the chosen names, and the data's own, `fields` and `records`.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lfno.errors import InputError

KINDS = ("recipe", "operator", "task")
_PACKAGE = Path(__file__).parents[1]
# A wheel carries the configs inside the package; a checkout has them beside it.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def available(kind: str) -> list[str]:
    """List the shipped names of one kind."""
    return sorted(path.stem for path in (CONFIGS / kind).glob("*.yaml"))


def shipped_or_own(kind: str, name: str) -> Path:
    """Return a user's file, or if there is none the shipped one of that name."""
    shipped = Path(name).stem if Path(name).parent.name == kind else name
    known = shipped in available(kind) and not Path(name).is_file()
    return CONFIGS / kind / f"{shipped}.yaml" if known else Path(name)


def take_option(arguments: list[str], name: str) -> tuple[str | None, list[str]]:
    """Remove every `--name value` and `--name=value`, and return the last value and the rest."""
    value, rest, words = None, [], iter(arguments)
    for word in words:
        if word.startswith(f"--{name}="):
            value = word.partition("=")[2]
        elif word != f"--{name}":
            rest.append(word)
        elif (value := next(words, "--")).startswith("--"):
            raise InputError(f"`--{name}` needs a value.")
    return value, rest


def take_group(arguments: list[str], *groups: str) -> tuple[list[str], list[str]]:
    """Split off the options `--group.*`, with their values, from the rest."""
    parts: tuple[list[str], list[str]] = [], []
    inside = False
    for word in arguments:
        if word.startswith("--"):
            inside = word.startswith(tuple(f"--{group}." for group in groups))
        parts[not inside].append(word)
    return parts


def take_subject(arguments: list[str], usage: str) -> tuple[str, list[str]]:
    """Split off the word that a command acts on, or show its usage."""
    if arguments[:1] in (["-h"], ["--help"]):
        print(usage)
        raise SystemExit(0)
    if not arguments or arguments[0].startswith("-"):
        raise InputError(f"The first argument is missing.\n{usage}")
    return arguments[0], arguments[1:]


def take_choices(arguments: list[str]) -> tuple[dict[str, str], list[str]]:
    """Remove the choices from anywhere in the arguments. An operator may be a class's path."""
    chosen = {}
    for kind in KINDS:
        name, arguments = take_option(arguments, kind)
        if name is None:
            continue
        if name not in available(kind) and not (kind == "operator" and "." in name):
            raise InputError(
                f"There is no {kind} {name!r}. Choose from: {', '.join(available(kind))}."
            )
        chosen[kind] = name
    return chosen, arguments


def merged(chosen: dict[str, str], data_tags: Iterable[str] = ()) -> dict[str, Any]:
    """Return the chosen configs as one. The task overrides the operator, and that the recipe."""
    from omegaconf import OmegaConf

    tags = {*chosen.values(), *data_tags}
    layers: list[Any] = [{"labels": chosen, "data": {"class_path": "datamodules.SimulatedData"}}]
    for kind in filter(chosen.__contains__, KINDS):
        if chosen[kind] not in available(kind):
            layers.append({kind: {"class_path": chosen[kind]}})
            continue
        config: Any = OmegaConf.load(CONFIGS / kind / f"{chosen[kind]}.yaml")
        conditional = config.pop("when", {})
        layers += [
            config,
            *(extra for needed, extra in conditional.items() if tags >= set(needed.split())),
        ]
    result: Any = OmegaConf.to_container(OmegaConf.merge(*layers))
    if "operator" in chosen and "operator" not in result:
        raise InputError(f"The operator {chosen['operator']} has no {chosen['recipe']} recipe.")
    return result
