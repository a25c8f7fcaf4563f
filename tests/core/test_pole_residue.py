import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import lfno
from lfno.core.exponentials import exponential_sums, matrix_phi_functions, phi_functions

PARTS = ("full", "steady", "transient")


def single_pole(pole, residue):
    layer = lfno.PoleResidue(1, 1, poles=(1,)).double()
    unit, decay = layer.bank.unit, -pole.real
    with torch.no_grad():
        layer.bank.pole.copy_(
            torch.tensor([math.log(decay / unit), pole.imag / unit], dtype=torch.float64)
        )
        layer.bank.residue.copy_(
            torch.view_as_real(torch.tensor(residue / decay, dtype=torch.complex128))
        )
    return layer


def closed_form(pole, residue, frequency, t):
    """The steady and transient responses of Re β exp(μt) to cos(ωt + 1), from rest."""
    weights = [residue * np.exp(1j * s) / (2 * (1j * s * frequency - pole)) for s in (1, -1)]
    steady = weights[0] * np.exp(1j * frequency * t) + weights[1] * np.exp(-1j * frequency * t)
    return steady.real, (-sum(weights) * np.exp(pole * t)).real


def respond(layer, length, part):
    t = np.arange(length) * 4 / length
    signal = torch.tensor(np.cos(math.pi * t + 1))[None, None]
    return t, layer(signal, (4 / length,), part).detach().numpy()[0, 0]


@pytest.mark.parametrize("pole", [-0.3 + 2j, -1e-3 + 7j, -4 + 0j])
def test_each_part_matches_the_closed_form(pole):
    layer = single_pole(pole, 1 - 2j)
    for part in PARTS:
        t, response = respond(layer, 2001, part)
        steady, transient = closed_form(pole, 1 - 2j, math.pi, t)
        expected = {"full": steady + transient, "steady": steady, "transient": transient}[part]
        np.testing.assert_allclose(response, expected, atol=2e-7)


def test_the_quadrature_is_third_order():
    layer, lengths, errors = single_pole(-0.3 + 2j, 1 - 2j), [100, 200, 400, 800], []
    for length in lengths:
        t, response = respond(layer, length, "full")
        errors.append(np.abs(response - sum(closed_form(-0.3 + 2j, 1 - 2j, math.pi, t))).max())
    assert -np.polyfit(np.log(lengths), np.log(errors), 1)[0] == pytest.approx(3, abs=0.1)


def test_a_pole_far_faster_than_the_grid_stays_right():
    t, response = respond(single_pole(-1e4 + 3e3j, 1e4 + 0j), 100, "full")
    expected = sum(closed_form(-1e4 + 3e3j, 1e4, math.pi, t))
    np.testing.assert_allclose(response, expected, atol=5e-5)


grids = st.lists(st.integers(1, 13), min_size=1, max_size=3)


@given(grids, st.integers(1, 3), st.integers(1, 5))
def test_steady_plus_transient_is_the_full_response(grid, channels, poles):
    layer = lfno.PoleResidue(channels, 2, poles=(poles,) * len(grid)).double()
    signal = torch.randn(2, channels, *grid, dtype=torch.float64)
    assert_close(layer.steady(signal) + layer.transient(signal), layer(signal))


@given(grids, st.integers(0, 12))
def test_the_full_response_is_causal(grid, cut):
    layer = lfno.PoleResidue(2, 2, poles=(3,) * len(grid), local=True).double()
    signal, spacing = torch.randn(2, 2, *grid, dtype=torch.float64), (0.05,) * len(grid)
    assert_close(layer(signal[:, :, : cut + 1], spacing), layer(signal, spacing)[:, :, : cut + 1])


def test_it_is_a_two_sided_convolution_in_space():
    layer = lfno.PoleResidue(1, 1, poles=(3, 4)).double()
    signal = torch.zeros(1, 1, 12, 15, dtype=torch.float64)
    signal[..., 3, 7] = 1
    response = layer(signal)
    assert_close(layer(signal.roll(2, -1)), response.roll(2, -1))
    assert response[..., :7].abs().max() > 1e-3 < response[..., 8:].abs().max()


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("grid", [(7,), (6, 5)])
def test_gradcheck(part, grid):
    layer = lfno.PoleResidue(2, 1, poles=(2,) * len(grid), local=True).double()
    names, weights = zip(*layer.named_parameters(), strict=True)

    def run(signal, *values):
        return torch.func.functional_call(
            layer, dict(zip(names, values, strict=True)), (signal, None, part)
        )

    signal = torch.randn(2, 2, *grid, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(run, (signal, *weights), fast_mode=True)


def test_any_weights_give_stable_poles():
    layer = lfno.PoleResidue(2, 2)
    torch.nn.init.normal_(layer.bank.pole, std=4)
    assert (layer.bank.poles_and_residues()[0].real < 0).all()
    assert layer(torch.randn(1, 2, 20_001), (1.0,)).isfinite().all()


@given(st.floats(-30, 0), st.floats(-30, 30))
def test_phi_functions_match_a_matrix_exponential(real, imaginary):
    z = torch.tensor([[complex(real, imaginary)]], dtype=torch.complex128)
    assert_close(phi_functions(z), matrix_phi_functions(z)[..., 1:], atol=1e-12, rtol=1e-10)


@given(st.integers(1, 200))
def test_factored_powers_match_plain_ones(length):
    z = torch.complex(-torch.rand(5), torch.randn(5)).to(torch.complex128)
    amplitudes = torch.randn(3, 5, dtype=torch.complex128)
    expected = amplitudes @ torch.exp(z[:, None] * torch.arange(length))
    assert_close(exponential_sums(z, amplitudes, length, real=False), expected)
    assert_close(exponential_sums(z, amplitudes, length, real=True), expected.real)
