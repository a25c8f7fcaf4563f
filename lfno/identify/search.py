"""The one search: take moves for as long as the evidence favours them."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import StrEnum
from typing import Generic, NamedTuple, Protocol, TypeVar

from numpy.linalg import LinAlgError

from lfno.identify.effort import Effort
from lfno.identify.evidence import Evidence, is_better

log = logging.getLogger(__name__)

# A move that failed waits until the error has fallen by this factor, or all others have failed too.
_SECOND_CHANCE = 2.0
_AGAIN = 1.3  # A move that gains this factor goes again at once. Any other waits its turn.
_CHANGED = 1.02  # Until the error has fallen by this factor, such a move is not tried again.
_EXACT = 1e-300


class Candidate(Protocol):
    """A fitted model. Its text describes its form."""

    @property
    def evidence(self) -> Evidence:
        """What is known about its error."""


C = TypeVar("C", bound=Candidate)


class Move(NamedTuple, Generic[C]):
    """One way to change a model."""

    propose: Callable[[C], Iterable[C]]
    """Yields fitted alternatives to a model, the likeliest first, or none if it does not apply."""
    simplifies: bool = False
    """Whether it is still worth trying once the tolerance is met."""
    last_resort: bool = False
    """Whether it waits until every other move has failed."""


class Stop(StrEnum):
    """Why a search ended."""

    TOLERANCE = "tolerance"
    NO_GAIN = "no gain"
    BUDGET = "budget"
    TIME = "time"


def improve(
    best: C,
    moves: Sequence[Move[C]],
    effort: Effort,
    *,
    tolerance: float,
    reserve: float = 0.0,
    prepare: Callable[[C], C] = lambda candidate: candidate,
    failures: dict[Move[C], C] | None = None,
) -> tuple[C, Stop]:
    """Return the best model that the moves lead to, and why there is no better one.

    Args:
        best: Where to start.
        moves: Earlier ones are tried first.
        tolerance: A validation error that needs no lowering.
        reserve: Work to leave unspent.
        prepare: Applied to each model that is taken, before any move starts from it.
        failures: The model that each move last failed on. Pass the same one to a later search.
    """
    best = prepare(best)
    failed_on = {} if failures is None else failures
    while effort.left > reserve:
        reached = best.evidence.validation <= tolerance
        allowed = [move for move in moves if move.simplifies or not reached]
        usual = [move for move in allowed if not move.last_resort]
        move = _next_move(usual, failed_on, best) or _next_move(allowed, failed_on, best)
        if move is None:
            return best, Stop.TOLERANCE if reached else Stop.NO_GAIN
        failed_on[move] = best
        for challenger in _proposals(move, best):
            log.debug("%6.1f %s: %s", effort.spent, challenger, challenger.evidence)
            if is_better(challenger.evidence, best.evidence) or (
                reached and challenger.evidence.validation <= tolerance
            ):
                if (
                    move.simplifies
                    or best.evidence.training > _AGAIN * challenger.evidence.training
                ):
                    del failed_on[move]
                best = prepare(challenger)
                log.info("search: %s: validation error %.3g", best, best.evidence.validation)
                break
            if effort.left <= reserve:
                break
    if best.evidence.validation <= tolerance:
        return best, Stop.TOLERANCE
    return best, Stop.TIME if effort.out_of_time else Stop.BUDGET


def _proposals(move: Move[C], best: C) -> Iterator[C]:
    """A move whose equations overflow, as a chaotic model's can, has simply failed."""
    try:
        yield from move.propose(best)
    except LinAlgError as error:
        log.debug("a move failed on %s: %s", best, error)


def _next_move(allowed: list[Move[C]], failed_on: dict[Move[C], C], best: C) -> Move[C] | None:
    """Return the first move that looks promising, or else the one that has waited longest."""
    gains: dict[Move[C], float] = {}
    for move in allowed:
        if move not in failed_on:
            return move
        gain = failed_on[move].evidence.training / max(best.evidence.training, _EXACT)
        if gain > _SECOND_CHANCE:
            return move
        if gain > _CHANGED or (move.simplifies and failed_on[move] is not best):
            gains[move] = gain
    return max(gains, key=gains.__getitem__, default=None)


def best_of(candidates: Iterable[C]) -> C:
    """Return the winner when the rule is applied from the smallest model to the largest."""
    best, *larger = sorted(candidates, key=lambda candidate: candidate.evidence.nominal)
    for challenger in larger:
        if is_better(challenger.evidence, best.evidence):
            best = challenger
    return best
