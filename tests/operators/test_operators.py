import pytest
import torch
from torch.testing import assert_close

import lfno
from lfno.reporting.costs import count_parameters

OPERATORS = [lfno.FNO, lfno.LNO, lfno.LFNO, lfno.GatedLFNO]
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


def test_the_defaults_have_the_papers_sizes():
    assert count_parameters(lfno.LNO(1, 1)) == 1309
    assert count_parameters(lfno.LFNO(1, 1)) == 3417


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", OPERATORS)
@pytest.mark.parametrize("grid", [(33,), (12, 9), (8, 5, 6)])
def test_float32_on_any_device_matches_float64(kind, grid, device):
    operator, signal = kind(2, 3, modes=(3,) * len(grid)), torch.randn(2, 2, *grid)
    response = operator.to(device)(signal.to(device))
    response.square().sum().backward()
    assert all(weight.grad.abs().sum() > 0 for weight in operator.parameters())
    assert_close(
        response.cpu(), operator.cpu().double()(signal.double()).float(), atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("kind", OPERATORS)
def test_autocast_stays_close_on_an_odd_grid(kind):
    operator, signal = kind(1, 1, modes=(3, 3)), torch.randn(2, 1, 21, 7)
    with torch.autocast("cpu", torch.bfloat16):
        response = operator(signal)
    assert_close(response.float(), operator(signal), atol=0.1, rtol=0.05)
    assert not any(weight.is_complex() for weight in operator.parameters())


@pytest.mark.parametrize(("transient", "steady"), [(1, 4), (0, 2), (3, 0)])
def test_both_of_lfnos_depths_are_free(transient, steady):
    operator = lfno.LFNO(1, 1, transient_layers=transient, steady_layers=steady)
    assert count_parameters(operator) == 777 + 532 * transient + 256 * steady
    assert operator(torch.randn(1, 1, 50)).std() > 0


def test_the_gated_lfno_is_causal_until_r_leaves_the_identity():
    operator, signal = lfno.GatedLFNO(1, 1), torch.randn(1, 1, 64)
    changed = torch.cat([signal[..., :32], torch.randn(1, 1, 32)], dim=-1)
    assert_close(operator(signal)[..., :32], operator(changed)[..., :32])
    torch.nn.init.normal_(operator.in_time.departure)
    assert (operator(signal) - operator(changed))[..., :32].abs().max() > 1e-2


@pytest.mark.parametrize("kind", [lfno.LNO, lfno.GatedLFNO])
def test_the_unit_of_time_does_not_matter(kind):
    signal, responses = torch.randn(2, 1, 100), []
    for unit in (1.0, 1e-3):
        torch.manual_seed(0)
        responses.append(kind(1, 1, extent=(5 * unit,), band=10 / unit)(signal, (0.05 * unit,)))
    assert_close(*responses, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", OPERATORS)
@pytest.mark.parametrize("grid", [(33,), (12, 9)])
def test_a_step_reads_nothing_back_from_its_device_and_compiles_whole(kind, grid):
    operator, signal = kind(1, 1, modes=(3,) * len(grid)), torch.randn(2, 1, *grid)
    torch.compiler.reset()
    compiled = torch.compile(operator, fullgraph=True, backend="eager", dynamic=False)
    assert_close(compiled(signal), operator(signal), atol=1e-4, rtol=1e-4)
    # The meta device has no values, so any read of one fails.
    operator.to("meta")(signal.to("meta")).square().mean().backward()
    assert all(weight.grad.is_meta for weight in operator.parameters())


@pytest.mark.parametrize("kind", [lfno.FNO, lfno.LNO, lfno.LFNO])
@pytest.mark.parametrize("name", ["gated", "tanh"])
def test_an_unknown_activation_is_refused(kind, name):
    with pytest.raises(lfno.InputError, match="relu, sin, gelu"):
        kind(1, 1, activation=name)
    with pytest.raises(lfno.InputError, match="relu, sin, gelu"):
        lfno.SpectralConv(1, 1)(torch.zeros(1, 1, 8), activation=name)
