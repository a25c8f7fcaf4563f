"""The list of moves. A new one is a decorated function, in `moves/` or in the user's own code."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from lfno.identify.rigs.fitter import Fit, Fitter
from lfno.identify.search import Move
from lfno.plugins import import_all

Proposer = Callable[[Fitter, Fit], Iterable[Fit]]


class _Entry(NamedTuple):
    rank: int
    name: str
    propose: Proposer
    simplifies: bool
    nonlinear: bool
    last_resort: bool


_defined: dict[str, _Entry] = {}


def move(
    *, rank: int, simplifies: bool = False, nonlinear: bool = False, last_resort: bool = False
) -> Callable[[Proposer], Proposer]:
    """Register a function that yields fitted alternatives to a fit.

    Args:
        rank: Lower ranks are tried first. The shipped ones run from 10 to 90.
        simplifies: Whether it is still worth trying once the tolerance is met.
        nonlinear: Whether it can add a nonlinearity, and so has no place in the linear stage.
        last_resort: Whether it waits until every other move has failed.
    """

    def register(propose: Proposer) -> Proposer:
        name = f"{propose.__module__}.{propose.__qualname__}"
        _defined[name] = _Entry(rank, name, propose, simplifies, nonlinear, last_resort)
        return propose

    return register


def moves(fitter: Fitter) -> tuple[list[Move[Fit]], list[Move[Fit]]]:
    """Return the linear stage's moves and all that are allowed, each in the order to try them."""
    import_all("lfno.identify.rigs.moves")
    bound = {
        x: Move(partial(x.propose, fitter), x.simplifies, x.last_resort)
        for x in sorted(_defined.values())
    }
    linear = [move for entry, move in bound.items() if not entry.nonlinear]
    return linear, linear if fitter.given.get("units") == [] else list(bound.values())
