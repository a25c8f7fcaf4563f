"""What a search may spend, and the journal that lets it resume after a kill."""

import hashlib
import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from lfno.files import atomic_write
from lfno.identify.crew import Crew
from lfno.identify.marquardt import Residuals, Solution, Status, minimise

_WORTH_KEEPING = 0.2  # A descent that took less work than this is quicker to repeat than to store.


class Effort:
    """Counts work, in about seconds on one core, so that a seed repeats on any machine.

    A search is decided by its seed and its data. So to resume one it is enough to run it again, and
    to look up in the `journal` folder each descent that it had finished.
    """

    def __init__(
        self,
        budget: float = math.inf,
        seconds: float = math.inf,
        journal: Path | None = None,
        crew: Crew | None = None,
    ) -> None:
        self.budget, self.spent, self.journal = budget, 0.0, journal
        self.crew, self._deadline = crew or Crew(), time.monotonic() + seconds
        self._lineage: tuple[int, ...] = ()
        """Which job of which job this is. Jobs may set out from the same weights and work."""

    def branch(self, index: int) -> "Effort":
        """Return a copy for one of several jobs, which may go on in another thread."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), _lineage=(*self._lineage, index))
        return other

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process has a clock of its own and no crew, and may not see the journal."""
        seconds = self._deadline - time.monotonic()
        return Effort, (self.budget, seconds), {"spent": self.spent}

    def abandon(self) -> None:
        """Bring the work to an end, since its result is no longer wanted."""
        self._deadline = -math.inf

    def charge(self, work: float) -> None:
        """Count some work as done."""
        self.spent += work

    @property
    def left(self) -> float:
        """The work that remains."""
        return 0.0 if self.out_of_time else max(self.budget - self.spent, 0.0)

    @property
    def out_of_time(self) -> bool:
        """Whether the clock, as opposed to the budget, has run out."""
        return time.monotonic() > self._deadline

    def minimise(
        self, evaluate: Callable[[np.ndarray], Residuals], weights: np.ndarray, **options: Any
    ) -> Solution:
        """Descend for as long as work remains, or recall how that ended."""
        before, page = self.spent, self._page(weights)
        if page is not None:
            with suppress(OSError, BadZipFile), np.load(page) as stored:
                self.spent = float(stored["spent"])
                return _solution(stored)
        solution = minimise(evaluate, weights, may_continue=lambda: self.left > 0, **options)
        if page is not None and self.spent - before > _WORTH_KEEPING and not self.out_of_time:
            entries = {name: x for name, x in asdict(solution).items() if x is not None}
            with atomic_write(page) as file:
                np.savez(file, spent=self.spent, **entries)
        return solution

    def _page(self, weights: np.ndarray) -> Path | None:
        """Name a descent by where it starts, and by all the work that led there."""
        if self.journal is None:
            return None
        history = np.array([self.spent, self.budget, *self._lineage])
        key = hashlib.sha256(weights.tobytes() + history.tobytes()).hexdigest()
        return self.journal / f"{key[:24]}.npz"


def _solution(stored: Any) -> Solution:
    return Solution(
        stored["weights"],
        float(stored["loss"]),
        Status(str(stored["status"])),
        float(stored["damping"]),
        int(stored["steps"]),
        stored.get("information"),
        float(stored["freedom"]),
    )
