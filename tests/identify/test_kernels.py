import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lfno.dynamics import maths
from lfno.dynamics.element import elements
from lfno.dynamics.lanes import LANES
from lfno.dynamics.marching import march
from lfno.dynamics.state_space import StateSpace, etd_tableau
from lfno.dynamics.step import Stepper
from lfno.dynamics.tableau import tableau, tableau_change

seeded = settings(max_examples=15, deadline=None, derandomize=True, database=None)


@seeded
@given(size=st.integers(1, 5), decades=st.floats(-8, 2.5), seed=st.integers(0, 99))
def test_the_compiled_tableau_and_its_derivative_are_torch_s(size, decades, seed):
    spin, change = np.random.default_rng(seed).normal(size=(2, size, size))
    linear, step = 10**decades * (spin - spin.T - 0.3 * np.eye(size)), 0.7
    wanted, slope = torch.autograd.functional.jvp(
        lambda x: etd_tableau(x, step), torch.tensor(linear), torch.tensor(change)
    )
    np.testing.assert_allclose(tableau(linear, step), wanted, atol=1e-12)
    np.testing.assert_allclose(tableau_change(linear, change, step), slope, atol=1e-10)


@pytest.mark.parametrize("samples", [1, 2, LANES, 2 * LANES + 3])
def test_a_march_in_lanes_is_the_plain_one_for_samples_of_any_length(samples):
    rng, units, size = np.random.default_rng(samples), tuple(elements().values()), 3
    arguments, features = sum(unit.arguments for unit in units), size + 3 + len(units)
    shapes = (size, features), (arguments, size + 3), (2, features)
    weights = [*(0.3 * rng.normal(size=shape) for shape in shapes), np.full(len(units), 1.5)]
    starts, drive = rng.normal(size=(samples, size)), rng.normal(size=(samples, 12, 3, 2))
    lengths = rng.integers(1, 13, samples)
    stepper = Stepper.of(weights, units, tableau(weights[0][:, :size], 0.2))
    states, outputs = march(stepper, starts, drive, lengths)

    plain, state = StateSpace(*map(torch.tensor, weights), units), torch.tensor(starts)
    for k, inputs in enumerate(torch.tensor(drive).unbind(1)):
        counted = (k < lengths)[:, None]
        np.testing.assert_allclose(states[:, k], counted * state.numpy(), atol=1e-12)
        wanted = counted * plain.observe(state, inputs[:, 0]).numpy()
        np.testing.assert_allclose(outputs[:, k], wanted, atol=1e-12)
        state = plain.advance(etd_tableau(plain.linear, 0.2), state, inputs)


def test_the_compiled_tanh_is_exact_to_rounding_and_keeps_a_nan():
    x = np.concatenate([np.linspace(-25, 25, 4001), [-np.inf, 1e300, np.nan]])
    rational = maths._compiled_tanh(x)
    np.testing.assert_allclose(list(map(rational, x)), np.tanh(x), rtol=0, atol=3e-15)
