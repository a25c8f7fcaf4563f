"""The optimiser of "SOAP: Improving and Stabilizing Shampoo using Adam"."""

from collections.abc import Callable, Iterable
from typing import Any, cast

import torch
from torch import Tensor, nn

_EVERY = 20  # Steps between eigendecompositions.
_MEMORY = 0.99
_WIDEST = 256


class Soap(torch.optim.Adam):
    """Adam, which for `matrices` works in the eigenvectors of their gradients' covariances.

    A matrix lies along the last two axes of its weight, and any others are a batch.
    """

    def __init__(self, matrices: Iterable[nn.Parameter], *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.matrices = [x for x in matrices if max(x.shape[-2:]) <= _WIDEST]

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"matrices": self.matrices}

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            turned = [(x, *bases) for x in self.matrices if (bases := self._bases(x))]
            for weight, left, right in turned:
                torch.matmul(left.mT @ weight, right, out=weight)
                weight.grad = left.mT @ cast(Tensor, weight.grad) @ right
            super().step()
            for weight, left, right in turned:
                torch.matmul(left @ weight, right.mT, out=weight)
        return loss

    def _bases(self, weight: Tensor) -> list[Tensor]:
        """Take in the gradient, and return the eigenvectors on the left and on the right."""
        gradient, state = weight.grad, self.state.get(weight)
        if gradient is None or not state:  # Adam makes the state in its first step.
            return []
        products = gradient @ gradient.mT, gradient.mT @ gradient
        if "covariances" not in state:
            state["covariances"] = list(products)
            state["bases"] = [torch.eye(x.shape[-1]).to(x).expand_as(x) for x in products]
            state["age"] = 0
        for covariance, product in zip(state["covariances"], products, strict=True):
            covariance.lerp_(product, 1 - _MEMORY)
        state["age"] += 1
        if state["age"] % _EVERY == 0:  # Not at once: one gradient leaves the bases to rounding.
            new = [
                torch.linalg.eigh(x.nan_to_num(0, 0, 0).double())[1].to(x)
                for x in state["covariances"]
            ]
            left, right = (x.mT @ old for x, old in zip(new, state["bases"], strict=True))
            state["exp_avg"] = left @ state["exp_avg"] @ right.mT
            state["exp_avg_sq"] = left.square() @ state["exp_avg_sq"] @ right.square().mT
            state["bases"] = new
        return state["bases"]
