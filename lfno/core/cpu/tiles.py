"""Small float32 matrices that stay in the cache, whose rows are a whole number of lanes."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lfno.core.arrays import zeros
from lfno.core.cpu.lanes import LANES, load, load_one, load_some, splat, store, store_some
from lfno.core.dispatch import kernel

POINTS = 256  # The most grid points in a tile.


@kernel()
def tile(rows: int, columns: int) -> np.ndarray:
    """Return zeros that start on a cache line, so that no load straddles two."""
    return zeros((rows, columns), np.float32)


@kernel()
def cut(length: int) -> tuple[int, int]:
    """Return how many tiles a row takes, and their columns."""
    count = -(-length // POINTS)
    return count, -(-length // (count * LANES)) * LANES


@kernel()
def share(jobs: int, thread: int, threads: int) -> range:
    """Return one thread's jobs."""
    return range(jobs * thread // threads, jobs * (thread + 1) // threads)


@kernel(forceinline=True)
def read_row(out: np.ndarray, row: int, source: np.ndarray, line: int, start: int) -> None:
    """Fill out[row] from source[line, start:], and with zeros past its end."""
    for j in range(0, out.shape[1], LANES):
        store(out, row, j, load_some(source, line, start + j, source.shape[1] - start - j))


@kernel(forceinline=True)
def write_row(values: np.ndarray, row: int, target: np.ndarray, line: int, start: int) -> None:
    """Undo `read_row`."""
    count = min(target.shape[1] - start, values.shape[1])
    whole = count & -LANES
    for j in range(0, whole, LANES):
        store(target, line, start + j, load(values, row, j))
    if whole < count:  # A masked store takes ten times as long on AMD.
        store_some(target, line, start + whole, count - whole, load(values, row, whole))


@kernel()
def read(out: np.ndarray, source: np.ndarray, start: int) -> None:
    """Read every row of `source`."""
    for row in range(len(source)):
        read_row(out, row, source, row, start)


@kernel()
def write(values: np.ndarray, target: np.ndarray, start: int) -> None:
    """Write every row of `target`."""
    for row in range(len(target)):
        write_row(values, row, target, row, start)


@kernel(forceinline=True)
def accumulate(matrix: np.ndarray, row: int, column: int, value: Any) -> None:
    """Add lanes to matrix[row, column : column + LANES]."""
    store(matrix, row, column, load(matrix, row, column) + value)


@kernel()
def product(out: np.ndarray, left: np.ndarray, right: np.ndarray, add: bool) -> None:
    """Write left @ right to `out`, or add it. `left` decides how many rows of each count."""
    rows, inner = left.shape
    for i in range(0, rows - 3, 4):
        for j in range(0, out.shape[1], LANES):
            a = b = c = d = splat(0)
            if add:
                a, b = load(out, i, j), load(out, i + 1, j)
                c, d = load(out, i + 2, j), load(out, i + 3, j)
            for k in range(inner):
                x = load(right, k, j)
                a += load_one(left, i, k) * x
                b += load_one(left, i + 1, k) * x
                c += load_one(left, i + 2, k) * x
                d += load_one(left, i + 3, k) * x
            store(out, i, j, a)
            store(out, i + 1, j, b)
            store(out, i + 2, j, c)
            store(out, i + 3, j, d)
    for i in range(rows - rows % 4, rows):
        for j in range(0, out.shape[1], LANES):
            a = load(out, i, j) if add else splat(0)
            for k in range(inner):
                a += load_one(left, i, k) * load(right, k, j)
            store(out, i, j, a)


@kernel()
def add_row_products(out: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """out += left @ right.T lane by lane: out[i, j] is the LANES columns from j * LANES on."""
    rows, columns = left.shape
    for i in range(0, rows - 3, 4):
        for j in range(len(right)):
            a = b = c = d = splat(0)
            for k in range(0, columns, LANES):
                x = load(right, j, k)
                a += load(left, i, k) * x
                b += load(left, i + 1, k) * x
                c += load(left, i + 2, k) * x
                d += load(left, i + 3, k) * x
            accumulate(out, i, j * LANES, a)
            accumulate(out, i + 1, j * LANES, b)
            accumulate(out, i + 2, j * LANES, c)
            accumulate(out, i + 3, j * LANES, d)
    for i in range(rows - rows % 4, rows):
        for j in range(len(right)):
            a = splat(0)
            for k in range(0, columns, LANES):
                a += load(left, i, k) * load(right, j, k)
            accumulate(out, i, j * LANES, a)


def sums_for(weight: np.ndarray, threads: int) -> np.ndarray:
    """Return each thread's room for the gradient of a matrix, with its bias as a last column."""
    return np.zeros((threads, len(weight), weight.shape[1] + 1), np.float32)


def weight_and_bias(sums: np.ndarray) -> tuple[Tensor, Tensor]:
    """Add up what `sums_for` gave."""
    return torch.from_numpy(sums[..., :-1].sum(0)), torch.from_numpy(sums[..., -1].sum(0))


@kernel()
def add_up(out: np.ndarray, by_lane: np.ndarray) -> None:
    """Finish `add_row_products`, for as many rows and columns as `out` has."""
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            lanes, total = by_lane[i, j * LANES : (j + 1) * LANES], np.float32(0)
            for lane in range(LANES):
                total += lanes[lane]
            out[i, j] += total
