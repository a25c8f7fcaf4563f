"""When a fit is `--operator auto`, which options it takes, and the config that it keeps."""

import inspect
import re
from dataclasses import replace
from pydoc import locate
from typing import Any

from lfno.errors import InputError
from lfno.options import AUTO
from lfno.reporting.run import BATCHING, Run
from lfno.reporting.trust import check_config
from lfno.runs import config_files, optimisers, presets
from lfno.runs.experiment import named_values
from lfno.runs.request import Option, Request

EQUATION, NETWORK, CORRECTION = "picard", "lfno", "residual"
"""The operators that `auto` may fit, each in a folder of its name."""
_OF_ONE_OPERATOR = "operator", "model", *optimisers.GROUPS
_OF_GRADIENT_DESCENT = "trainer.gradient_clip_", "trainer.accumulate_", *optimisers.GROUPS


def settled(request: Request, stored: Run | None) -> Request:
    """Choose `auto` where it is the default, and another operator where the options imply one."""
    if stored:
        return _resumed(request, stored) if stored.is_auto() else request
    given = _given(request)
    if given.get("labels.operator") == AUTO:  # The config of such a run.
        request = replace(request, chosen=_presets_in(given) | request.chosen)
    others = {kind: name for kind, name in request.chosen.items() if kind != "operator"}
    is_tuned = others.get("recipe", presets.DEFAULTS["recipe"]) == presets.DEFAULTS["recipe"]
    is_default = is_tuned and others.get("task") in (None, *presets.OWN_DATA)
    if request.chosen.get("operator", AUTO if is_default else None) != AUTO:
        return request
    if given.get("operator.physics"):
        return request.with_options({"operator": EQUATION})
    names_a_class = {"operator", "operator.class_path", "ckpt_path"} & given.keys()
    if names_a_class or any(name.endswith("help") for name in given):
        return replace(request, chosen=others)
    if not is_tuned:
        raise InputError(f"The operator {AUTO} has no {others['recipe']} recipe.")
    return request.with_options({"operator": AUTO})


def is_auto(request: Request) -> bool:
    """Whether a request that is `settled` is for `auto`."""
    return request.chosen.get("operator") == AUTO


def _resumed(request: Request, stored: Run) -> Request:
    config = stored.read_config()
    check_config(config, stored.folder)
    chosen = _presets_in({f"labels.{kind}": name for kind, name in config["labels"].items()})
    if request.chosen.get("operator", AUTO) != AUTO:
        raise InputError(
            f"This run's operator is {AUTO}. To go on with one of its operators alone, give the "
            f"last.ckpt in its folder, such as {stored.folder / EQUATION}."
        )
    options = Option("config", config), *request.options
    return replace(request, chosen=chosen | request.chosen, options=options)


def _presets_in(given: dict[str, Any]) -> dict[str, str]:
    labels = {kind: given.get(f"labels.{kind}", "") for kind in presets.KINDS}
    return {kind: name for kind, name in labels.items() if name in presets.available(kind)}


def _given(request: Request) -> dict[str, Any]:
    """Return the options by name, but for those that are given as null."""
    return {k: v for k, v in _named(request).items() if v is not None and str(v) != "null"}


def _named(request: Request) -> dict[str, Any]:
    return dict(named_values(list(config_files.expanded(request.options))))


def check_shared(request: Request) -> None:
    """Refuse an option that only some operators have, and name those."""
    for name in _given(request):
        if name.partition(".")[0] in _OF_ONE_OPERATOR or name.startswith(_OF_GRADIENT_DESCENT):
            first, *others = _owners(name) or ["NAME"]
            alternatives = f", or {', '.join(others)}" if others else ""
            raise InputError(
                f"`--{name}` belongs to one operator, and `--operator {AUTO}` fits several. Add "
                f"`--operator {first}`{alternatives}."
            )


def _owners(name: str) -> list[str]:
    """List the shipped operators that take an option."""
    if name.startswith(_OF_GRADIENT_DESCENT):
        return [NETWORK]
    group, option, *_ = *re.split(r"[.+]", name), ""
    owners = []
    for operator in dict.fromkeys([NETWORK, EQUATION, *presets.available("operator")]):
        if operator in (AUTO, CORRECTION):
            continue
        chosen = presets.DEFAULTS | {"operator": operator}
        configs = [presets.merged(chosen, tags) for tags in ([], ["fields"])]
        kinds: list[Any] = [locate(config[group]["class_path"]) for config in configs]
        if not option or any(option in inspect.signature(kind).parameters for kind in kinds):
            owners.append(operator)
    return owners


def shared_config(whole: dict[str, Any], request: Request) -> dict[str, Any]:
    """Return what all of the operators share, from the `whole` config of one of them.

    It leaves open whatever each operator's recipe decides, unless the request gives it.
    """
    given = {".".join(re.split(r"[.+]", name)[:2]) for name in _named(request)}
    left_open = {name.removeprefix("data.") for name in BATCHING if name not in given}
    data = {k: v for k, v in whole["data"].get("init_args", {}).items() if k not in left_open}
    return {key: value for key, value in whole.items() if key not in _OF_ONE_OPERATOR} | {
        "run_dir": None,
        "ckpt_path": None,
        "labels": whole["labels"] | {"operator": AUTO},
        "operator": {},
        "data": whole["data"] | {"init_args": data},
        "trainer": {k: v for k, v in whole["trainer"].items() if f"trainer.{k}" in given},
    }
