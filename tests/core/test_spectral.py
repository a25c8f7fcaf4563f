import math

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch.testing import assert_close

import lfno
from lfno.core.cosine import CosineMix


def by_fft(layer, signal):
    """The textbook layer: transform, weigh the kept bins one by one, and transform back."""
    grid, axes = signal.shape[2:], tuple(range(2, signal.ndim))
    spectrum, weight = torch.fft.rfftn(signal, dim=axes), torch.view_as_complex(layer.weight)
    mixed = spectrum.new_zeros(len(signal), weight.shape[1], *spectrum.shape[2:])
    offsets = [count - 1 for count in layer.modes[:-1]] + [0]
    for index in torch.ones(weight.shape[2:]).nonzero().tolist():
        wavenumbers = [at - offset for at, offset in zip(index, offsets, strict=True)]
        if all(-size < 2 * k <= size for k, size in zip(wavenumbers, grid, strict=True)):
            mixed[..., *wavenumbers] = spectrum[..., *wavenumbers] @ weight[..., *index]
    return torch.fft.irfftn(mixed, grid, dim=axes)


@given(st.lists(st.tuples(st.integers(1, 10), st.integers(1, 5)), min_size=1, max_size=3))
@example([(301, 140)])
@example([(200, 140)])
def test_it_matches_the_fft_for_odd_grids_and_surplus_modes(axes):
    grid, modes = zip(*axes, strict=True)
    layer = lfno.SpectralConv(2, 3, modes=modes).double()
    signal = torch.randn(2, 2, *grid, dtype=torch.float64)
    assert_close(layer(signal), by_fft(layer, signal))


def test_it_does_not_depend_on_the_resolution():
    layer, t = lfno.SpectralConv(1, 1, modes=(5,)), torch.arange(66)[None, None] / 66
    signal = torch.sin(2 * math.pi * t) + torch.cos(6 * math.pi * t)
    assert_close(layer(signal[..., ::2]), layer(signal)[..., ::2])


def test_gradcheck():
    layer = lfno.SpectralConv(2, 1, modes=(2, 3)).double()
    assert torch.autograd.gradcheck(
        layer, torch.randn(1, 2, 5, 6, dtype=torch.float64, requires_grad=True)
    )


def test_cosine_modes_do_not_depend_on_the_resolution():
    layer, x = CosineMix(2, (6,)), torch.linspace(0, 1, 99)
    signal = torch.stack([torch.cos(math.pi * x), torch.cos(4 * math.pi * x)])[None, :, None]
    assert_close(layer(signal[..., ::2]), layer(signal)[..., ::2])


def test_a_wrong_shape_says_what_was_expected():
    with pytest.raises(lfno.InputError, match=r"\(batch, 4, time\), got \(8, 100, 4\)"):
        lfno.SpectralConv(4, 4)(torch.zeros(8, 100, 4))
