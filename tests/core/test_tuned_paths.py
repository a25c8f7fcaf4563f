"""Each tuned kernel against its plain definition, gradients included."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import lfno
from lfno.core.channel_filter import ChannelFilters
from lfno.core.pointwise import PointwiseNetwork


def assert_paths_agree(run, signal, module, tolerance=2e-5):
    leaves = [signal.requires_grad_(), *module.parameters()]
    tuned = run(signal)
    direction = torch.randn_like(tuned)
    results = [tuned, *torch.autograd.grad(tuned, leaves, direction)]
    with lfno.plain_definitions():
        plain = run(signal)
        expected = [plain, *torch.autograd.grad(plain, leaves, direction)]
    for result, reference in zip(results, expected, strict=True):
        assert (result - reference).norm() <= tolerance * (reference.norm() + 1)


@pytest.mark.parametrize("activation", ["relu", "sin", "gelu", "gated"])
@given(st.integers(1, 9), st.integers(1, 5), st.integers(1, 21), st.integers(1, 300))
def test_fused_network(activation, inputs, outputs, hidden, points):
    network = PointwiseNetwork(inputs, outputs, hidden, activation)
    assert_paths_agree(network, 5 * torch.randn(3, inputs, points), network)


@pytest.mark.parametrize("activation", ["relu", "sin", "gelu", "gated"])
def test_fused_network_passes_nan_on(activation):
    assert PointwiseNetwork(1, 1, 4, activation)(torch.full((1, 1, 3), torch.nan)).isnan().all()


@given(st.integers(1, 20), st.lists(st.integers(1, 40), min_size=1, max_size=2), st.integers(1, 5))
def test_recurrence(width, grid, harmonics):
    filters = ChannelFilters(2, width, 3, harmonics, duration=1.0, band=20.0)
    torch.nn.init.normal_(filters.departure)

    def run(signal):
        first, second = filters(signal, 1 / grid[0])
        return second(first(signal))

    assert_paths_agree(run, torch.randn(2, width, *grid), filters, 1e-4)


@pytest.mark.parametrize("part", ["full", "steady", "transient"])
@given(st.lists(st.integers(1, 23), min_size=1, max_size=2))
def test_fft_convolution(part, grid):
    layer = lfno.PoleResidue(2, 3, poles=(3,) * len(grid)).double()
    signal = torch.randn(2, 2, *grid, dtype=torch.float64)
    assert_paths_agree(lambda x: layer(x, None, part), signal, layer, 1e-11)
