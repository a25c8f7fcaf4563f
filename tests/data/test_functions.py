import importlib
import math
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import datamodules as dm
import lfno


def response(equation, forcing=None, **options):
    options = {"samples": 4, "steps": 40, "step": 0.05, "outputs": "all"} | options
    return dm.SimulatedData(equation, forcing, **options).simulate()["response"]


def batched(t, y, f):
    x, v = y
    return v, f - 0.5 * v - x - x**3


def per_sample(t, y, f):
    return [y[1], f[0] - 0.5 * y[1] - y[0] - math.pow(y[0], 3)]


def forcing_in_time(t, y, f):
    return np.array([y[1], f(t) - 0.5 * y[1] - y[0] - y[0] ** 3])


def mixes_samples(t, y, f):
    return [y[1], f - 0.5 * y[1] - y[0] - y[0] * np.linalg.norm(y[0]) ** 2]


@pytest.mark.parametrize("function", [batched, per_sample, forcing_in_time, mixes_samples])
def test_any_style_of_right_hand_side_gives_the_same_solution(function):
    assert_allclose(
        response(dm.ODEFunction(function)), response(dm.Duffing(), dm.Multisine()), atol=1e-9
    )


def test_an_unforced_function_starts_from_random_states():
    states = response(dm.ODEFunction(lambda t, y: -2 * y))
    assert_allclose(states, states[:, :, :1] * np.exp(-0.1 * np.arange(40)), atol=1e-9)
    assert states[:, 0, 0].std() > 0.1


def test_a_pde_function_matches_the_same_equation_as_a_class():
    def brusselator(u, laplacian, f):
        converted = (3 - u[1] * u[0]) * u[0]
        return laplacian[0] + 1 + f - u[0] - converted, 0.5 * laplacian[1] + converted

    grid = {"dimensions": 2, "points": 6, "nodes": 8, "length": 1.47}
    ours = dm.PDEFunction(brusselator, initial=[0.5, 1.0], boundary="neumann", **grid)
    assert_allclose(response(ours), response(dm.Brusselator(**grid), dm.Multisine()), atol=1e-4)


def test_a_slope_carries_a_periodic_field_along():
    equation = dm.PDEFunction(lambda u_x: -u_x, boundary="periodic", points=20, stiff=False)
    fields = response(equation)[:, 0]
    assert_allclose(fields[:, 3], np.roll(fields[:, 0], 3, axis=-1), atol=1e-5)


def test_editing_the_function_or_what_it_calls_invalidates_the_cache(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    source = "GAIN = 1\ndef lag(t, y, f):\n    return GAIN * f - {} * y\n"
    (tmp_path / "mine.py").write_text(source.format(1))
    mine = importlib.import_module("mine")
    first = response(dm.ODEFunction(mine.lag))
    with monkeypatch.context() as patch:
        patch.setattr(dm.ODEFunction, "simulate", None)
        assert_allclose(response(dm.ODEFunction(mine.lag)), first)
    mine.GAIN = 2
    assert_allclose(response(dm.ODEFunction(mine.lag)), 2 * first, atol=1e-8)
    (tmp_path / "mine.py").write_text(source.format(10))
    assert np.abs(response(dm.ODEFunction(importlib.reload(mine).lag)) - first).max() > 0.05


SYSTEMS = """
import dataclasses, os, numpy as np, datamodules, knobs
from knobs import Gains

@dataclasses.dataclass(frozen=True)
class Spring(datamodules.ODE):
    variables = ("x",)
    def rate(self, t, state, forcing):
        return [forcing[0] - knobs.DAMPING * state[0]]

def latch(t, y, f):
    return f - (1 if t < knobs.DAMPING / 4 else 9) * y

def tabled(t, y, f):
    return f - Gains.table[0] * y

def from_file(t, y, f):
    return f - np.loadtxt(knobs.__file__, usecols=2, max_rows=1) * y

def imports_late(t, y, f):
    from knobs import DAMPING
    return f - DAMPING * y
"""
KNOBS = "DAMPING = {}\nclass Gains: table = [DAMPING]\n"


@pytest.mark.parametrize("name", ["Spring", "latch", "tabled", "from_file", "imports_late"])
def test_a_constant_in_another_module_is_never_stale(tmp_path, monkeypatch, name):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("LFNO_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "plants.py").write_text(SYSTEMS)

    def simulate(damping):
        (tmp_path / "knobs.py").write_text(KNOBS.format(damping))
        found = getattr(importlib.import_module("plants"), name)
        system = found() if name == "Spring" else dm.ODEFunction(found)
        result = dm.SimulatedData(system, samples=2, steps=10, step=0.1).simulate()["response"]
        del sys.modules["plants"], sys.modules["knobs"]
        return result

    first, other, again = map(simulate, (1, 2, 1))
    assert np.abs(other - first).max() > 0.01 * np.abs(first).max() and (again == first).all()
    kept = 0 if name in ("from_file", "imports_late") else 2
    assert len(list(tmp_path.glob("cache/*.npz"))) == kept


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: dm.ODEFunction(lambda t, y, f: [y[0], undefined]), "NameError"),  # noqa: F821
        (lambda: dm.ODEFunction(lambda t, y, f: f(t - 1) - y), "cannot be delayed"),
        (lambda: dm.ODEFunction(batched, names="x,v,w"), "cannot serve"),
        (lambda: dm.PDEFunction(lambda u, uxx: uxx), "It takes 'uxx'; choose from"),
    ],
)
def test_a_broken_function_names_its_cause(build, cause):
    with pytest.raises(lfno.InputError, match=cause):
        build()
