"""Sums of decays exp(nz) over poles, and their adjoint over time, in float32.

With n = qa + b, exp(nz) = exp(qaz) exp(bz). A record is folded into rows of a samples, so either
sum is one small matrix product and a turn of each row. Complex numbers are pairs of lanes.
"""

import math
from typing import Any

import numpy as np

from lfno.core.cpu.lanes import (
    LANES,
    alternating,
    exchanged,
    imaginaries,
    load,
    reals,
    splat,
    store,
)
from lfno.core.cpu.tiles import product, tile
from lfno.core.dispatch import kernel

Powers = tuple[np.ndarray, np.ndarray, np.ndarray]
"""For each group: exp(bz) as (b, pole), its conjugate as (pole, b), and exp(qaz) as (q, pole)."""

_NEGLIGIBLE = 1e-12  # Smaller powers count as zero, so that no product is a denormal.


@kernel()
def powers(z: np.ndarray, length: int) -> Powers:
    """Tabulate (group, pole) exponents for records of `length` samples."""
    groups, count = z.shape
    block = -(-math.ceil(math.sqrt(length)) // LANES) * LANES
    fine, coarse = _table(z, 1, block), _table(z, block, -(-length // block))
    across = tile(groups * 2 * count, block).reshape(groups, 2 * count, block)
    for group in range(groups):
        for column in range(2 * count):
            for b in range(block):
                across[group, column, b] = fine[group, b, column] * (1 - 2 * (column & 1))
    return fine, across, coarse


@kernel()
def _table(z: np.ndarray, stride: int, rows: int) -> np.ndarray:
    groups, count = z.shape
    table = tile(groups * rows, 2 * count + -2 * count % LANES).reshape(groups, rows, -1)
    for group in range(groups):
        factor, power = (
            np.exp(stride * z[group].astype(np.complex128)),
            np.ones(count, np.complex128),
        )
        for row in range(rows):
            values = table[group, row].view(np.complex64)
            for p in range(count):
                values[p] = power[p]
                power[p] *= factor[p] * (abs(power[p].real) + abs(power[p].imag) > _NEGLIGIBLE)
    return table


@kernel()
def folded(table: Powers) -> tuple[np.ndarray, np.ndarray]:
    """Return room for a folded record, and for the work of `moments` and `sums`."""
    fine, _, coarse = table
    return tile(coarse.shape[1], fine.shape[1]), tile(coarse.shape[1], fine.shape[2])


@kernel()
def moments(
    out: np.ndarray, record: np.ndarray, work: np.ndarray, table: Powers, group: int
) -> None:
    """Write Σ record[n] exp(nz) to out[group], for each of the group's poles."""
    product(work, record, table[0][group], False)
    coarse, sign = table[2][group], alternating()
    for j in range(0, work.shape[1], LANES):
        total = splat(0)
        for q in range(len(work)):
            total += _times(load(work, q, j), load(coarse, q, j), sign)
        store(out, group, j, total)


@kernel()
def sums(
    record: np.ndarray, amplitudes: np.ndarray, work: np.ndarray, table: Powers, group: int
) -> None:
    """Write Re Σ amplitudes[group] exp(nz) to record[n]."""
    across, coarse, sign = table[1][group], table[2][group], alternating()
    for j in range(0, work.shape[1], LANES):
        for q in range(len(work)):
            store(work, q, j, _times(load(amplitudes, group, j), load(coarse, q, j), sign))
    product(record, work[:, : len(across)], across, False)


@kernel(forceinline=True)
def _times(a: Any, b: Any, sign: Any) -> Any:
    return reals(a) * b + sign * imaginaries(a) * exchanged(b)
