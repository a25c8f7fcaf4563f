"""A loss and its gradient as one graph, which a GPU can replay with no help from the host."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from lfno.core.dispatch import pinning_constants, plain_definitions
from lfno.data import Trajectories

MODES = "default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"
Loss = Callable[[Trajectories, tuple[float, ...]], Tensor]


def compiled(loss: Loss, module: nn.Module, how: str) -> Loss:
    """Compile a module's loss in one of torch's `MODES`, or by the back end of that name."""
    options: dict[str, Any] = {"mode" if how in MODES else "backend": how}
    graph = torch.compile(loss, dynamic=False, **options)
    grids: set[Any] = set()

    def run(batch: Trajectories, spacing: tuple[float, ...]) -> Tensor:
        if (grid := (batch.response.shape[2:], spacing)) not in grids:
            grids.add(grid)
            # A table that was first made inside the graph would be made by the host in each step.
            # This pass makes them all, and in evaluation mode it changes no state.
            modes = {part: part.training for part in module.modules()}
            module.eval()
            with plain_definitions(), pinning_constants():
                loss(batch, spacing)
            for part, training in modes.items():
                part.training = training
        return graph(batch, spacing)

    return run
