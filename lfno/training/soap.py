"""The optimiser of "SOAP: Improving and Stabilizing Shampoo using Adam"."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from lfno.core.channel_filter import ChannelFilters

_EVERY = 10  # Steps between updates of the eigenvectors.
_WIDEST = 256
_RIDGE = 1e-8  # Of a covariance's trace. Directions that no gradient has taken then stay put.


class Block(NamedTuple):
    """Weights that, side by side, make so many `matrices` of so many `rows`."""

    weights: list[nn.Parameter]
    matrices: int
    rows: int


def blocks_of(model: nn.Module) -> Iterator[Block]:
    """Yield each weight matrix with its bias, and the weights of each channel's time filter."""
    for layer in model.modules():
        own = dict(layer.named_parameters(recurse=False))
        if isinstance(layer, ChannelFilters):
            yield Block(list(layer.parameters()), len(layer.departure), 1)
        elif "weight" in own and (weight := own["weight"]).ndim in (2, 3):
            has_bias = "bias" in own and own["bias"].shape == weight.shape[:-1]
            weights = [weight, own["bias"]] if has_bias else [weight]
            if max(weight.shape[-2:]) <= _WIDEST and not weight.is_complex():
                yield Block(weights, weight.shape[:-2].numel(), weight.shape[-2])


class Soap(torch.optim.Adam):
    """Adam, which for `blocks` works in the eigenvectors of their gradients' covariances.

    Matrices of one shape are stacked, since a small one costs more to call than to compute.
    """

    def __init__(self, blocks: Iterable[Block], *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        unclaimed = {x for group in self.param_groups for x in group["params"]}
        by_shape = defaultdict(list)
        for block in blocks:
            columns = sum(x.numel() for x in block.weights) // (block.matrices * block.rows)
            if unclaimed.issuperset(block.weights) and columns <= _WIDEST + 1:
                unclaimed.difference_update(block.weights)
                by_shape[block.rows, columns, block.weights[0].dtype].append(block)
        self.stacks = list(by_shape.values())

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"stacks": self.stacks}

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        groups = {x: group for group in self.param_groups for x in group["params"]}
        taken: dict[nn.Parameter, Tensor | None] = {}
        with torch.no_grad():
            for stack in self.stacks:
                gradients = {x: x.grad for block in stack for x in block.weights}
                if any(gradient is not None for gradient in gradients.values()):
                    self._step_stack(stack, groups)
                    taken |= gradients
        for weight in taken:  # So that Adam's own step passes over it.
            weight.grad = None
        super().step()
        for weight, gradient in taken.items():
            weight.grad = gradient
        return loss

    def _step_stack(self, stack: list[Block], groups: dict[Tensor, dict[str, Any]]) -> None:
        matrices = [
            torch.cat([_gradient(x, groups[x]).reshape(count, rows, -1) for x in weights], dim=2)
            for weights, count, rows in stack
        ]
        first = stack[0].weights[0]
        directions = _direction(torch.cat(matrices), self.state[first], groups[first])
        for block, direction in zip(
            stack, directions.split([x.matrices for x in stack]), strict=True
        ):
            columns = [x.numel() // (block.matrices * block.rows) for x in block.weights]
            for weight, part in zip(block.weights, direction.split(columns, dim=2), strict=True):
                group = groups[weight]
                if group["weight_decay"] and group["decoupled_weight_decay"]:
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(part.view_as(weight), alpha=group["lr"])


def _gradient(weight: Tensor, group: dict[str, Any]) -> Tensor:
    gradient = torch.zeros_like(weight) if weight.grad is None else weight.grad
    if group["weight_decay"] and not group["decoupled_weight_decay"]:
        return gradient + group["weight_decay"] * weight
    return gradient


def _direction(gradient: Tensor, state: dict[str, Any], group: dict[str, Any]) -> Tensor:
    """Take in the gradient of (matrix, row, column), and return Adam's step for a rate of 1."""
    if "momentum" not in state:
        state.clear()
        state.update(_fresh_state(gradient))
    (first, second), steps = group["betas"], int(state["step"].add_(1))
    left, right = state["bases"]
    turned = left.mT @ gradient @ right
    state["momentum"].lerp_(turned, 1 - first)
    state["squares"].lerp_(turned.square(), 1 - second)
    size = (state["squares"] / (1 - second**steps)).sqrt_().add_(group["eps"])
    direction = left @ (state["momentum"] / size.mul_(1 - first**steps)) @ right.mT
    for covariance, side in zip(state["covariances"], (gradient, gradient.mT), strict=True):
        covariance.baddbmm_(side, side.mT, beta=second)
    if steps % _EVERY == 0:
        _update_bases(state)
    return direction


def _fresh_state(gradient: Tensor) -> dict[str, Any]:
    count, *sizes = gradient.shape
    bases = [torch.eye(size).to(gradient).repeat(count, 1, 1) for size in sizes]
    return {
        "step": torch.zeros(()),
        "momentum": torch.zeros_like(gradient),
        "squares": torch.zeros_like(gradient),
        "covariances": list(map(torch.zeros_like, bases)),
        "bases": bases,
    }


def _update_bases(state: dict[str, Any]) -> None:
    """Take one step of orthogonal iteration, and carry the moments into the new bases."""
    new = []
    for covariance, basis in zip(state["covariances"], state["bases"], strict=True):
        trace = covariance.diagonal(dim1=1, dim2=2).sum(1)[:, None, None]
        image = (covariance / trace).nan_to_num(0, 0, 0) @ basis + _RIDGE * basis
        precise = image.to(torch.promote_types(image.dtype, torch.float32))
        new.append(cast(Tensor, torch.linalg.qr(precise).Q).to(basis).contiguous())
    left, right = (x.mT @ old for x, old in zip(new, state["bases"], strict=True))
    state["momentum"] = left @ state["momentum"] @ right.mT
    state["squares"] = left.square() @ state["squares"] @ right.square().mT
    state["bases"] = new
