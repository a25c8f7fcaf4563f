"""Choosing the few columns, in groups, that best explain a target."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.linalg
from jaxtyping import Float

Columns = frozenset[int]

_BEAM = 6  # Subsets that go on to the next size. One would be misled by columns that are alike.
_DEPENDENT = 1e-7  # A unit column this close to the span of others adds nothing to it.
_A_COLUMN_COSTS = 0.03  # Of the log residual, in ranking subsets of different sizes within a beam.


class Subset(NamedTuple):
    """Some groups, all of their columns, and the norm of what those leave unexplained."""

    groups: frozenset[Columns]
    columns: Columns
    residual: float


class Regression:
    """Least squares on any subset of the columns, always with the `required` ones."""

    def __init__(
        self,
        columns: Float[np.ndarray, "row column"],
        target: Float[np.ndarray, " row"],
        required: Iterable[int] = (),
        unexplained: float = 0.0,
    ) -> None:
        norms = np.linalg.norm(columns, axis=0)
        self._norms = np.where(norms > 0, norms, 1.0)
        triangle = scipy.linalg.qr(np.column_stack([columns / self._norms, target]), mode="r")[0]
        triangle = triangle[: triangle.shape[1]]
        self._columns, self._target = triangle[:, :-1], triangle[:, -1]
        self.required, self._unexplained = frozenset(required), unexplained
        self._tried: dict[Columns, Subset] = {}

    def coefficients(self, columns: Columns) -> dict[int, float]:
        """Return the best fit on some columns and the required ones."""
        chosen = sorted(columns | self.required)
        values = self._solve(chosen) / self._norms[chosen]
        return dict(zip(chosen, values.tolist(), strict=True))

    def subset(self, groups: Iterable[Columns]) -> Subset:
        """Fit some groups."""
        groups = frozenset(groups)
        columns = frozenset().union(*groups) - self.required
        if columns not in self._tried:
            chosen = sorted(columns | self.required)
            missed = np.linalg.norm(self._target - self._columns[:, chosen] @ self._solve(chosen))
            residual = float(np.hypot(missed, self._unexplained))
            self._tried[columns] = Subset(groups, columns, residual)
        return self._tried[columns]._replace(groups=groups)

    def path(self, groups: Sequence[Columns], steps: int) -> list[Subset]:
        """Return the best subset of each size that gains on the smaller ones, from the empty one.

        A beam adds up to so many groups. Dropping them again finds those that only led the way.
        """
        singles = [group for group in groups if len(group) == 1]
        # Large groups can imitate anything, and would crowd the right few columns out of the beam.
        for offered in (singles, groups) if len(singles) < len(groups) else (groups,):
            beam = [self.subset(())]
            for step in range(1, steps + 1):
                grown = {x.columns: x for subset in beam for x in self.additions(subset, offered)}
                if not grown:
                    break
                beam = sorted(grown.values(), key=_cost)[:_BEAM]
                if step in (steps // 2, steps):
                    self.eliminate(beam[0].groups)
        columns = frozenset().union(*groups)
        # A profile that is flat does the work of one column, and keeps that one out of the beam.
        for subset in self._best(columns):
            for large in [group for group in subset.groups if len(group) > 1]:
                rest = [group for group in subset.groups if large.isdisjoint(group)]
                self.additions(self.subset(rest), singles)
        return self._best(columns)

    def additions(self, subset: Subset, groups: Sequence[Columns]) -> list[Subset]:
        """Return the few best ways to add one group, the best first."""
        chosen = sorted(subset.columns | self.required)
        span = scipy.linalg.orth(self._columns[:, chosen], _DEPENDENT)
        rest = self._columns - span @ (span.T @ self._columns)
        left = self._target - span @ (span.T @ self._target)
        lengths = np.linalg.norm(rest, axis=0)
        alone = (left @ rest / np.where(lengths > _DEPENDENT, lengths, np.inf)) ** 2
        singles = [group for group in groups if len(group) == 1 and group.isdisjoint(chosen)]
        singles.sort(key=lambda group: -alone[min(group)])
        several = [group for group in groups if len(group) > 1 and not group.issubset(chosen)]
        grown = [self.subset(subset.groups | {group}) for group in singles[:_BEAM] + several]
        return sorted(grown, key=_cost)[:_BEAM]

    def eliminate(self, groups: Iterable[Columns]) -> None:
        """Drop the group that costs least for each of its columns, again and again."""
        subset = self.subset(groups)
        while subset.columns:
            smaller = [self.subset(subset.groups - {group}) for group in subset.groups]
            smaller = [x for x in smaller if x.columns != subset.columns]
            if not smaller:
                break
            subset = min(smaller, key=_cost)

    def _best(self, columns: Columns) -> list[Subset]:
        """Return, of the subsets of some columns fitted so far, those that gain on all smaller."""
        front: list[Subset] = []
        tried = [subset for subset in self._tried.values() if subset.columns <= columns]
        for subset in sorted(tried, key=lambda x: (len(x.columns), x.residual)):
            if not front or subset.residual < front[-1].residual:
                front.append(subset)
        return front

    def _solve(self, chosen: list[int]) -> np.ndarray:
        if not chosen:
            return np.zeros(0)
        return scipy.linalg.lstsq(
            self._columns[:, chosen],
            self._target,
            _DEPENDENT,
            check_finite=False,
            lapack_driver="gelsy",
        )[0]


def _cost(subset: Subset) -> float:
    return np.log(subset.residual + np.finfo(float).tiny) + _A_COLUMN_COSTS * len(subset.columns)
