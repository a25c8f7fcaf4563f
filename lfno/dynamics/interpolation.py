"""The input between its samples. Only `sinc` looks past the step's own end."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

from lfno.core.dispatch import constant

Interpolation = Literal["cubic", "linear", "hold", "sinc"]
HISTORY = 10  # Samples up to and including a step's start that a rule may read.
LOOK_AHEAD = HISTORY - 1  # Samples past a step's end that `sinc` reads.
_KAISER = 8.0  # Its window passes frequencies up to 0.75 of Nyquist's.
_DEGREES = {"cubic": 3, "linear": 1, "hold": 0}


def stage_inputs(signal: Tensor, rule: Interpolation, substeps: int = 1) -> Tensor:
    """Return the input at the start, middle and end of every substep.

    Maps (batch, channel, time) to (batch, (time - 1) substeps + 1, 3, channel), whose last row
    repeats the last sample. `cubic` passes through a step's ends and the two samples before it,
    or as many as there are. `hold` keeps a step's first sample, as a digital controller does.
    `sinc` is the band-limited signal, which is what a sampled analogue input was.
    """
    series = signal.mT
    last = series[:, -1:, None].expand(-1, -1, 3, -1)
    if series.shape[1] == 1:
        return last.contiguous()
    if rule == "sinc":
        padded = pad(signal, (LOOK_AHEAD, LOOK_AHEAD), mode="replicate").mT
        values = padded.unfold(1, 2 * HISTORY, 1) @ _sinc(substeps, signal.dtype, signal.device)
    else:
        weights = _lagrange(_DEGREES[rule], substeps, signal.dtype, signal.device)
        padded = torch.cat([series[:, :1], series[:, :1], series], dim=1)
        windows = padded.unfold(1, 4, 1)  # (batch, step, channel, sample)
        opening = windows[:, :2] @ weights[: min(2, windows.shape[1])]
        values = torch.cat([opening, windows[:, 2:] @ weights[2]], dim=1)
    by_stage = values.unflatten(-1, (substeps, 3)).movedim(2, -1).flatten(1, 2)
    return torch.cat([by_stage, last], dim=1)


def _stage_times(substeps: int) -> Tensor:
    return (
        torch.arange(substeps).double()[:, None] + torch.tensor([0, 0.5, 1])
    ).flatten() / substeps


@constant
def _sinc(substeps: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    lags = torch.arange(-LOOK_AHEAD, HISTORY + 1)[:, None] - _stage_times(substeps)
    weights = lags.sinc() * torch.i0(_KAISER * (1 - (lags / HISTORY) ** 2).sqrt())
    return (weights / weights.sum(0)).to(dtype).to(device)


@constant
def _lagrange(degree: int, substeps: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return (3, 4, stage) weights on the samples at -2, -1, 0 and 1: for steps 0, 1 and later."""
    times = _stage_times(substeps)
    weights = torch.zeros(3, 4, len(times), dtype=torch.float64)
    for step in range(3):
        nodes = range(1 - min(degree, step + 1), 2) if degree else [0]
        for node in nodes:
            weights[step, node + 2] = 1
            for other in set(nodes) - {node}:
                weights[step, node + 2] *= (times - other) / (node - other)
    return weights.to(dtype).to(device)
