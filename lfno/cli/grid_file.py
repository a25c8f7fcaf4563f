"""From a grid's YAML file to the fits that it asks for."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from lfno.cli import presets
from lfno.errors import InputError
from lfno.options import as_words, read_yaml
from lfno.reporting.run import Run

_KEYS = {"tasks", "operators", "seeds", "variants", "recipe", "options"}


class Job(NamedTuple):
    """One fit of a grid."""

    name: str
    chosen: dict[str, str]
    arguments: list[str]


def read_jobs(path: Path, chosen: dict[str, str]) -> Iterator[Job]:
    """Yield the fits that match any chosen task and operator. A chosen recipe drops `options`."""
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
                words = as_words(settings)
                name = "-".join(filter(None, [task, operator, str(variant), f"seed{seed}"]))
                yield Job(Run.safe_name(name), choices, words)


def _read(path: Path) -> list[dict[str, Any]]:
    blocks = read_yaml(path)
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
