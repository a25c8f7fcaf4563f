"""From a grid's YAML file to the fits that it asks for."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lfno.errors import InputError
from lfno.options import read_yaml
from lfno.reporting.run import Run
from lfno.runs.request import Request

_KEYS = {"tasks", "operators", "seeds", "variants", "recipe", "options"}


def read_fits(path: Path, chosen: dict[str, str]) -> Iterator[tuple[str, Request]]:
    """Yield by name the fits of any chosen task and operator. A chosen recipe drops `options`."""
    for block in _read(path):
        options = {} if "recipe" in chosen else block.get("options", {})
        recipe = chosen.get("recipe", block.get("recipe", "tuned"))
        variants = block.get("variants", {"": {}}).items()
        for seed, task, operator, (variant, changes) in itertools.product(
            block.get("seeds", [0]), block["tasks"], block["operators"], variants
        ):
            request = Request().with_options({"recipe": recipe, "operator": operator, "task": task})
            if not chosen.items() <= request.chosen.items():
                continue
            settings = options | changes | {"seed_everything": seed}
            parts = [task, operator, f"seed{seed}"]
            if variant:
                settings["labels.variant"] = str(variant)
            if str(variant):
                parts.insert(2, str(variant))
            yield Run.safe_name("-".join(parts)), request.with_options(settings)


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
        variants = block.get("variants", {})
        changes = variants.values() if isinstance(variants, dict) else [None]
        if not all(isinstance(x, dict) for x in [block.get("options", {}), *changes]):
            raise InputError(
                f"In {path}, `options` and each of the `variants` map option names to values."
            )
    return blocks
