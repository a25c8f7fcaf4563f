"""Putting a recording's series on an even grid, and finding the pieces that can be used."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from datamodules.records import resampling
from datamodules.records.time_axis import SHORT_GAP, Grid
from datamodules.records.views import View
from lfno.data import MAX_VALUES
from lfno.errors import InputError


def padded(column: np.ndarray, length: int) -> np.ndarray:
    """Return a column with `length` rows: a table's columns end at their last values."""
    if len(column) >= length:
        return column[: length or None]
    return np.concatenate([column, np.full(length - len(column), np.nan)])


def on_grid(view: View, grid: Grid, role: str) -> View:
    """Return a view's rows on the steps of each stretch, one stretch after another."""
    longest = grid.output_gap if role == "response" else grid.input_gap
    # The rows of a slow output are enough, unless they lie between the steps.
    own_rate = role != "response" or not grid.exact

    def place(series: np.ndarray) -> Iterator[np.ndarray]:
        for stretch in grid.stretches:
            steps = np.arange(stretch.length)
            yield resampling.interpolate(
                series[:, stretch.rows], stretch.positions, steps, longest, own_rate=own_rate
            )

    return _along_time(view, place)


def at_step(view: View, edges: Sequence[int], ratio: float) -> View:
    """Return a view at `ratio` times its step, with each stretch between `edges` on its own."""
    return _along_time(
        view,
        lambda series: (
            resampling.change_step(series[:, start:stop], ratio) for start, stop in pairwise(edges)
        ),
    )


def with_short_gaps_closed(view: View, edges: Sequence[int]) -> View:
    """Interpolate across the short gaps of each stretch between `edges`."""

    def close(series: np.ndarray) -> Iterator[np.ndarray]:
        for start, stop in pairwise(edges):
            steps = np.arange(stop - start)
            yield resampling.interpolate(
                series[:, start:stop], steps, steps, SHORT_GAP + 1, own_rate=True
            )

    return _along_time(view, close)


def pieces(usable: np.ndarray, edges: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """Yield the sample, start and stop of each run of `usable` (sample, time) between `edges`."""
    for sample, flags in enumerate(usable):
        for first, last in pairwise(edges):
            for start, stop in resampling.runs_of(flags[first:last]):
                yield sample, first + start, first + stop


def _along_time(view: View, change: Callable[[np.ndarray], Iterator[np.ndarray]]) -> View:
    if view.size > MAX_VALUES:
        raise InputError(
            f"`{view.name}` has {view.size:,} values, and the limit for resampling is "
            f"{MAX_VALUES:,}."
        )
    values = np.moveaxis(view.read(), 2, -1)
    if np.isinf(values).any():
        raise InputError(f"`{view.name}` holds an infinite value, so it cannot be interpolated.")
    series = np.concatenate(list(change(values.reshape(-1, values.shape[-1]))), axis=1)
    return view.holding(np.moveaxis(series.reshape(*values.shape[:-1], -1), -1, 2))
