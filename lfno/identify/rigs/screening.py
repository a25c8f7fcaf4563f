"""What adding or removing a part would do, foretold from one set of normal equations."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lfno.identify.evidence import LEAST_GAIN
from lfno.identify.rigs.residuals import Problem

_CAUTION = 1e-4  # A damping that keeps a forecast to steps of a size that could be taken.
# By chance each weight gains 1 / (2 values), and the best of several guesses this many times that.
_LUCK = 2.0
_FORETOLD = 0.1  # The share of a gain that shows before the guessed weights have moved.


class Screen:
    """Rao's score test: the gain in log(loss) from freeing groups of weights that are now zero."""

    def __init__(self, problem: Problem, groups: Sequence[np.ndarray]) -> None:
        """`groups` are masks over the model's weights, within those that the problem frees."""
        equations = problem.simulate().linearise()
        diagonal = np.full(len(equations.gradient), _CAUTION)
        self.curvature = equations.curvature.plus_diagonal(diagonal).reduced()
        self.gradient = equations.gradient[: len(self.curvature)].copy()
        self.values = max(int(problem.counted.sum()), 1)
        self.groups = [problem.places(group) for group in groups]
        others = np.setdiff1d(np.arange(len(self.curvature)), np.concatenate(self.groups))
        self.curvature, self.gradient = _freed(self.curvature, self.gradient, others)

    def choose(self, among: Sequence[int], count: int) -> list[tuple[int, float]]:
        """Pick groups one at a time, each the best beside those before, with the gain it adds."""
        curvature, gradient, left = self.curvature, self.gradient, list(among)
        chosen: list[tuple[int, float]] = []
        while left and len(chosen) < count:
            gains = [_gain(curvature, gradient, self.groups[index]) for index in left]
            chosen.append((left.pop(int(np.argmax(gains))), max(gains)))
            curvature, gradient = _freed(curvature, gradient, self.groups[chosen[-1][0]])
        return chosen

    def is_promising(self, chosen: Sequence[tuple[int, float]]) -> bool:
        """Whether some chosen groups gain more than they would from white noise."""
        weights = sum(len(self.groups[index]) for index, _ in chosen)
        by_chance = _LUCK * weights / (2 * self.values)
        return sum(gain for _, gain in chosen) > by_chance + _FORETOLD * LEAST_GAIN


def removals(
    problem: Problem, parts: Sequence[tuple[np.ndarray, np.ndarray]]
) -> list[tuple[float, Problem]]:
    """Wald's test: the rise in log(loss) without each part, and the weights that make up for it.

    A part is the places of the unknowns that carry its effect, and of those that drive it. The
    latter are held, or they could grow to offset any shrinking of the former.
    """
    values, curvature = problem.pack(), problem.simulate().linearise().curvature
    covariance = np.linalg.inv(curvature.plus_diagonal(np.full(len(values), _CAUTION)).reduced())
    results = []
    for effect, drive in parts:
        both = np.concatenate([effect, drive])
        change = np.concatenate([values[effect], np.zeros(len(drive))])
        force = np.linalg.lstsq(covariance[np.ix_(both, both)], change)[0]
        moved = values.copy()
        moved[: len(covariance)] -= covariance[:, both] @ force
        model, starts = problem.unpack(moved)
        results.append((float(change @ force) / 2, replace(problem, model=model, starts=starts)))
    return results


def _gain(curvature: np.ndarray, gradient: np.ndarray, group: np.ndarray) -> float:
    own = curvature[np.ix_(group, group)]
    gain = gradient[group] @ np.linalg.lstsq(own, gradient[group])[0] / 2
    return float(gain) if np.isfinite(gain) else 0.0


def _freed(
    curvature: np.ndarray, gradient: np.ndarray, group: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the equations once a group has moved to its best."""
    own = curvature[np.ix_(group, group)]
    following = np.linalg.solve(own + np.diag(1e-10 * np.diag(own) + 1e-100), curvature[group])
    return curvature - curvature[:, group] @ following, gradient - gradient[group] @ following
