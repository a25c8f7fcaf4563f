import pytest
import torch

import lfno
from lfno.data import DataSpec, Trajectories
from lfno.inference.blueprint import Blueprint


@pytest.fixture
def surrogate_of():
    """Return a builder of surrogates with random weights, and with offsets and scales to undo."""

    def build(kind, grid=(64,), inputs=2, constants=False, names=None, labels=None, **options):
        torch.manual_seed(0)

        def drawn(centre, scale, *shape):
            return centre + scale * torch.randn(3, *shape, dtype=torch.float64)

        data = Trajectories(
            response=drawn(40, 3, 2, *grid),
            forcing=drawn(9, 0.5, inputs, *grid) if inputs else None,
            initial=drawn(40, 3, 2, *grid[1:]) if constants else None,
            parameters=drawn(5, 0.5, 1) if constants else None,
        )
        spec = DataSpec.of(data, (0.01, 0.1, 0.1)[: len(grid)], names, units=labels)
        surrogate = lfno.Surrogate(Blueprint(kind, **options), spec)
        with torch.no_grad():
            for weight in surrogate.parameters():
                weight += 0.03 * torch.randn_like(weight)
        return surrogate.eval()

    return build
