"""The one search: take moves for as long as the evidence favours them."""

import logging
from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum
from typing import Generic, NamedTuple, Protocol, TypeVar

from lfno.identify.effort import Effort
from lfno.identify.evidence import Evidence, is_better

log = logging.getLogger(__name__)

# A move that failed waits until the error has fallen by this factor, or all others have failed too.
_SECOND_CHANCE = 2.0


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


class Stop(StrEnum):
    """Why a search ended."""

    TOLERANCE = "it reached the tolerance"
    NO_GAIN = "no change to the model helped any more"
    BUDGET = "its budget ran out"
    TIME = "its time ran out"


def improve(
    best: C,
    moves: Sequence[Move[C]],
    effort: Effort,
    *,
    tolerance: float,
    reserve: float = 0.0,
    prepare: Callable[[C], C] = lambda candidate: candidate,
) -> tuple[C, Stop]:
    """Return the best model that the moves lead to, and why there is no better one.

    Args:
        best: Where to start.
        moves: Earlier ones are tried first.
        tolerance: A validation error that needs no lowering.
        reserve: Work to leave unspent.
        prepare: Applied to each model that is taken, before any move starts from it.
    """
    best = prepare(best)
    failed_on: dict[int, C] = {}
    while effort.left > reserve:
        reached = best.evidence.validation <= tolerance
        allowed = [index for index, move in enumerate(moves) if move.simplifies or not reached]
        index = _next_move(allowed, failed_on, best)
        if index is None:
            return best, Stop.TOLERANCE if reached else Stop.NO_GAIN
        failed_on[index] = best
        for challenger in moves[index].propose(best):
            log.debug("%6.1f %s: %s", effort.spent, challenger, challenger.evidence)
            if is_better(challenger.evidence, best.evidence) or (
                reached and challenger.evidence.validation <= tolerance
            ):
                best = prepare(challenger)
                del failed_on[index]
                log.info("search: %s: validation error %.3g", best, best.evidence.validation)
                break
            if effort.left <= reserve:
                break
    if best.evidence.validation <= tolerance:
        return best, Stop.TOLERANCE
    return best, Stop.TIME if effort.out_of_time else Stop.BUDGET


def _next_move(allowed: list[int], failed_on: dict[int, C], best: C) -> int | None:
    """Return the first move that looks promising, or else the one that has waited longest."""
    untried = [index for index in allowed if failed_on.get(index) is not best]
    for index in untried:
        if index not in failed_on:
            return index
        if failed_on[index].evidence.training > _SECOND_CHANCE * best.evidence.training:
            return index
    return max(untried, key=lambda index: failed_on[index].evidence.training, default=None)


def best_of(candidates: Iterable[C]) -> C:
    """Return the winner when the rule is applied from the smallest model to the largest."""
    best, *larger = sorted(candidates, key=lambda candidate: candidate.evidence.freedom)
    for challenger in larger:
        if is_better(challenger.evidence, best.evidence):
            best = challenger
    return best
