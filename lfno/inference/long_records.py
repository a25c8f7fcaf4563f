"""Long records for an operator that has no state to carry: overlapping windows."""

from collections.abc import Callable

import torch
from torch import Tensor

_BLOCK = 2**18  # Grid points handed to the operator at a time.


def in_windows(
    respond: Callable[[Tensor], Tensor], signal: Tensor, window: int, warm_up: int
) -> Tensor:
    """Apply an operator to windows of (batch, channel, time, *space), and drop their warm-ups.

    The first window keeps its own, and the last ends with the record. A record shorter than a
    window is padded with its last value.
    """
    batch, _, length, *space = signal.shape
    if length <= window:
        held = torch.arange(window, device=signal.device).clamp(max=length - 1)
        return respond(signal[:, :, held])[:, :, :length]
    starts = [*range(0, length - window, window - warm_up), length - window]
    count = max(1, _BLOCK // (batch * window * torch.Size(space).numel()))
    pieces, done = [], 0
    for first in range(0, len(starts), count):
        block = starts[first : first + count]
        responses = respond(torch.cat([signal[:, :, at : at + window] for at in block]))
        for start, response in zip(block, responses.split(batch), strict=True):
            pieces.append(response[:, :, done - start :])
            done = start + window
    return torch.cat(pieces, dim=2)
