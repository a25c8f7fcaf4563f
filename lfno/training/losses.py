"""What `--model.loss` can name. A loss gives a value for each sample, or one for the batch."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pydoc import locate
from typing import Any

import torch
from torch import Tensor

from lfno.core.grid import Spacing
from lfno.data import INPUTS, Trajectories
from lfno.errors import InputError
from lfno.inference.losses import loss_scale
from lfno.inference.surrogate import Surrogate
from lfno.training.metrics import sample_losses

Loss = Callable[[Surrogate, Tensor, Trajectories, Spacing], Tensor]
_ON_REQUEST = (*INPUTS, "spacing", "counted")


def l2(surrogate: Surrogate, prediction: Tensor, batch: Trajectories, spacing: Spacing) -> Tensor:
    """Return the norm of each sample's error, as the data's score counts it."""
    return sample_losses(surrogate, prediction, batch)


def mse(surrogate: Surrogate, prediction: Tensor, batch: Trajectories, spacing: Spacing) -> Tensor:
    """Return each sample's mean squared error, in deviations of each output."""
    misfit = surrogate.normalisers["response"].scale(batch.masked(prediction - batch.response))
    return misfit.square().flatten(1).sum(1) / batch.counted.flatten(1).sum(1).clamp(min=1)


def h1(surrogate: Surrogate, prediction: Tensor, batch: Trajectories, spacing: Spacing) -> Tensor:
    """Return `l2` with the error's slopes added: along space, or along time if there is no space.

    A slope is multiplied by the length over which that sample's truth changes by its own size. So
    slopes count as much as values do, in any unit and on any grid.
    """
    normaliser, counted = surrogate.normalisers["response"], batch.counted
    misfit = normaliser.scale(batch.masked(prediction - batch.response))
    truth = batch.masked(normaliser.encode(batch.response))
    parts = [misfit.flatten(1)]
    for axis in range(3, truth.ndim) or [2]:
        points = truth.shape[axis]
        both_count = counted.narrow(axis, 1, points - 1) & counted.narrow(axis, 0, points - 1)
        wrong, true = ((x.diff(dim=axis) * both_count).flatten(1) for x in (misfit, truth))
        length = truth.flatten(1).norm(dim=1) / true.norm(dim=1)  # In grid steps.
        parts.append(wrong * length.nan_to_num(points).clamp(max=points)[:, None])
    return torch.cat(parts, dim=1).norm(dim=1) / loss_scale(surrogate, batch)


_SHIPPED: dict[str, Loss] = {"l2": l2, "h1": h1, "mse": mse}


@dataclass
class _OwnLoss:
    """Calls a user's `function(prediction, truth, ...)` with what it has `asked` for by name."""

    function: Callable[..., Tensor]
    asked: list[str]

    def __call__(
        self, surrogate: Surrogate, prediction: Tensor, batch: Trajectories, spacing: Spacing
    ) -> Tensor:
        # What does not count has no error, so that a gap cannot make the loss NaN.
        truth = torch.where(batch.counted, batch.response.to(prediction), prediction)
        offered = {name: getattr(batch, name) for name in self.asked if name != "spacing"}
        if "spacing" in self.asked:
            offered["spacing"] = spacing
        value = self.function(prediction, truth, **offered)
        if not (isinstance(value, Tensor) and value.requires_grad == prediction.requires_grad):
            raise InputError("The `loss` must return a tensor that is computed from `prediction`.")
        return value


def loss_named(given: str | Callable[..., Tensor]) -> Loss:
    """Return a shipped loss by its name, or a user's function, which may be given by its path."""
    if isinstance(given, str) and given.lower() in _SHIPPED:
        return _SHIPPED[given.lower()]
    function: Any = locate(given) if isinstance(given, str) and "." in given else given
    if not callable(function):
        raise InputError(
            f"`loss` must be {', '.join(_SHIPPED)}, or the path of a function; got {given!r}."
        )
    signature = inspect.signature(function)
    asked = [name for name in _ON_REQUEST if name in signature.parameters]
    try:
        signature.bind("prediction", "truth", **dict.fromkeys(asked))
    except TypeError as error:
        raise InputError(
            f"A `loss` takes the prediction, the truth, and any of {', '.join(_ON_REQUEST)} by "
            f"name: {error}."
        ) from error
    return _OwnLoss(function, asked)
