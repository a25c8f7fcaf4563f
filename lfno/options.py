"""Options as the words of a command line, and the YAML files that list them."""

import ast
import json
import os
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import yaml

from lfno.errors import InputError

_GROUPS = (
    *("operator", "model", "data", "trainer", "optimizer", "lr_scheduler"),
    *("seed_everything", "log_checkpoint"),
)
_SHARES = "trainer.limit_", "trainer.val_check_", "trainer.overfit_"
AUTO = "auto"
"""The operator that fits several, each in a run folder within its own."""
TEXT = "path", "inputs", "outputs", "initial", "parameters", "time", "pattern"
"""The endings of the data's options that hold the user's own names."""


def read_yaml(path: Path) -> Any:
    """Return a file's plain values."""
    try:
        with path.open("rb") as file:
            return yaml.safe_load(file)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not YAML: {' '.join(str(error).split())}") from error


def as_words(options: Mapping[str, Any]) -> list[str]:
    """Spell options as `--name=value`."""
    return [f"--{name}={_spelled(name, value)}" for name, value in options.items()]


def _spelled(name: str, value: Any) -> str:
    def plain(other: Any) -> Any:
        if isinstance(other, PathLike):
            return os.fspath(other)
        if hasattr(other, "tolist"):  # NumPy's and torch's numbers and arrays.
            return other.tolist()
        if hasattr(other, "__qualname__"):  # A class or a function.
            return f"{other.__module__}.{other.__qualname__}"
        raise InputError(
            f"`{name}` holds a {type(other).__name__}, which a run's config cannot keep. Give "
            "plain values, and an object as its `class_path` and `init_args`."
        )

    if not isinstance(value, str | int | float | list | tuple | dict | None):
        value = plain(value)
    return value if isinstance(value, str) else json.dumps(value, default=plain)


def check_no_folder(arguments: list[str]) -> None:
    """Refuse the options that a grid or a sweep sets for each of its fits."""
    for name in (word.partition("=")[0] for word in arguments):
        if name in ("--run_dir", "--ckpt_path"):
            raise InputError(
                f"`{name}` cannot be given: each fit starts afresh in its own folder under "
                "`--output`."
            )


def from_python_spellings(arguments: list[str]) -> list[str]:
    """Respell what `wandb agent` passes: `None`, `False`, `8.0` for 8, and nested groups."""
    return [respelled for word in arguments for respelled in _respelled(word)]


def _respelled(word: str) -> list[str]:
    name, equals, text = word.removeprefix("--").partition("=")
    if not (word.startswith("--") and equals and name.split(".")[0] in _GROUPS):
        return [word]
    try:
        value = None if text == "null" else ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return [word]
    holds_names = name.startswith("data.") and name.endswith(TEXT)
    if holds_names and not isinstance(value, list | None):
        return [word]  # A column may be called 1.0 or True.
    if not isinstance(value, int | float | list | tuple | dict | None):
        return [word]
    if isinstance(value, float) and value == 1 and name.startswith(_SHARES):
        return [word]  # To Lightning, 1.0 is all of the batches and 1 is one of them.
    return as_words(dict(_flattened(name, value)))


def _flattened(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and "class_path" not in value and not name.endswith("ranges"):
        for key, inner in value.items():
            yield from _flattened(f"{name}.{key}", inner)
    else:
        yield name, _whole(value)


def _whole(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_whole, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value
