"""From the times of a record's rows to an even grid: its step, its pauses and its lost rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from lfno.errors import InputError

SHORT_GAP = 10  # Steps of an input that are interpolated, at most. A longer gap splits the record.
HEAD = 10_000  # Rows that are enough to judge a column by.
_BLOCK = 2**18
_ROUNDING = 0.01  # Of a step: times this near to the grid are on it.
_COARSEST_ROUNDING = 0.7  # Of a step. With more, a lost row would pass for rounding.
_DRIFT = 0.25  # Of a step: how far a clock with even steps may wander from the grid.
_ONE_STEP = 1.75  # Times this many steps apart, or more, have lost a row between them.
_JITTER, _REGULAR_SHARE = 0.5, 0.9  # A regular clock has that share of its steps within that.
_RARE_REPEATS = 0.01  # With a greater share of repeated times, the clock ticks too slowly.
# An irregular record is interpolated across so many of its longer steps, at most.
_IRREGULAR_OUTPUT_GAP, _IRREGULAR_PAUSE = 3, 32
_SPARSEST = 100  # A grid may have this many steps for each row, at most.


@dataclass
class Stretch:
    """Rows with no pause among them."""

    rows: np.ndarray
    positions: np.ndarray
    """Of each row, in steps from the first."""
    start: float
    """The time of the first."""

    @property
    def length(self) -> int:
        """The steps of the grid that it spans."""
        return int(self.positions[-1] + 1e-6) + 1


@dataclass
class Grid:
    """Where a record's rows lie. With no stretches, each row is the next step."""

    step: float
    stretches: list[Stretch] = field(default_factory=list)
    input_gap: float = SHORT_GAP + 1.5
    output_gap: float = _ONE_STEP
    """Values that lie further apart than these, in steps, have nothing interpolated between."""
    notes: list[str] = field(default_factory=list)
    exact: bool = True
    """Whether every row lies on a step."""


def agree(one: float, other: float) -> bool:
    """Say whether two steps are the same, but for rounding."""
    return math.isclose(one, other, rel_tol=_ROUNDING)


def blocks(length: int) -> list[slice]:
    """Cover two or more rows in blocks that share their ends, to keep temporary arrays small."""
    return [slice(start, start + _BLOCK + 1) for start in range(0, max(length - 1, 1), _BLOCK)]


def usual_step(times: np.ndarray) -> float:
    """Return the mean step outside gaps, which rounding and repeated times do not bias."""
    steps = np.diff(times[np.isfinite(times)])
    if not (steps > 0).any():
        return math.nan
    tick = np.median(steps[steps > 0])
    if (steps == 0).mean() <= _RARE_REPEATS or (steps == 0).sum() == 1:
        steps = steps[steps > 0]
    return float(steps[(steps >= 0) & (steps < _ONE_STEP * tick)].mean())


def is_even(points: np.ndarray) -> bool:
    """Say whether points rise on an even grid, but for the rounding of their digits."""
    if len(points) < 2 or not np.isfinite(points.sum()) or points[-1] <= points[0]:
        return False
    step = mean_step(points)
    rounding = _rounding(points, step)
    allowed = max(_ROUNDING * step, rounding)
    if any(np.abs(np.diff(points[x]) - step).max() > allowed for x in blocks(len(points))):
        return False
    rows = np.arange(0, len(points), len(points) // HEAD + 1)
    drift = np.abs(points[rows] - points[0] - step * rows).max()
    return bool(drift <= max(_DRIFT * step, rounding))


def mean_step(points: np.ndarray) -> float:
    """Return the step of even points."""
    return float(f"{(points[-1] - points[0]) / (len(points) - 1):.12g}")


def _rounding(points: np.ndarray, step: float) -> float:
    """Return the last printed digit of some numbers, or their precision if they were float32."""
    head = points[:1000]
    digits = (10.0**-k for k in range(10))
    digit = next((x for x in digits if np.abs(head / x - np.round(head / x)).max() < 1e-4), 0.0)
    kind = np.float32 if (head == np.float32(head)).all() else np.float64
    rounding = 1.001 * max(digit, 2 * float(np.spacing(kind(np.abs(points[[0, -1]]).max()))))
    return rounding if rounding < _COARSEST_ROUNDING * step else 0.0


def find_grid(
    times: np.ndarray,
    subject: str,
    place: Callable[[int], str],
    expected: float | None = None,
    *,
    resample: bool = False,
) -> Grid:
    """Return the grid of some times, or refuse them. Irregular ones need `resample`.

    `subject` names the times in a message and `place` a row. A step that is `expected` is used
    where the times leave it open.
    """
    if is_even(times):
        return Grid(mean_step(times))
    rows = np.flatnonzero(np.isfinite(times))
    notes = []
    if untimed := len(times) - len(rows):
        notes.append(f"{untimed} row(s) with no time are left out.")
    times = times[rows]
    _check_rises(times, subject, lambda index: place(rows[index]))
    repeats = int((np.diff(times) == 0).sum())
    if repeats > max(1, _RARE_REPEATS * len(times)):
        if grid := _between_ticks(times, rows, expected, resample=resample):
            grid.notes += notes
            return grid
        if not resample:
            raise InputError(
                f"{subject} repeats {repeats} of its times, and the rows do not lie evenly between "
                "them. Give `--data.spacing` with `--data.time ''`, or `--data.resample true` to "
                "keep the first row at each time."
            )
    if repeats:
        times, rows = _without_repeats(times, rows)
        notes.append(f"{repeats} repeated time(s) are mended.")
    grid = _regular(times, rows, resample=resample)
    if grid is None and not resample:
        step = np.median(steps := np.diff(times))
        index = int((np.abs(steps - step) > _JITTER * step).argmax())
        raise InputError(
            f"{subject} is not evenly spaced: it goes from {times[index]:.10g} to "
            f"{times[index + 1]:.10g} at {place(rows[index + 1])}, where the usual step is "
            f"{step:.6g}. `--data.resample true` interpolates it, and `--data.time ''` ignores it."
        )
    grid = grid or _irregular(times, rows, expected)
    if (count := sum(x.length for x in grid.stretches)) > _SPARSEST * len(times):
        raise InputError(f"Resampling {subject} would make {count:,} steps of {len(times):,} rows.")
    grid.notes += notes
    return grid


def _check_rises(times: np.ndarray, subject: str, place: Callable[[int], str]) -> None:
    steps = np.diff(times)
    if not steps.any():
        raise InputError(f"{subject} has fewer than two different times.")
    if (steps <= 0).all():
        raise InputError(f"{subject} runs backwards. Sort the data by it.")
    if (steps < 0).any():
        index = int((steps < 0).argmax())
        raise InputError(
            f"{subject} goes back from {times[index]:.10g} to {times[index + 1]:.10g} at "
            f"{place(index + 1)}. Sort the data by it, or give each record a file of its own."
        )


def _without_repeats(times: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Move a repeated time into a vacant step beside it. With none, its row was written twice."""
    step, times = usual_step(np.unique(times)), times.copy()
    for index in np.flatnonzero(np.diff(times) == 0):
        if index + 2 < len(times) and round((times[index + 2] - times[index]) / step) == 2:
            times[index + 1] += step
        elif index and round((times[index] - times[index - 1]) / step) == 2:
            times[index] -= step
    kept = np.diff(times, prepend=-np.inf) > 0
    return times[kept], rows[kept]


def _between_pauses(times: np.ndarray, pause: float) -> list[slice]:
    edges = [0, *(np.flatnonzero(np.diff(times) > pause) + 1), len(times)]
    return [slice(start, stop) for start, stop in pairwise(edges)]


def _between_ticks(
    times: np.ndarray, rows: np.ndarray, expected: float | None, *, resample: bool
) -> Grid | None:
    """Return the grid of even rows whose clock ticks more slowly than they come, if they are so."""
    tick = float(np.median(np.diff(np.unique(times))))
    parts = _between_pauses(times, 1.5 * tick)
    longest = max(parts, key=lambda part: part.stop - part.start)
    changes = longest.start + 1 + np.flatnonzero(np.diff(times[longest]))
    steps = [expected] if expected else []
    if len(changes) > 1 and (resample or not expected):
        first, last = changes[[0, -1]]
        steps.append(float(f"{(times[last] - times[first]) / (rows[last] - rows[first]):.9g}"))
    stretches = [Stretch(rows[x], rows[x] - rows[x.start], times[x.start]) for x in parts]
    for step in steps:
        lags = [times[part] - step * rows[part] for part in parts]
        if max(map(np.ptp, lags)) <= tick + step / 2:
            note = "Its times repeat, so the rows are taken as evenly spaced between them."
            return Grid(step, stretches, notes=[note])
    return None


def _regular(times: np.ndarray, rows: np.ndarray, *, resample: bool) -> Grid | None:
    """Return the grid of a clock with one step, apart from jitter, lost rows and pauses."""
    steps, step = np.diff(times), usual_step(times)
    counts = np.maximum(1, np.round(steps / step))
    parts = _between_pauses(times, (SHORT_GAP + 1.5) * step)
    inside = counts <= SHORT_GAP + 1
    for part in parts:
        if is_even(times[part]) and mean_step(times[part]) < _ONE_STEP * step:
            counts[part.start : part.stop - 1] = 1  # Rounded times may look like lost rows.
    usual = inside & (np.abs(steps / step - counts) < _JITTER)
    if usual.sum() < _REGULAR_SHARE * inside.sum():
        return None
    step = float(f"{steps[usual].sum() / counts[usual].sum():.12g}")
    whole = [np.r_[0, counts[part.start : part.stop - 1].cumsum()] for part in parts]
    exact = [(times[part] - times[part.start]) / step for part in parts]
    offset = max(np.abs(one - other).max() for one, other in zip(whole, exact, strict=True))
    on_grid = offset <= max(_ROUNDING, _rounding(times, step) / step)
    steady = (counts[inside] == 1).mean() >= (0.5 if on_grid else _REGULAR_SHARE)
    if not steady or (resample and not on_grid):
        return None
    notes = []
    if lost := int((counts[inside] - 1).sum()):
        notes.append(f"{lost} row(s) are lost. Only their inputs are interpolated.")
    if not on_grid:
        rounded = float(f"{step:.3g}")  # So that the records of one logger share a step.
        exact, step = [positions * step / rounded for positions in exact], rounded
        notes.append("Its times jitter, so the values are interpolated onto an even grid.")
    placed = zip(parts, whole if on_grid else exact, strict=True)
    return Grid(
        step, [Stretch(rows[x], at, times[x.start]) for x, at in placed], notes=notes, exact=on_grid
    )


def _irregular(times: np.ndarray, rows: np.ndarray, wanted: float | None) -> Grid:
    """Return a grid that is about as fine as the times, and divides a `wanted` step."""
    usual, longer = np.quantile(np.diff(times), [0.5, 0.9])
    step = wanted / max(1, round(wanted / usual)) if wanted else float(f"{usual:.3g}")
    pause = _IRREGULAR_PAUSE * longer
    stretches = [
        Stretch(rows[part], (times[part] - times[part.start]) / step, times[part.start])
        for part in _between_pauses(times, pause)
    ]
    notes = ["Its values are interpolated onto an even grid."]
    return Grid(
        step, stretches, pause / step, _IRREGULAR_OUTPUT_GAP * longer / step, notes, exact=False
    )
