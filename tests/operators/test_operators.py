import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import lfno
from lfno.core.channel_filter import ChannelFilters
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


def test_the_two_sided_lfno_is_causal_until_r_leaves_the_identity():
    operator, signal = lfno.GatedLFNO(1, 1, causal=False), torch.randn(1, 1, 64)
    changed = torch.cat([signal[..., :32], torch.randn(1, 1, 32)], dim=-1)
    assert_close(operator(signal)[..., :32], operator(changed)[..., :32])
    torch.nn.init.normal_(operator.in_time.departure)
    assert (operator(signal) - operator(changed))[..., :32].abs().max() > 1e-2


def as_if_trained(operator):
    for weight in operator.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    return operator


@given(st.lists(st.integers(1, 60), min_size=1, max_size=5), st.sampled_from([(), (5,)]))
def test_the_tuned_lfno_is_causal_at_any_duration_and_streams(lengths, space):
    operator = as_if_trained(lfno.GatedLFNO(2, 1, layers=2, modes=(3,) * (1 + len(space))))
    signal, spacing = torch.randn(2, 2, sum(lengths), *space), (0.03, 0.1)[: 1 + len(space)]
    whole = operator(signal, spacing)
    assert_close(operator(signal[:, :, : lengths[0]], spacing), whole[:, :, : lengths[0]])
    carry = None
    for piece, expected in zip(signal.split(lengths, 2), whole.split(lengths, 2), strict=True):
        response, carry = operator.advance(piece, spacing, carry=carry)
        assert_close(response, expected, atol=1e-4, rtol=1e-4)


def test_a_causal_r_has_its_value_at_its_harmonic():
    filters = ChannelFilters(1, 1, 2, 41, duration=1.0, band=300.0, causal=True).double()
    filters.departure.data[0, 40] = torch.tensor([0.5, 2.0])
    frequency, times = 80 * torch.pi, torch.arange(40_000).double() / 8000
    signal = torch.cos(frequency * times)[None, None]
    (in_time,) = filters(signal, 1 / 8000)
    gain = 1 + (1.5 + 2j) * filters.bank.transfer(torch.tensor([frequency]).double()).flatten()
    steady = (gain * torch.exp(1j * frequency * times)).real
    assert_close(in_time(signal)[0, 0, -400:], steady[-400:], atol=0.02 * abs(gain.item()), rtol=0)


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
