"""Ranking a whole library of terms with no simulation.

As in Messenger and Bortz's "Weak SINDy for partial differential equations", each term is summed
against smooth bumps. Its derivatives then fall on the bumps, and noise averages out.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy.fft
import torch
from jaxtyping import Float
from torch import Tensor

from lfno.core.space.eigenbasis import along_sides
from lfno.dynamics.calculus import OnGrid, slope_matrix
from lfno.dynamics.field_picard import FieldPicard
from lfno.dynamics.term import Entry, Fields, Group, Term
from lfno.identify.effort import Effort
from lfno.identify.evidence import Evidence
from lfno.identify.fields.noise import share_of_points
from lfno.identify.fields.regression import Regression, Subset
from lfno.identify.fields.shots import Shots
from lfno.identify.search import best_of

# The share of a field's power that a bump may filter out. With noise it grows as the noise's root,
# since a derivative magnifies noise far more than it does the field.
_LEAST_FILTERED, _MOST_FILTERED = 0.01, 0.35
_NARROWEST = 1.3  # In grid steps. The sum against a narrower bump is no longer an integral.
_SMOOTHNESS = (
    8  # The bump is (1 - x²) to this power, whose derivatives vanish well past the fourth.
)
_APART = 1.5  # Bumps stand this many deviations apart, so that their sums are nearly independent.
_FEWEST_ROWS = 100  # Bumps are narrowed until there are enough to rank a library.
_MOST_GROUPS = 10  # In one species' equation.
_SURE_OF = (
    0.01  # Residuals below this share may be the sums' own error, so a simulation judges them.
)
_MOST_OBSERVATIONS = 30.0  # For the same reason: noise in the terms makes the residual systematic.
_CHUNK = 2**15  # Values of a term at a time, which stay in the cache.
_WORK_A_VALUE, _WORK_A_GROUP = 1.2e-8, 6e-3  # Seconds, of the sums and of the beam.


def fields_on_grid(
    operator: FieldPicard, shots: Shots, periodic: Sequence[bool]
) -> Iterator[Fields]:
    """Yield all frames in runs, with the first output standing in for any hidden species."""
    target, signal = (operator.box.open(x).transpose(0, 1) for x in (shots.target, shots.signal))
    scales, grid = operator.reaction.scales, target.shape[3:]
    sides = zip(operator.lines, grid, strict=True)
    coordinates = [operator.length * line.grid(points) for line, points in sides]
    calculus = OnGrid(coordinates, scales.lengths, periodic, target)
    species = [target[k if k < len(target) else 0] for k in range(operator.species)]
    frames = [values.reshape(1, -1, math.prod(grid)) for values in [*species, *signal]]
    fixed: dict[Term, Tensor] = {}
    for run in zip(*(x.split(max(1, _CHUNK // math.prod(grid)), 1) for x in frames), strict=True):
        scaled = zip(run, scales.centres, scales.deviations, strict=True)
        variables = [centre + size * values for values, centre, size in scaled]
        yield Fields(variables, calculus, variables, fixed=fixed)


class _Choice(NamedTuple):
    subset: Subset
    evidence: Evidence


class Regressed(NamedTuple):
    """An equation in physical units. Its error is the most that it misses of any species' rate."""

    equation: dict[Entry, float]
    evidence: Evidence


class WeakForm:
    """The regression of each species' rate of change on its terms, in an operator's setting."""

    def __init__(
        self,
        operator: FieldPicard,
        shots: Shots,
        groups: Sequence[Group],
        required: Sequence[Entry],
        noise: float,
        effort: Effort,
    ) -> None:
        self.required = list(required)
        self.entries = list(dict.fromkeys([*required, *(x for group in groups for x in group)]))
        self._index = {entry: column for column, entry in enumerate(self.entries)}
        pieces = [entry.term.pieces(entry.species) for entry in self.entries]
        terms = list(dict.fromkeys(piece.term for each in pieces for piece in each))
        sums, rates = _sums(operator, shots, terms, noise)
        effort.charge(
            _WORK_A_VALUE * len(terms) * shots.target.numel() + _WORK_A_GROUP * len(groups)
        )

        columns = np.zeros((*rates[0].shape, len(self.entries) + operator.species))
        for column, each in enumerate(pieces):
            for species, term, gain in each:
                columns[species, :, column] += gain * sums[term]
        if operator.order == 2:
            for species in range(operator.species):
                columns[species, :, len(self.entries) + species] = -rates[0][species]
        self.unseen = [g for g in groups if not columns[..., [self._index[x] for x in g]].any()]
        """Groups that act only where the bumps vanish."""

        self._regressions: dict[int, Regression] = {}
        self._groups: dict[int, dict[frozenset[int], Group]] = {}
        self._norms: dict[int, float] = {}
        for species in sorted({entry.species for entry in self.entries}):
            own = [k for k, entry in enumerate(self.entries) if entry.species == species]
            rows = sorted({piece.species for k in own for piece in pieces[k]})
            always = [self._index[entry] for entry in required if entry.species == species]
            always += [len(self.entries) + species] * (operator.order - 1)
            target = rates[-1][rows].ravel()
            self._regressions[species] = Regression(
                columns[rows].reshape(len(target), -1), target, always
            )
            self._norms[species] = max(float(np.linalg.norm(target)), np.finfo(float).tiny)
            seen = [g for g in groups if g[0].species == species and g not in self.unseen]
            self._groups[species] = {self._columns(group): group for group in seen}
        # Bumps where nothing happens say nothing, so they do not count.
        by_row = torch.from_numpy(rates[-1]).norm(dim=0)
        self._rows = len(by_row) * share_of_points(by_row, len(by_row))
        self._paths = {
            species: regression.path(list(self._groups[species]), _MOST_GROUPS)
            for species, regression in self._regressions.items()
        }

    def simplest(self, allowed: Callable[[Term], bool] | None = None) -> Regressed:
        """Return the equation that the evidence favours, among all terms or the allowed ones."""
        equation: dict[Entry, float] = {}
        missed = []
        for species, regression in self._regressions.items():
            path = self._paths[species]
            if allowed is not None:
                groups = self._groups[species].items()
                some = [k for k, group in groups if all(allowed(entry.term) for entry in group)]
                path = regression.path(some, _MOST_GROUPS)
            choices = (
                _Choice(x, self._evidence(x.residual / self._norms[species], len(x.columns)))
                for x in path
            )
            subset = best_of(choices).subset
            fitted = regression.coefficients(subset.columns)
            equation |= {self.entries[k]: x for k, x in fitted.items() if k < len(self.entries)}
            missed.append(subset.residual / self._norms[species])
        return Regressed(equation, self._evidence(max(missed, default=1.0), len(equation)))

    def promising(self, entries: Iterable[Entry]) -> list[Group]:
        """Return groups that might improve an equation, the likeliest of each species first."""
        present, ranked = self._columns(x for x in entries if x in self._index), []
        for species, regression in self._regressions.items():
            groups = self._groups[species]
            own = regression.subset(group for group in groups if group <= present)
            rivals = [x for x in self._paths[species] if x.residual < own.residual]
            subsets = [*rivals[:2], *regression.additions(own, list(groups)), *rivals[2:]]
            new = [g for x in subsets for g in sorted(x.groups, key=sorted) if not g <= present]
            ranked += [(rank, groups[group]) for rank, group in enumerate(dict.fromkeys(new))]
        return [group for _, group in sorted(ranked, key=lambda pair: pair[0])]

    def _evidence(self, missed: float, freedom: int) -> Evidence:
        # Generalised cross-validation, since many terms can fit few bumps exactly.
        spare = max(1 - freedom / self._rows, np.finfo(float).eps)
        error = math.hypot(missed / spare, _SURE_OF)
        return Evidence(error, error, freedom, min(self._rows, _MOST_OBSERVATIONS), 1.0)

    def _columns(self, entries: Iterable[Entry]) -> frozenset[int]:
        return frozenset(self._index[entry] for entry in entries)


def _sums(
    operator: FieldPicard, shots: Shots, terms: Sequence[Term], noise: float
) -> tuple[dict[Term, np.ndarray], list[Float[np.ndarray, "species row"]]]:
    """Return each term's sum against every bump, and those of the species' derivatives in time."""
    target = operator.box.open(shots.target)
    filtered = min(max(math.sqrt(noise), _LEAST_FILTERED), _MOST_FILTERED)
    axes = list(enumerate([False, *operator.vocabulary.periodic], start=2))
    while True:
        in_time, *in_space = bumps = [_bumps(target, *axis, filtered) for axis in axes]
        rows = len(shots) * math.prod(each.shape[1] for each in bumps)
        if rows >= _FEWEST_ROWS or (filtered := filtered / 2) < _LEAST_FILTERED:
            break
    grid, runs = target.shape[3:], []
    for fields in fields_on_grid(operator, shots, operator.vocabulary.periodic):
        values = [*fields.variables[: operator.species], *(fields[term] for term in terms)]
        frames = fields.variables[0].shape[1]
        runs.append(
            torch.cat([along_sides(in_space, x, grid).expand(1, frames, -1) for x in values])
        )
    by_frame = torch.cat(runs, dim=1).unflatten(1, (len(shots), shots.steps))
    # A bump counts for less where its data is missing, and so was bridged.
    measured = operator.box.open(shots.weights).amin(1).flatten(2)
    weights = in_time.T @ along_sides(in_space, measured, grid)

    def summed(values: Tensor, bumps: Tensor) -> np.ndarray:
        return (bumps.T @ values * weights).flatten(1).nan_to_num(0, 0, 0).numpy()

    slope = torch.from_numpy(slope_matrix(tuple(shots.step * np.arange(shots.steps))))
    derivatives = [slope @ in_time, slope @ slope @ in_time][: operator.order]
    rates = [summed(by_frame[: operator.species], bumps) for bumps in derivatives]
    return dict(zip(terms, summed(by_frame[operator.species :], in_time), strict=True)), rates


def _bumps(
    fields: Tensor, axis: int, periodic: bool, filtered: float
) -> Float[Tensor, "point bump"]:
    """Return bumps along an axis, each of which sums to 1."""
    points = fields.shape[axis]
    series = fields.movedim(axis, -1).reshape(-1, points).numpy()
    power = np.square(scipy.fft.dct(series)).sum(0)[1:]
    # Any noise is white, and has the highest frequencies to itself.
    signal = (power - np.median(power[len(power) // 2 :])).clip(0).cumsum()
    wavenumber = np.pi * (1 + np.searchsorted(signal, (1 - filtered) * signal[-1])) / points
    deviation = max(1 / wavenumber, _NARROWEST)
    # A short axis gets a blunter bump, and still room for several.
    radius = min(deviation * math.sqrt(2 * _SMOOTHNESS + 3), max(points / 4, 1.5))
    exponent = np.clip(((radius / deviation) ** 2 - 3) / 2, min(radius - 0.5, 4), _SMOOTHNESS)
    room = points if periodic else max(points - 2 * radius, 0.0)
    gaps = math.ceil(room * math.sqrt(2 * exponent + 3) / (_APART * radius))
    centres = (points - 1) / 2 + np.linspace(-room / 2, room / 2, 1 + gaps)
    offsets = np.arange(points)[:, None] - centres
    if periodic:  # They go all the way round, or a profile could be anything where the ends join.
        offsets = (offsets[:, 1:] + points / 2) % points - points / 2
    bumps = (1 - (offsets / radius) ** 2).clip(0) ** exponent
    return torch.from_numpy(bumps / bumps.sum(0))
