import copy

import pytest
import torch
from torch.testing import assert_close

import lfno
from lfno.training.soap import Block, Soap, blocks_of


def descend(optimiser, weight, steps):
    """Fit a matrix to random inputs whose scales differ 100-fold, in directions off the axes."""
    generator = torch.Generator().manual_seed(1)
    turn = torch.linalg.qr(torch.randn(8, 8, generator=generator))[0]
    inputs, wanted = turn * torch.logspace(0, -2, 8), torch.randn(2, 6, 8, generator=generator)
    for _ in range(steps):
        optimiser.zero_grad()
        batch = inputs @ torch.randn(8, 16, generator=generator)
        noise = 0.001 * torch.randn(6, 16, generator=generator)
        ((weight - wanted) @ batch + noise).square().sum().backward()
        optimiser.step()
    return float((weight.detach() - wanted).norm())


def test_it_solves_an_ill_conditioned_problem_that_adam_does_not():
    ours, plain = (torch.nn.Parameter(torch.zeros(2, 6, 8)) for _ in range(2))
    error = descend(Soap([Block([ours], 2, 6)], [ours], 0.03, (0.9, 0.95)), ours, 400)
    assert error < 0.1 * descend(torch.optim.Adam([plain], 0.03, (0.9, 0.95)), plain, 400)


def test_its_state_resumes_exactly():
    weight = torch.nn.Parameter(torch.zeros(2, 6, 8))
    descend(optimiser := Soap([Block([weight], 2, 6)], [weight], 0.03, (0.9, 0.95)), weight, 30)
    twin = copy.deepcopy(weight)
    resumed = Soap([Block([twin], 2, 6)], [twin], 0.03, (0.9, 0.95))
    resumed.load_state_dict(copy.deepcopy(optimiser.state_dict()))
    descend(optimiser, weight, 30), descend(resumed, twin, 30)
    assert_close(twin, weight, atol=0, rtol=0)


@pytest.mark.parametrize("decoupled", [False, True])
def test_until_its_bases_turn_it_is_adam_on_every_weight(decoupled):
    ours = lfno.GatedLFNO(1, 2, width=4, layers=2, modes=(2, 3)).double()
    plain, signal = copy.deepcopy(ours), torch.randn(3, 1, 9, 5).double()
    options = {"lr": 0.01, "weight_decay": 0.1, "decoupled_weight_decay": decoupled}
    soap = Soap(blocks_of(ours), ours.parameters(), **options)
    adam = torch.optim.Adam(plain.parameters(), **options)
    stacked = [x for stack in soap.stacks for block in stack for x in block.weights]
    assert len(stacked) == len(list(ours.parameters())) - 1  # All but the free response's gain.
    for model, optimiser in [(ours, soap), (plain, adam)] * 4:
        optimiser.zero_grad()
        (model(signal) - 1).square().mean().backward()
        optimiser.step()
    assert_close(ours.state_dict(), plain.state_dict())
