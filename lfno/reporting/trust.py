"""Which code a run folder's config may name. The folder may be a stranger's."""

import os
import re
import sys
import sysconfig
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from lfno.errors import InputError
from lfno.options import TEXT

_OURS = "lfno", "datamodules", "lightning"
_HARMLESS = re.compile(r"torch\.(optim\.(lr_scheduler\.)?[A-Z]\w+|nn\.functional\.\w+_loss)")
_DOTTED = re.compile(r"(?<![\w./])[^\W\d]\w*(?:\.\w+)+")


def check_config(config: dict[str, Any], folder: Path) -> None:
    """Allow our classes and Lightning's, the user's own modules, and packages in `LFNO_TRUST`.

    Of torch, allow the optimisers, the schedulers and the losses.
    """
    trusted = {"__main__", *os.environ.get("LFNO_TRUST", "").split(",")}
    for key, path in _named_code(config):
        package = path.partition(".")[0]
        if not (
            package in trusted
            or _HARMLESS.fullmatch(path)
            or (key == "class_path" and package in _OURS)
            or _is_own(package, folder)
        ):
            raise InputError(
                f"The config in {folder} names {path}, which is not among your own modules here. "
                f"Run from the folder that has it, or if you trust it set LFNO_TRUST={package}."
            )


def _named_code(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """The parser also takes a bare import path, wherever it expects a class or a callable."""
    if isinstance(value, dict):
        for name, child in value.items():
            if name != "labels":
                yield from _named_code(child, str(name))
    elif isinstance(value, list):
        for child in value:
            yield from _named_code(child, key)
    elif isinstance(value, str) and key in ("class_path", "function"):
        yield key, value
    elif isinstance(value, str) and not key.endswith(TEXT):
        yield from ((key, x) for x in _DOTTED.findall(value) if _exists(x.partition(".")[0]))


def _exists(package: str) -> bool:
    return package in sys.modules or find_spec(package) is not None


def _is_own(package: str, folder: Path) -> bool:
    """Whether a module is neither installed nor in the run folder. This does not import it."""
    if not package.isidentifier() or package in (*_OURS, *sys.stdlib_module_names):
        return False
    spec = find_spec(package)
    if spec is None:
        return False
    foreign: list[Path | str] = [folder, *map(sysconfig.get_path, ("purelib", "platlib"))]
    homes = [spec.origin] if spec.origin else list(spec.submodule_search_locations or ())
    return not any(
        Path(x).resolve().is_relative_to(Path(y).resolve()) for x in homes for y in foreign
    )
