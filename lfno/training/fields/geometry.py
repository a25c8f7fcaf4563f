"""What a field's data shows directly: its boundary conditions, its start, and its smoothness."""

from typing import Any

import torch
from torch import Tensor

from lfno.core.space.eigenbasis import laplacian
from lfno.core.space.line import End
from lfno.operators.field_picard import SPLINE, FieldPicard
from lfno.training.fields.least_squares import FieldProblem

_STILL = 0.04  # An end that moves this little, beside the points near it, is held.


def read_boundary(response: Tensor) -> dict[str, Any]:
    """Return the options `boundary` and `closed`, from (sample, channel, time, *space)."""
    faces: list[End] = []
    closed = False
    for axis in range(3, response.ndim):
        series = response[:, :, 1:].movedim(axis, -1)
        moving = series - series.mean(2, keepdim=True)
        motion, inside = moving.flatten(0, -2).norm(dim=0), max(2, series.shape[-1] // 6)
        held = (
            motion[0] <= _STILL * motion[1 : inside + 1].max(),
            motion[-1] <= _STILL * motion[-inside - 1 : -1].max(),
        )
        repeats = _size(series[..., 0] - series[..., -1]) < 0.1 * _size(series.diff())
        seam = torch.cat([series[..., -3:], series[..., :3]], dim=-1)
        if not any(held) and (repeats or _size(seam.diff(n=3)) < 2 * _size(series.diff(n=3))):
            faces, closed = [*faces, "periodic", "periodic"], closed or repeats
        else:
            faces += ["dirichlet" if still else "neumann" for still in held]
    return {"boundary": faces, "closed": closed}


@torch.no_grad()
def read_start(operator: FieldPicard, problem: FieldProblem) -> None:
    """Set the observed species' start, and their values on the boundary, by regression."""
    seen, box = min(operator.species, len(operator.readout)), operator.box
    first = problem.target[:, :seen, 0]
    if problem.initial is None:
        operator.profile[:seen] = first.mean(0)
    else:
        operator.start[:seen] = _regress(first, problem.initial)
    blends = box.blend(problem.target[:, :seen].narrow(2, 1, problem.target.shape[2] - 1)).mean(2)
    for index in range(seen):
        own = box.blend(first[:, [index]])
        operator.held[index] = torch.tensor([1, 0]) + _regress(blends[:, [index]] - own, own)[0]


def representation_error(operator: FieldPicard, problem: FieldProblem) -> float:
    """Return the share of the response that the operator's eigenfunctions cannot hold."""
    basis, _ = laplacian(operator.lines, operator.robin.detach())
    response = operator.box.open(problem.target[:, :, 1:])
    free = response - operator.box.blend(response)
    kept = basis.on_grid(basis.analyse(basis.project(free, SPLINE)), free.shape[3:])
    return _size(kept - free) / max(_size(response), 1e-300)


def _regress(targets: Tensor, inputs: Tensor) -> Tensor:
    """Return the least (target, input + 1) matrix that fits (sample, channel, *grid) pointwise."""
    targets, inputs = (x.movedim(1, -1).flatten(0, -2) for x in (targets, inputs))
    inputs = torch.nn.functional.pad(inputs, (0, 1), value=1.0)
    return torch.linalg.lstsq(inputs, targets, rcond=1e-6, driver="gelsd").solution.T


def _size(values: Tensor) -> float:
    return float(values.square().mean().sqrt())
