"""Fitting several candidates at once, on idle cores and ranks.

A job gets random numbers and a count of work of its own, which is charged only once its result is
asked for. So a seed gives the same search wherever the jobs are done.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from lfno.dynamics.threads import in_order
from lfno.identify.effort import Effort
from lfno.identify.rigs.fitter import Fit, Fitter
from lfno.identify.rigs.model import Model


def each[T](fitter: Fitter, jobs: Sequence[Callable[[Fitter], T]]) -> Iterator[T]:
    """Yield some jobs' results in order. They must be such as can be pickled."""
    effort, before, caller = fitter.effort, fitter.effort.spent, threading.get_ident()
    randoms, branches = fitter.random.spawn(len(jobs)), [*map(effort.branch, range(len(jobs)))]

    def do(index: int) -> tuple[T, float]:
        own = {"random": randoms[index], "noise": fitter.noise}
        if threading.get_ident() != caller and fitter.portable:
            with effort.crew.idle_hand() as hand:
                if hand is not None:
                    away = partial(_do, jobs[index], branches[index], own)
                    return hand.do(away, fitter.portable)
        return _do(jobs[index], branches[index], own, fitter)

    try:
        with closing(in_order(do, len(jobs), effort.crew.size)) as results:
            for result, spent in results:
                effort.charge(spent - before)
                yield result
    finally:
        for branch in branches:
            branch.abandon()


def refits(fitter: Fitter, fit: Fit, models: Sequence[Model], **limits: Any) -> Iterator[Fit]:
    """Yield `Fitter.refit` for each of several models."""
    return each(fitter, [partial(Fitter.refit, fit=fit, model=x, **limits) for x in models])


def _do[T](
    job: Callable[[Fitter], T], effort: Effort, own: dict[str, Any], fitter: Fitter
) -> tuple[T, float]:
    return job(replace(fitter, effort=effort, **own)), effort.spent
