"""A run's config.yaml as data: what older releases meant by it, and how its text stays text."""

import re
from collections.abc import Callable
from typing import Any

_MOVED_CLASSES = {
    "lfno.operators.picard.Picard": "lfno.Picard",
    "lfno.training.FieldPicardModule": "lfno.training.PicardModule",
    "lfno.training.RecordPicardModule": "lfno.training.PicardModule",
    "lfno.training.field_picard.FieldPicardModule": "lfno.training.PicardModule",
    "lfno.training.record_picard.RecordPicardModule": "lfno.training.PicardModule",
}
"""The class paths that earlier releases stored, with those that took their place."""

_FORMAT_1_OPTIONS: dict[str, dict[str, Any]] = {
    "datamodules.FileData": {"score": "rel_l2", "lead_in": 0, "units": False, "unpack": False},
    "datamodules.ArrayData": {"score": "rel_l2", "lead_in": 0},
    "lfno.GatedLFNO": {"causal": False},
    "lfno.operators.gated_lfno.GatedLFNO": {"causal": False},
}
"""By class, the options added since format 1, with the values that behave as it did."""


def migrated(config: Any, version: int) -> Any:
    """Return a config, or a part of one, that means today what it did in its own format."""
    if isinstance(config, list):
        return [migrated(part, version) for part in config]
    if not isinstance(config, dict):
        return config
    config = {key: migrated(part, version) for key, part in config.items()}
    if isinstance(path := config.get("class_path"), str):
        config["class_path"] = current_class(path)
        if version == 1 and path in _FORMAT_1_OPTIONS:
            config["init_args"] = _FORMAT_1_OPTIONS[path] | config.get("init_args", {})
            if config["init_args"].get("join") is True:
                config["init_args"]["join"] = "by_name"
    return config


def current_class(path: str) -> str:
    """Return where the class that was stored under a path is now."""
    return _MOVED_CLASSES.get(path, path)


def escaped(config: Any) -> Any:
    """Keep `--config` from taking a name such as `${x}` for an OmegaConf interpolation."""
    return _with_text(config, lambda text: re.sub(r"(\\*)\$\{", r"\1\1\\${", text))


def unescaped(config: Any) -> Any:
    """Undo `escaped`. Nothing is interpolated, since the folder may be a stranger's."""
    return _with_text(config, lambda text: re.sub(r"(\\*)\1\\\$\{", r"\1${", text))


def _with_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _with_text(inner, change) for key, inner in value.items()}
    if isinstance(value, list):
        return [_with_text(inner, change) for inner in value]
    return change(value) if isinstance(value, str) else value
