"""The Levenberg-Marquardt optimiser."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.optim import Optimizer

_TRIALS, _BENDS = 12, 4
_LEAST_DAMPING, _MOST_DAMPING, _TINY = 1e-6, 1e8, 1e-300


class Linearisable(Protocol):
    """The loss at the current weights, and the means to linearise it there."""

    loss: float

    def linearise(self) -> tuple[Tensor, Callable[[Any], Tensor]]:
        """Return JᵀJ here, and the map from any point to Jᵀr with that point's residuals."""


def damped_step(
    weights: Sequence[Tensor],
    evaluate: Callable[[], Linearisable],
    here: Linearisable,
    damping: float,
    ridge: float,
) -> tuple[Linearisable, float]:
    """Move the weights to a lower loss, if one is found. Return that point and the next damping.

    What is lowered is log(loss) + ridge ‖weights‖² / 2, so the pull to small weights fades as the
    fit becomes exact. Each trial's residuals show how the valley curves away from the linear
    model, and the step is bent to follow it, with no new Jacobian.
    """
    if not 0 < here.loss < math.inf:
        return here, damping
    curvature, pull_back = here.linearise()
    gradient, origin = (
        pull_back(here),
        torch.cat([x.detach().cpu().double().flatten() for x in weights]),
    )
    identity, pull = torch.eye(len(origin), dtype=origin.dtype), ridge * here.loss

    def merit(point: Linearisable, values: Tensor) -> float:
        return math.log(point.loss or _TINY) + ridge * float(values @ values) / 2

    best, best_values, to_beat = here, origin, merit(here, origin)
    for _ in range(_TRIALS):
        factor, failed = torch.linalg.cholesky_ex(
            curvature + (damping / here.loss + pull) * identity
        )
        slope, previous = gradient + pull * origin, math.inf
        for _ in range(0 if failed else _BENDS + 1):
            step = -torch.cholesky_solve(slope[:, None], factor)[:, 0]
            _assign(weights, origin + step)
            there = evaluate()
            if (score := merit(there, origin + step)) < to_beat:
                best, best_values, to_beat = there, origin + step, score
            if not score < previous - 0.01 or there.loss > 1e3 * here.loss:
                break
            slope, previous = pull_back(there) - curvature @ step + pull * origin, score
        if best is not here:
            damping = max(damping / 4, _LEAST_DAMPING * best.loss**2)
            break
        damping = min(4 * damping, _MOST_DAMPING)
    _assign(weights, best_values)
    return best, damping


def descend(
    weights: Sequence[Tensor],
    evaluate: Callable[[], Linearisable],
    *,
    gain: float,
    patience: int = 3,
    damping: float = 1e-6,
    ridge: float = 0.0,
    here: Linearisable | None = None,
) -> Iterator[tuple[float, float]]:
    """Yield the loss and the damping after each step, until `patience` steps gain under a share."""
    here = here or evaluate()
    losses = [here.loss]
    while True:
        here, damping = damped_step(weights, evaluate, here, damping, ridge)
        losses.append(here.loss)
        yield here.loss, damping
        slow = len(losses) > patience and losses[-1] > (1 - gain) * losses[-1 - patience]
        if slow or losses[-1] == losses[-2]:
            return


def _assign(weights: Sequence[Tensor], values: Tensor) -> None:
    for weight, part in zip(
        weights, values.split([weight.numel() for weight in weights]), strict=True
    ):
        weight.data.copy_(part.view_as(weight))


class LevenbergMarquardt(Optimizer):
    """`damped_step` as an optimiser, so that its damping is checkpointed like any other state."""

    def __init__(self, parameters: Iterable[Tensor], damping: float, ridge: float) -> None:
        super().__init__(parameters, {"damping": damping, "ridge": ridge})

    def step(self, closure: Any = None, *, evaluate: Callable[[], Linearisable]) -> float:  # type: ignore[override]
        """Take one step, and return the new loss. `closure` is Lightning's, for its hooks."""
        if closure is not None:
            closure()
        (group,) = self.param_groups
        point, group["damping"] = damped_step(
            group["params"], evaluate, evaluate(), group["damping"], group["ridge"]
        )
        return point.loss
