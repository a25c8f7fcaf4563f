import copy

import torch
from torch.testing import assert_close

from lfno.training.soap import Soap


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
    error = descend(Soap([ours], [ours], 0.03, (0.9, 0.95)), ours, 400)
    assert error < 0.1 * descend(torch.optim.Adam([plain], 0.03, (0.9, 0.95)), plain, 400)


def test_its_state_resumes_exactly():
    weight = torch.nn.Parameter(torch.zeros(2, 6, 8))
    descend(optimiser := Soap([weight], [weight], 0.03, (0.9, 0.95)), weight, 30)
    twin = copy.deepcopy(weight)
    resumed = Soap([twin], [twin], 0.03, (0.9, 0.95))
    resumed.load_state_dict(copy.deepcopy(optimiser.state_dict()))
    descend(optimiser, weight, 30), descend(resumed, twin, 30)
    assert_close(twin, weight, atol=0, rtol=0)
