"""How much each sample counts in a loss."""

import torch
from torch import Tensor

from lfno.data import Trajectories
from lfno.inference.surrogate import Surrogate

_QUIETEST = 1e-3  # In deviations of the response.


def loss_scale(surrogate: Surrogate, batch: Trajectories) -> Tensor:
    """Return what the norm of each sample's misfit, on the unit scale, is divided by in a loss.

    For the score `nrmse` that leaves the RMS error over each output's spread. For `rel_l2` it is
    the sample's own size, and a silent sample counts as a quiet one.
    """
    values = surrogate.normalisers["response"].scale(batch.response)
    # Windows of a record all count alike, since a quiet one is mostly noise.
    if surrogate.spec.score == "nrmse" or surrogate.spec.warm_up is not None:
        values = torch.ones_like(values)
    size = batch.masked(values).flatten(1).norm(dim=1)
    return size.clamp(min=_QUIETEST * batch.response[0].numel() ** 0.5)
