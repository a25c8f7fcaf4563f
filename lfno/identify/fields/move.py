"""What a change to a field's equation has to say about itself."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial
from typing import ClassVar

from lfno.identify.fields.fitter import Fitter
from lfno.identify.fields.model import Model
from lfno.identify.search import Move
from lfno.plugins import import_all

_defined: dict[str, "FieldMove"] = {}


class FieldMove(ABC):
    """Defining a subclass is all it takes for the search to try it."""

    rank: ClassVar[float] = 50
    """Lower ranks are tried first. The shipped moves run from 10 to 90."""
    simplifies: ClassVar[bool] = False
    """Whether it is still worth trying on a model that is good enough."""
    sees_through_noise: ClassVar[bool] = False
    """Whether it is still worth trying on a model whose misfit looks like white noise."""
    changes: ClassVar[tuple[str, ...]] = ()
    """Options of the operator. If the user gave any of them, the move is left out."""

    def __init_subclass__(cls) -> None:
        _defined[f"{cls.__module__}.{cls.__qualname__}"] = cls()

    @abstractmethod
    def propose(self, fitter: Fitter, model: Model) -> Iterator[Model]:
        """Yield fitted alternatives, the likeliest first, or none if it does not apply."""


def moves(fitter: Fitter) -> list[Move[Model]]:
    """Return every move in order: those in `lfno.identify.fields.moves`, and the user's own."""
    import_all("lfno.identify.fields.moves")
    names = sorted(_defined, key=lambda name: (_defined[name].rank, name))
    allowed = [
        _defined[name] for name in names if fitter.given.keys().isdisjoint(_defined[name].changes)
    ]
    return [Move(partial(_unless_futile, move, fitter), move.simplifies) for move in allowed]


def _unless_futile(move: FieldMove, fitter: Fitter, model: Model) -> Iterator[Model]:
    is_hidden = model.leaves_only_noise and not move.sees_through_noise
    if move.simplifies or not (is_hidden or fitter.is_content(model)):
        yield from move.propose(fitter, model)
