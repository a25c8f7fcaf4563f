"""Sums of decays exp(nz) over poles, and their adjoint over time, in float32.

With n = qa + b, exp(nz) = exp(qaz) exp(bz). A record is folded into rows of a samples, so either
sum is one small matrix product and a turn of each row. Complex numbers are pairs of lanes.

Where every pole is slow beside the grid, exp(bz) is a polynomial in b to rounding. A row is then
thinned to the weights of that polynomial's few nodes, and the sums run over those.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.polynomial.chebyshev import chebpts1, chebvander
from torch import Tensor
from torch.nn.functional import pad

from lfno.core.arrays import zeros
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
from lfno.core.cpu.tiles import POINTS, product
from lfno.core.dispatch import as_array, kernel
from lfno.core.exponentials import as_pairs, powers

# On `LANES` Chebyshev nodes, exp(bz) is interpolated to 1e-8 along a row with |az| up to this.
_LONGEST_TURN = 4 * (1e-8 * math.factorial(LANES)) ** (1 / LANES)
_FEWEST_ROWS = 4  # `product` takes so many at a time.


class Folding(NamedTuple):
    """How a record lies in rows. If they are not thinned, the matrices have no rows."""

    thin: np.ndarray
    """(b, node): each node's Lagrange polynomial."""
    fill: np.ndarray
    """Its transpose."""
    times: np.ndarray
    """(q, node): the n of each node."""


class Powers(NamedTuple):
    """The decays of each group of poles."""

    fine: np.ndarray
    """(group, node, pole): exp(bz)."""
    across: np.ndarray
    """(group, pole, node): its conjugate."""
    coarse: np.ndarray
    """(group, q, pole): exp(qaz)."""


@torch.no_grad()
def tables(z: Tensor, length: int) -> tuple[np.ndarray, ...]:
    """Return the `Folding` for (in, out, pole) exponents, then their `Powers` by in and by out."""
    fastest = float(z.abs().max())
    longest = _LONGEST_TURN / fastest if fastest * POINTS > _LONGEST_TURN else POINTS
    folding, lags = _folding(length, int(longest) // LANES * LANES)
    table = powers(z.to(torch.complex128)[:, :, None], lags).to(torch.complex64)
    arrays, nodes = list(folding), folding.times.shape[1]
    for grouped in table.permute(0, 2, 1, 3), table.permute(1, 2, 0, 3):
        pairs = as_pairs(grouped).flatten(2)
        fine, coarse = pad(pairs, (0, -pairs.shape[2] % LANES)).tensor_split([nodes], dim=1)
        across = as_pairs(grouped[:, :nodes].conj_physical()).flatten(2).mT
        arrays += map(as_array, (fine, across, coarse))
    return tuple(arrays)


@lru_cache(maxsize=32)
def _folding(length: int, longest: int) -> tuple[Folding, Tensor]:
    """Fold into rows, thinned if they can be long enough. Also return each b, and each qa."""
    rows = max(-(-length // max(longest, 1)), _FEWEST_ROWS)
    block = -(-length // (rows * LANES)) * LANES
    if block > LANES:
        nodes = (block - 1) * (1 + chebpts1(LANES)) / 2
        on_nodes = chebvander(chebpts1(LANES), LANES - 1)
        thin = chebvander(np.linspace(-1, 1, block), LANES - 1) @ np.linalg.inv(on_nodes)
    else:
        block = -(-math.ceil(math.sqrt(length)) // LANES) * LANES
        nodes, thin = np.arange(float(block)), np.empty((0, 0))
    starts = np.arange(0.0, length, block)
    arrays = (torch.tensor(x).float() for x in (thin, thin.T, starts[:, None] + nodes))
    return Folding(*map(as_array, arrays)), torch.tensor(np.append(nodes, starts))[:, None]


@kernel()
def folded(folding: Folding) -> tuple[np.ndarray, np.ndarray]:
    """Return room for a record, and for its nodes, which may be the same."""
    nodes = zeros(folding.times.shape, np.float32)
    if not len(folding.thin):
        return nodes, nodes
    return zeros((len(nodes), len(folding.thin)), np.float32), nodes


@kernel()
def thin(nodes: np.ndarray, record: np.ndarray, folding: Folding) -> None:
    """Write the weights of a record's nodes."""
    if len(folding.thin):
        product(nodes, record, folding.thin, False)


@kernel()
def fill(record: np.ndarray, nodes: np.ndarray, folding: Folding) -> None:
    """Interpolate a record between its nodes."""
    if len(folding.thin):
        product(record, nodes, folding.fill, False)


@kernel()
def ramp(nodes: np.ndarray, folding: Folding) -> None:
    """Multiply by n, which turns the `moments` into their derivatives by z."""
    for q in range(len(nodes)):
        for j in range(0, nodes.shape[1], LANES):
            store(nodes, q, j, load(nodes, q, j) * load(folding.times, q, j))


@kernel()
def moments(
    out: np.ndarray, nodes: np.ndarray, work: np.ndarray, table: Powers, group: int
) -> None:
    """Write Σ record[n] exp(nz) to out[group], for each of the group's poles."""
    product(work, nodes, table.fine[group], False)
    coarse, sign = table.coarse[group], alternating()
    for j in range(0, work.shape[1], LANES):
        total = splat(0)
        for q in range(len(work)):
            total += _times(load(work, q, j), load(coarse, q, j), sign)
        store(out, group, j, total)


@kernel()
def sums(
    nodes: np.ndarray, amplitudes: np.ndarray, work: np.ndarray, table: Powers, group: int
) -> None:
    """Write Re Σ amplitudes[group] exp(nz) at each node."""
    across, coarse, sign = table.across[group], table.coarse[group], alternating()
    for j in range(0, work.shape[1], LANES):
        for q in range(len(work)):
            store(work, q, j, _times(load(amplitudes, group, j), load(coarse, q, j), sign))
    product(nodes, work[:, : len(across)], across, False)


@kernel(forceinline=True)
def _times(a: Any, b: Any, sign: Any) -> Any:
    return reals(a) * b + sign * imaginaries(a) * exchanged(b)
