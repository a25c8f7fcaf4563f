"""`--optimizer` and `--lr_scheduler`, as in any LightningCLI."""

from collections.abc import Iterable
from typing import Any

from lfno.errors import InputError
from lfno.runs.request import Option
from lfno.training import AdamModule, OperatorModule

GROUPS = "optimizer", "lr_scheduler"
_REPLACED = {
    "optimizer": "lr betas weight_decay decoupled_weight_decay precondition schedule",
    "lr_scheduler": "schedule",
}
"""The options of `AdamModule` that each group leaves with nothing to act on."""


def check_none_is_lost(options: Iterable[Option]) -> None:
    """Refuse an option that would do nothing. A config file may list them all, as a run's does."""
    names = [option.name.replace(".init_args", "").split(".") for option in options]
    for group in (name[0] for name in names if name[0] in GROUPS):
        for name in names:
            if name[0] == "model" and name[1:] and name[1] in _REPLACED[group].split():
                raise InputError(
                    f"`--model.{name[1]}` does nothing beside `--{group}`. Set `--optimizer.*` and "
                    "`--lr_scheduler.*` instead, as in `--optimizer.lr`."
                )


def spanning_the_fit(given: dict[str, Any], base: dict[str, Any]) -> list[Option]:
    """Return the length that a cosine annealing needs, unless the user has given one."""
    is_cosine = str(given.get("lr_scheduler")).endswith("CosineAnnealingLR")
    epochs = given.get("trainer.max_epochs", base.get("trainer", {}).get("max_epochs"))
    if is_cosine and epochs and "lr_scheduler.T_max" not in given:
        return [Option("lr_scheduler.T_max", epochs)]
    return []


def equip(model: OperatorModule, config: dict[str, Any]) -> None:
    """Give a model the optimiser and the scheduler that a config names, if it names any."""
    for group in filter(config.get, GROUPS):
        if not isinstance(model, AdamModule):
            raise InputError(
                f"{type(model).__name__} takes its own steps, so it has no use for `--{group}`."
            )
        if type(model).configure_optimizers is not AdamModule.configure_optimizers:
            raise InputError(
                f"{type(model).__name__} has its own `configure_optimizers`, so `--{group}` would "
                "do nothing."
            )
        model.optimisers[group] = config[group]
