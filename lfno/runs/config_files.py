"""`--config`: reading a user's config files, which alone may hold OmegaConf's interpolations."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lfno.errors import InputError
from lfno.reporting import stored_config
from lfno.reporting.run import FORMAT
from lfno.runs import presets
from lfno.runs.request import Option

_GROUPS = "operator", "model", "data", "trainer", "optimizer", "lr_scheduler"


def expanded(options: Iterable[Option]) -> Iterator[Option]:
    """Yield options in order, with each config as one `config` option for each of its entries."""
    for name, value in options:
        if name == "config":
            yield from _entries(value)
        elif name in _GROUPS and (isinstance(value, dict) or _is_config(value)):
            yield from _entries({name: _read(value)})
        else:
            yield Option(name, value)


def _entries(given: Any) -> Iterator[Option]:
    if isinstance(given, str) and given in presets.available("hardware"):
        given = presets.shipped_or_own("hardware", given)
    if not (isinstance(given, dict) or _is_config(given)):
        raise InputError(
            f"`--config` takes a YAML file, or one of {', '.join(presets.available('hardware'))}. "
            f"There is no file at {given}."
        )
    folder = Path(given).parent if _is_file(given) else Path()
    for key, entry in _read(given).items():
        if key in _GROUPS and isinstance(entry, str) and _is_file(folder / entry):
            entry = _read(folder / entry)
        if key != "format":  # Of a run folder.
            yield Option("config", {key: stored_config.migrated(entry, FORMAT)})


def _is_file(given: Any) -> bool:
    return isinstance(given, str | os.PathLike) and os.path.isfile(given)  # noqa: PTH113


def _is_config(given: Any) -> bool:
    """Whether a value is a file, or a mapping written out on the command line."""
    return _is_file(given) or (isinstance(given, str) and given.lstrip().startswith("{"))


def _read(given: Any) -> dict[str, Any]:
    if isinstance(given, dict):
        return given
    try:
        config: Any = OmegaConf.load(given) if _is_file(given) else OmegaConf.create(given)
        values: Any = OmegaConf.to_container(config, resolve=True)
    except (yaml.YAMLError, OmegaConfBaseException, UnicodeDecodeError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"Cannot read the config {given}: {cause}") from error
    if not isinstance(values, dict):
        raise InputError(f"The config {given} must map the names of options to their values.")
    return values
