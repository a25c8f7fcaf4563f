"""The one search: take moves for as long as the evidence favours them."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple, Protocol

from numpy.linalg import LinAlgError

from lfno.identify.effort import Effort
from lfno.identify.evidence import Evidence, is_better

log = logging.getLogger(__name__)

# A move that failed waits until the error has fallen by this factor, or all others have failed too.
_SECOND_CHANCE = 2.0
_AGAIN = 1.3  # A move that gains this factor goes again at once. Any other waits its turn.
_CHANGED = 1.02  # Until the error has fallen by this factor, such a move is not tried again.
_WARINESS = 3.0  # Each further failure in a row multiplies the fall that it waits for by this.
_EXACT = 1e-300


class Candidate(Protocol):
    """A fitted model. Its text describes its form."""

    @property
    def evidence(self) -> Evidence:
        """What is known about its error."""


class Move[C: Candidate](NamedTuple):
    """One way to change a model."""

    propose: Callable[[C], Iterable[C]]
    """Yields fitted alternatives to a model, the likeliest first, or none if it does not apply."""
    simplifies: bool = False
    """Whether it is still worth trying once the tolerance is met."""
    last_resort: bool = False
    """Whether it waits until every other move has failed."""


class Tried[C: Candidate](NamedTuple):
    """The model that a move last set out from, and how often in a row it has failed."""

    model: C
    failures: int = 1


class Stop(StrEnum):
    """Why a search ended."""

    TOLERANCE = "tolerance"
    NO_GAIN = "no gain"
    BUDGET = "budget"
    TIME = "time"


def improve[C: Candidate](
    best: C,
    moves: Sequence[Move[C]],
    effort: Effort,
    *,
    tolerance: float,
    reserve: float = 0.0,
    prepare: Callable[[C], C] = lambda candidate: candidate,
    tried: dict[Move[C], Tried[C]] | None = None,
) -> tuple[C, Stop]:
    """Return the best model that the moves lead to, and why there is no better one.

    Args:
        best: Where to start.
        moves: Earlier ones are tried first.
        tolerance: A validation error that needs no lowering.
        reserve: Work to leave unspent.
        prepare: Applied to each model that is taken, before any move starts from it.
        tried: How each move last fared. Pass the same one to a later search.
    """
    best = prepare(best)
    tried = {} if tried is None else tried
    while effort.left > reserve:
        reached = best.evidence.validation <= tolerance
        allowed = [move for move in moves if move.simplifies or not reached]
        usual = [move for move in allowed if not move.last_resort]
        move = _next_move(usual, tried, best) or _next_move(allowed, tried, best)
        if move is None:
            return best, Stop.TOLERANCE if reached else Stop.NO_GAIN
        tried[move] = Tried(best, tried[move].failures + 1 if move in tried else 1)
        for challenger in _proposals(move, best):
            log.debug("%6.1f %s: %s", effort.spent, challenger, challenger.evidence)
            if is_better(challenger.evidence, best.evidence) or (
                reached and challenger.evidence.validation <= tolerance
            ):
                tried[move] = Tried(best, 0)
                if (
                    move.simplifies
                    or best.evidence.training > _AGAIN * challenger.evidence.training
                ):
                    del tried[move]
                best = prepare(challenger)
                log.info("search: %s: validation error %.3g", best, best.evidence.validation)
                break
            if effort.left <= reserve:
                break
    if best.evidence.validation <= tolerance:
        return best, Stop.TOLERANCE
    return best, Stop.TIME if effort.out_of_time else Stop.BUDGET


def _proposals[C: Candidate](move: Move[C], best: C) -> Iterator[C]:
    """A move whose equations overflow, as a chaotic model's can, has simply failed."""
    try:
        yield from move.propose(best)
    except LinAlgError as error:
        log.debug("a move failed on %s: %s", best, error)


def _next_move[C: Candidate](
    allowed: list[Move[C]], tried: dict[Move[C], Tried[C]], best: C
) -> Move[C] | None:
    """Return the first move that looks promising, or else the one that is most overdue."""
    dues: dict[Move[C], float] = {}
    for move in allowed:
        if move not in tried:
            return move
        model, failures = tried[move]
        gain = model.evidence.training / max(best.evidence.training, _EXACT)
        if gain > _SECOND_CHANCE:
            return move
        due = math.log(max(gain, _EXACT)) / _WARINESS ** (failures - 1)
        if due > math.log(_CHANGED) or (move.simplifies and model is not best):
            dues[move] = due
    return max(dues, key=dues.__getitem__, default=None)


def best_of[C: Candidate](candidates: Iterable[C]) -> C:
    """Return the winner when the rule is applied from the smallest model to the largest."""
    best, *larger = sorted(candidates, key=lambda candidate: candidate.evidence.nominal)
    for challenger in larger:
        if is_better(challenger.evidence, best.evidence):
            best = challenger
    return best
