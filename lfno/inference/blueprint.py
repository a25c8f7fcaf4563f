"""An operator's class and options, before the data has said how many channels there are."""

import inspect
import json
from typing import Any

from torch import nn

from lfno.data import INPUTS, DataSpec
from lfno.inference.stepper import Stepper, one_step

FACTS = ("in_channels", "out_channels", "initial_channels", "extent", "band", "spec")


class Blueprint:
    """`Blueprint(lfno.LFNO, width=8)` builds `LFNO(in_channels, out_channels, width=8, ...)`.

    The constructor also receives those of `extent`, `band`, `initial_channels` and `spec` that it
    names.
    """

    def __init__(self, kind: type[nn.Module], /, **options: Any) -> None:
        self.kind, self.options = kind, options

    def with_options(self, **options: Any) -> "Blueprint":
        """Return a copy with some options replaced."""
        return Blueprint(self.kind, **self.options | options)

    def all_options(self) -> dict[str, Any]:
        """Return the options, with every default that JSON can hold spelled out."""
        named = list(inspect.signature(self.kind).parameters.values())[2:]  # After the channels.
        defaults = {x.name: x.default for x in named if x.name not in FACTS}
        return {name: x for name, x in defaults.items() if _survives_json(x)} | self.options

    def takes(self, name: str) -> bool:
        """Whether the operator's `forward` has an argument, such as `initial` or `measured`."""
        return name in inspect.signature(self.kind.forward).parameters

    def build(self, spec: DataSpec) -> nn.Module:
        """Construct the operator for this data, inside a `Stepper` if the data is stepped."""
        takes_initial = self.takes("initial")
        if spec.stepping:
            frame, inputs = one_step(spec)
            operator = self._construct(frame, inputs, takes_initial * spec.channels("response"))
            return Stepper(operator, spec, takes_initial=takes_initial)
        apart = takes_initial * spec.operator_channels("initial")
        return self._construct(spec, sum(map(spec.operator_channels, INPUTS)) - apart, apart)

    def _construct(self, spec: DataSpec, inputs: int, apart: int) -> nn.Module:
        named = inspect.signature(self.kind).parameters
        facts = {"initial_channels": apart, "extent": spec.extent, "band": spec.band, "spec": spec}
        facts = {name: fact for name, fact in facts.items() if name in named}
        options = dict(self.options)
        for name, value in options.items():  # JSON and YAML turn a tuple into a list.
            if isinstance(value, list) and name in named and isinstance(named[name].default, tuple):
                options[name] = tuple(value)
        return self.kind(inputs, spec.channels("response"), **facts | options)


def _survives_json(value: Any) -> bool:
    try:
        restored = json.loads(json.dumps(value))
    except TypeError:
        return False
    return restored == (list(value) if isinstance(value, tuple) else value)
