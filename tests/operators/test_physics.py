"""Reading a user's function as expressions, and running those as a model."""

import copy
import json
import math
from math import exp

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp

import lfno
from lfno.data import DataSpec, Trajectories
from lfno.dynamics import expressions
from lfno.dynamics.expressions import FUNCTIONS, argument
from lfno.dynamics.physics import Physics
from lfno.inference import checkpoint
from lfno.inference.blueprint import Blueprint

pytestmark = pytest.mark.filterwarnings("ignore::lfno.ExtrapolationWarning")
UFUNCS = sorted(name for name in FUNCTIONS if isinstance(getattr(np, name, None), np.ufunc))


@given(st.floats(0.1, 0.4), st.floats(0.55, 0.9), st.booleans())
def test_every_function_has_numpys_value_and_its_own_slope(a, b, swapped):
    a, b = (b * 1.0137, a) if swapped else (a, b)
    for name in set(UFUNCS) - {"invert", "bitwise_and", "bitwise_or"}:
        ufunc = getattr(np, name)
        result = ufunc(*map(argument, range(ufunc.nin)))
        point = list(torch.tensor([a, b], dtype=torch.float64))
        value, slope = expressions.evaluate([result, expressions.derivative(result, 0)], point)
        below, here, above = (float(ufunc(*(x, b)[: ufunc.nin])) for x in (a - 1e-9, a, a + 1e-9))
        assert value.item() == pytest.approx(here, abs=1e-14), name
        assert slope.item() == pytest.approx((above - below) / 2e-9, abs=1e-5), name


def stop(x, gap):
    return max(abs(x) - gap, 0) * math.copysign(1, x)


def awkward(t, y, f, gap=0.2, drag=0.5, note="kept", flag=True):
    rates = np.zeros(3)
    rates[:2] = np.array([[0, 1], [-4, 0]]) @ y[:2]
    rates[1] += f(t) - 9 * stop(y[0], gap) + math.sin(3 * t)
    if y[1] > 0 and flag:
        rates[1] -= drag * y[1] ** 2
    rates[2] = np.where(y[0] < 0, exp(y[0]), 1) - np.sqrt(np.maximum(y, 0))[2]
    return rates


def sensor(t, y, f, gain=2.0):
    return gain * y[0] + f, y[2]


def grey_box(function=awkward, measured=sensor, **options):
    data = Trajectories(7 + torch.randn(2, 2, 50).double(), 3 + torch.randn(2, 1, 50).double() / 4)
    equations = json.loads(json.dumps(Physics.of(function, 1, measured, None).as_plain()))
    blueprint = Blueprint(lfno.GreyBox, physics="a.b", equations=equations, **options)
    return lfno.Surrogate(blueprint, DataSpec.of(data, (0.01,)))


def test_branches_arrays_and_math_give_the_functions_own_solution(tmp_path):
    surrogate, times = grey_box(guesses={"drag": 0.8}, max_step=0.001), 0.01 * np.arange(300)
    values = {name: x.value for name, x in surrogate.operator.constants().items()}
    assert values == {"gain": 2.0, "gap": 0.2, "drag": 0.8}

    def force(t):
        return 3 * np.sin(2 * t)

    states = solve_ivp(
        lambda t, y: awkward(t, y, force, drag=0.8),
        (0, 3),
        [0, 0, 0],
        t_eval=times,
        rtol=1e-9,
        atol=1e-10,
    ).y
    forcing = force(times)[None, None]
    predicted = surrogate.predict(forcing)[0]
    assert np.abs(predicted - sensor(0, states, force(times))).max() < 1e-4 < states[0].max() - 0.2
    with lfno.plain_definitions():
        plain = copy.deepcopy(surrogate).predict(forcing[..., :20])[0]
    assert np.abs(plain - predicted[:, :20]).max() < 1e-12
    assert lfno.export(surrogate, tmp_path / "plant").difference < 1e-11


def tank(t, y, f, outflow=0.7):
    return f - outflow * (y[0] ** 0.5 if y[0] > 0 else 0), -y[1]


def test_gradients_are_finite_beside_a_branch_that_is_not():
    forcing = torch.linspace(-1, 3, 12, dtype=torch.float64)[None, None].requires_grad_()
    assert torch.autograd.gradcheck(grey_box(tank, [0, 1]), forcing, fast_mode=True)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda t, y, f: np.interp(y[0], [0, 1], [0, 2]), "elementary functions"),
        (lambda t, y, f: [y[1], undefined], "NameError"),  # noqa: F821
        (lambda t, y, f: f(t - 1) - y[0], "operator.delay"),
        (lambda t, y, f: [next(k for k in range(10**9) if y[0] < k)], "ways through"),
        (lambda t, y, f=0.0, mass=1.0: [y[1], f / mass], "uses none"),
        (lambda t, y, f: [f], "the states 0 to 0"),
    ],
)
def test_a_function_that_cannot_be_read_is_refused(function, reason):
    with pytest.raises(lfno.InputError, match=reason):
        Physics.of(function, 1, [0, 1], None)


@pytest.mark.parametrize(
    "damage",
    [
        lambda x: x["equations"]["rows"].append(["system", 0]),
        lambda x: x["equations"]["rows"].insert(0, ["number", "__import__('os')"]),
        lambda x: x["equations"]["rows"].__setitem__(0, ["argument", 99]),
        lambda x: x.update(equations=None, physics="this.s"),
    ],
)
def test_a_checkpoint_holds_only_arithmetic(damage, capsys):
    stored = checkpoint.snapshot(grey_box(tank, [0, 1]))
    damage(options := json.loads(stored["lfno"]["options"]))
    stored["lfno"]["options"] = json.dumps(options)
    with pytest.raises(lfno.InputError, match=r"damaged|has to read"):
        checkpoint.restore(stored)
    assert not capsys.readouterr().out  # Importing `this` would print.
