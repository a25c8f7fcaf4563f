"""Each tuned kernel against its plain definition, gradients included."""

from functools import partial

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

import lfno
from lfno.core.channel_filter import ChannelFilters
from lfno.core.cosine import CosineMix
from lfno.core.exponentials import phi_functions
from lfno.core.pointwise import Pointwise, PointwiseNetwork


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
@given(st.integers(1, 9), st.integers(1, 5), st.integers(1, 40), st.integers(1, 600))
def test_fused_network(activation, inputs, outputs, hidden, points):
    network = PointwiseNetwork(inputs, outputs, hidden, activation, residual=inputs == outputs)
    assert_paths_agree(network, 5 * torch.randn(3, inputs, points), network)


@pytest.mark.parametrize("activation", ["relu", "sin", "gelu", "gated"])
def test_fused_network_passes_nan_on(activation):
    assert PointwiseNetwork(1, 1, 4, activation)(torch.full((1, 1, 3), torch.nan)).isnan().all()


@pytest.mark.parametrize("causal", [False, True])
@given(st.integers(1, 40), st.lists(st.integers(1, 40), min_size=1, max_size=2), st.integers(1, 5))
@example(3, [700], 2)
def test_recurrence(causal, width, grid, harmonics):
    filters = ChannelFilters(2, width, 3, harmonics, duration=1.0, band=20.0, causal=causal)
    torch.nn.init.normal_(filters.departure)

    def run(signal):
        first, second = filters(signal, 1 / grid[0])
        return second(first(signal))

    assert_paths_agree(run, torch.randn(2, width, *grid), filters, 1e-4)


@pytest.mark.parametrize("part", ["full", "steady", "transient"])
@given(st.lists(st.integers(1, 23), min_size=1, max_size=2))
def test_fft_convolution(part, grid):
    layer = lfno.PoleResidue(2, 3, poles=(3,) * len(grid), local=True)
    assert_paths_agree(lambda x: layer(x, None, part), torch.randn(2, 2, *grid), layer)


def test_fft_convolution_in_several_blocks():
    layer = lfno.PoleResidue(2, 2)
    assert_paths_agree(layer, torch.randn(9, 2, 20_001), layer, 2e-4)


@pytest.mark.parametrize("activation", [None, "relu", "sin", "gelu"])
@given(
    st.integers(1, 9),
    st.integers(1, 6),
    st.lists(st.integers(1, 9), max_size=2),
    st.integers(1, 600),
    st.integers(1, 40),
)
def test_fourier_layer(activation, inputs, outputs, rows, points, modes):
    spectral = lfno.SpectralConv(inputs, outputs, (*[3] * len(rows), modes))
    local = Pointwise(inputs, outputs) if modes % 2 else None
    assert_paths_agree(
        lambda x: spectral(x, local=local, activation=activation),
        torch.randn(2, inputs, *rows, points),
        torch.nn.ModuleList([spectral, local]),
    )


@given(st.lists(st.integers(1, 40), min_size=1, max_size=2))
def test_cosine_mix(space):
    layer = CosineMix(5, [7] * len(space))
    assert_paths_agree(layer, torch.randn(2, 5, 6, *space), layer)


@pytest.mark.parametrize("activation", [None, "relu", "sin"])
@given(
    st.integers(1, 5), st.integers(1, 5), st.integers(1, 20), st.integers(1, 1500), st.booleans()
)
@example(2, 3, 4, 2, True)
def test_transient_as_a_sum_of_decays(activation, inputs, outputs, poles, length, local):
    layer = lfno.PoleResidue(inputs, outputs, poles, local=local)
    assert_paths_agree(
        lambda x: layer(x, None, "transient", activation=activation),
        torch.randn(3, inputs, length),
        layer,
        1e-4,
    )


@pytest.mark.parametrize("kind", [lfno.LNO, lfno.LFNO, lfno.GatedLFNO])
def test_a_prediction_follows_every_change_of_the_weights_or_the_grid(kind):
    operator, signal = kind(1, 1), torch.randn(1, 1, 40)
    for weight in operator.parameters():
        for step in (0.02, 0.03, 0.02):
            with torch.inference_mode():
                predicted = operator(signal, (step,))
            torch.testing.assert_close(predicted, operator(signal, (step,)))
        weight.data += 0.1  # No version counter sees this.


def test_a_local_map_that_does_not_fit_never_reaches_a_kernel():
    layer, signal = lfno.SpectralConv(2, 3), torch.randn(2, 2, 40)
    for wrong in (Pointwise(2, 3).double(), Pointwise(5, 3), Pointwise(2, 4)):
        with pytest.raises((RuntimeError, lfno.InputError)):
            layer(signal, local=wrong)
    local = Pointwise(2, 3, bias=False)
    torch.testing.assert_close(layer(signal, local=local), layer(signal) + local(signal))


@pytest.mark.parametrize("size", [0.0, 1e-4, 0.3, 1.0, 100.0])
def test_phi_functions(size):
    def run(pairs):
        return torch.view_as_real(phi_functions(torch.complex(-pairs[0].exp(), pairs[1]) * size))

    assert_paths_agree(run, torch.randn(2, 50), torch.nn.Identity())


@pytest.mark.parametrize("kind", [lfno.SpectralConv, lfno.PoleResidue])
@pytest.mark.parametrize("grid", [(40,), (12, 9)])
def test_a_layer_takes_a_lift_into_its_weights(kind, grid):
    lift, local, signal = Pointwise(1, 5), Pointwise(5, 3), torch.randn(2, 1, *grid)
    if kind is lfno.SpectralConv:
        layer = partial(kind(5, 3, (3,) * len(grid)), local=local)
    else:
        layer = kind(5, 3, (3,) * len(grid), local=True)
    fewer, matrix = lift.deferred(signal)
    results = layer(fewer, lift=matrix), layer(lift(signal))
    assert fewer.shape[1] == 2
    torch.testing.assert_close(*results)
    slopes = [torch.autograd.grad(x.square().mean(), [lift.weight, lift.bias]) for x in results]
    torch.testing.assert_close(*slopes)


@given(st.floats(1.0, 3000.0))
def test_a_transient_is_as_accurate_whether_or_not_its_record_is_thinned(band):
    layer, signal = lfno.PoleResidue(2, 2, 4, band=band), torch.randn(2, 2, 2000)
    tuned, exact = layer.transient(signal), layer.double().transient(signal.double())
    assert (tuned - exact).norm() < 1e-4 * exact.norm()
