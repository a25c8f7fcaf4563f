"""A state-space model's initial state, from its first few measured outputs."""

import torch
from torch import Tensor

from lfno.core import fixed_point
from lfno.core.state_space import StateSpace

_ITERATIONS, _NUDGE, _WIDENED = 30, 1e-6, 2.0
_SHARES = 1.0, 0.5, 0.2, 0.05, 0.0


@torch.no_grad()
def estimate_start(
    model: StateSpace, start: Tensor, drive: Tensor, step: float, measured: Tensor, substeps: int
) -> Tensor:
    """Return the likeliest (state,) for one record's (time, output) `measured`.

    The states that the record's `drive` leads to from the usual `start` give a Gaussian prior,
    which holds whatever the outputs do not show. The noise level is estimated along with the state.
    NaN is not measured.
    """
    seen = ~measured.isnan()
    if not seen.any():
        return start
    visited = fixed_point.march(model, start[None], drive[None], step)[0][0]
    visited = visited[visited.isfinite().all(1) & (visited.abs().amax(1) < 1e6)]
    values, vectors = torch.linalg.eigh(torch.atleast_2d(visited.T.cov(correction=0)))
    mean, spread = (
        visited.mean(0),
        _WIDENED * vectors * (values + 1e-4 * values.max() + 1e-12).sqrt(),
    )
    head = drive[: (len(measured) - 1) * substeps + 1]

    def misfits(points: Tensor) -> Tensor:
        drives = head.expand(len(points), -1, -1, -1)
        outputs = fixed_point.march(model, mean + points @ spread.T, drives, step)[1]
        return (outputs[:, ::substeps] - measured)[:, seen].nan_to_num(1e6).clamp(-1e6, 1e6)

    def cost(points: Tensor) -> Tensor:
        squares = misfits(points).square()
        return squares.shape[1] * (squares.mean(1) + 1e-24).log() + points.square().sum(1)

    some = visited[:: max(1, len(visited) // 32)]
    guesses = torch.linalg.solve(spread, (some - mean).T).T
    point, identity = guesses[cost(guesses).argmin()], torch.eye(len(mean), dtype=mean.dtype)
    for _ in range(_ITERATIONS):
        here, *nudged = misfits(point + torch.cat([0 * identity[:1], _NUDGE * identity]))
        slopes, noise = (torch.stack(nudged) - here) / _NUDGE, here.square().mean() + 1e-24
        move = torch.linalg.lstsq(
            slopes @ slopes.T + noise * identity, (slopes @ here + noise * point)[:, None]
        ).solution[:, 0]
        trials = point - point.new_tensor(_SHARES)[:, None] * move
        point, before = trials[cost(trials).argmin()], point
        if (point - before).norm() < 1e-7:
            break
    return mean + spread @ point
