"""What an operator declares about itself, so that no generic code has to know its class."""

from dataclasses import dataclass
from typing import Literal

from torch import nn


@dataclass(frozen=True, kw_only=True)
class Traits:
    """An operator sets `traits = Traits(...)`. Any other `nn.Module` has these defaults."""

    causal: bool = False
    """The response never depends on later inputs."""
    any_duration: bool = False
    """It serves records of any length, and not only its training window."""
    has_state: bool = False
    """Its `advance` carries a state between pieces, and its `forward` takes a `start`."""
    has_observer: bool = False
    """It is `lfno.Picard`'s state-space model, whose compiled stream can take measurements."""
    streams: bool = False
    """Its `advance` carries a memory between pieces, which is no state that could be estimated."""
    takes_poles: bool = False
    """Its `start_from(poles)` moves some of its own poles to those of a linear fit."""
    forgets: bool = False
    """Its `memory()` is the time after which an input has no effect, so a record can be cut."""
    stops: bool = False
    """Its `stop(signal, spacing, ...)` says when a sample blows up."""
    bounded: bool = False
    """It is valid only up to its `bound`, in deviations of the response."""
    trainable_from_scratch: bool = True
    """If not, only `lfno construct` can give it its first weights."""
    inspected_as: Literal["poles", "modes", "equation"] = "poles"
    """What `lfno inspect` shows: any pole-residue layers, a state's modes, or an equation."""
    points_at_a_time: int = 2**18
    """Grid points that `predict` hands it at once."""


def traits_of(operator: nn.Module) -> Traits:
    """Return an operator's traits. `any_duration = True` is short for that one trait."""
    declared = getattr(operator, "traits", None)
    if isinstance(declared, Traits):
        return declared
    return Traits(any_duration=bool(getattr(operator, "any_duration", False)))
