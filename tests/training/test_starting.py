import pytest
import torch

import lfno
from lfno.data import DataSpec, Trajectories
from lfno.inference.blueprint import Blueprint
from lfno.training.starting import with_proportion


@pytest.mark.parametrize(("free", "companded"), [(0.0, False), (0.05, True)])
def test_inputs_are_companded_only_if_weak_ones_have_another_gain(free, companded):
    shapes = torch.randn(20, 1, 16, 8, generator=torch.Generator().manual_seed(0))
    forcing = torch.linspace(0, 1, 20).view(-1, 1, 1, 1) ** 2 * shapes
    response = forcing.roll(1, dims=2) + free * shapes[:1]
    response[3, 0, 5] = torch.nan
    data = Trajectories(response, forcing)
    spec = with_proportion(DataSpec.of(data, (0.1, 0.1)), data)
    operator = Blueprint(lfno.GatedLFNO, modes=(2, 4), compand=0.03).build(spec)
    assert bool(operator.compand) == companded
