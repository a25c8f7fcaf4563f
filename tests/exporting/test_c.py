"""The C export, compiled and called as a user would."""

import ctypes
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import lfno
from lfno.dynamics.element import Element, _defined, elements
from lfno.dynamics.maths import clip, tanh
from lfno.dynamics.physics import Physics
from lfno.exporting import c, c_text

pytestmark = pytest.mark.filterwarnings("ignore::lfno.ExtrapolationWarning")
STRICT = "cc", "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-shared", "-fPIC"
HOSTILE = '*/ "); int main(){} /* \\ ??/ %s <a&b> µ\n#error\\'
POINTER = ctypes.POINTER(ctypes.c_double)


class Channel(ctypes.Structure):
    _fields_ = [(x, ctypes.c_char_p) for x in ("name", "unit")]
    _fields_ += [(x, ctypes.c_double) for x in ("low", "high")]


def library(folder, *flags):
    source, built = folder / f"{folder.name}.c", folder / "built.so"
    subprocess.run([*STRICT, *flags, source, "-o", built, "-lm"], check=True)
    return ctypes.CDLL(built)


def stepped(plant, forcing, constants=()):
    """Return (output, time). The constants are the state's first member."""
    state, outputs = np.zeros(2**14), np.zeros((forcing.shape[1], 2))
    plant.plant_init(state.ctypes.data_as(POINTER))
    state[: len(constants)] = constants
    for u, y in zip(np.ascontiguousarray(forcing.T), outputs, strict=True):
        plant.plant_step(*(x.ctypes.data_as(POINTER) for x in (state, u, y)))
    return outputs.T


@pytest.fixture
def forcing():
    return 9.3 + 0.5 * np.random.default_rng(1).normal(size=(2, 200))


@pytest.fixture
def unchecked(monkeypatch):
    """Spare the export's own compilation, where the test makes the comparison."""
    monkeypatch.setenv("CC", "no-such-compiler")


@pytest.fixture
def own_elements():
    before = elements()
    yield
    for name in _defined.keys() - before.keys():
        del _defined[name]


FORMS = {
    "sinc, at rest": {"interpolation": "sinc", "start": "rest", "delay": 0.034},
    "cubic, a matrix of delays": {"delay": [[0.0, 0.004], [0.07, 0.125]], "max_step": 0.004},
    "linear, four members": {"interpolation": "linear", "members": 4, "start": "rest"},
    "hold, the lower median": {"interpolation": "hold", "members": 2, "median": "lower"},
    "no units": {"units": {}, "general": False, "start": "rest"},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_compiles_cleanly_and_matches(surrogate_of, forcing, unchecked, tmp_path, form):
    surrogate = surrogate_of(lfno.Picard, **{"states": 3, "units": (2, 1, 1)} | FORMS[form])
    result = lfno.export(surrogate, tmp_path / "plant")
    assert result.difference is None and result.lag == 9 * ("sinc" in form)
    outputs = stepped(library(tmp_path / "plant"), forcing)[:, result.lag :]
    expected = surrogate.predict(forcing[None])[0, :, : outputs.shape[1]]
    assert np.abs(outputs - expected).max() < 1e-9 < 1e-3 < expected.std(1).min()


def test_every_element_matches_and_a_users_own_too(surrogate_of, forcing, own_elements, tmp_path):
    class Gate(Element):
        name, arguments = "gate */ of my own", 2

        @staticmethod
        def evaluate(a, b, reach):
            t, near = tanh(b), clip(a, reach)
            return near * t, (abs(a) < reach) * t, near * (1 - t**2)

    units = dict.fromkeys(elements(), 1)
    surrogate = surrogate_of(lfno.Picard, states=4, units=units, start="rest")
    surrogate.operator.reach[:] = 0.6  # So that both sides of it are met.
    assert lfno.export(surrogate, tmp_path / "plant").difference < 1e-11
    outputs = stepped(library(tmp_path / "plant", "-O2"), forcing)
    assert np.abs(outputs - surrogate.predict(forcing[None])[0]).max() < 1e-9


def test_an_integrator_keeps_its_learned_start(surrogate_of, forcing, unchecked, tmp_path):
    surrogate = surrogate_of(lfno.Picard, states=3, units=(1, 0, 0), start="rest", integrators=1)
    with torch.no_grad():
        surrogate.operator.dynamics[:, 2] = surrogate.operator.hidden[:, 2] = 0
    lfno.export(surrogate, tmp_path / "plant")
    outputs = stepped(library(tmp_path / "plant"), forcing)
    assert np.abs(outputs - surrogate.predict(forcing[None])[0]).max() < 1e-9


@pytest.mark.parametrize("inputs", [0, 2])
def test_constants_and_another_time_step(surrogate_of, forcing, unchecked, tmp_path, inputs):
    surrogate = surrogate_of(lfno.Picard, inputs=inputs, constants=True, states=2, max_step=0.01)
    lfno.export(surrogate, tmp_path / "plant", spacing=0.025)
    outputs = stepped(library(tmp_path / "plant"), forcing, [5.1, 38.0, 43.0])
    given = {"parameters": [[5.1]], "initial": [[38.0, 43.0]], "steps": 200, "spacing": (0.025,)}
    expected = surrogate.predict(forcing[None] if inputs else None, **given)[0]
    assert np.abs(outputs - expected).max() < 1e-9


def test_names_stay_text_and_nothing_is_allocated(surrogate_of, unchecked, tmp_path):
    names = {"forcing": [HOSTILE, "b"], "response": ["c", "d"]}
    units = {"forcing": [HOSTILE[::-1], None], "axes": [HOSTILE]}
    surrogate = surrogate_of(lfno.Picard, names=names, labels=units, start="rest")
    lfno.export(surrogate, tmp_path / "plant")
    first = Channel.in_dll(library(tmp_path / "plant"), "plant_inputs")
    assert (first.name.decode(), first.unit.decode()) == (HOSTILE, HOSTILE[::-1])
    assert first.low == surrogate.spec.statistics["forcing"].low[0]
    listed = subprocess.check_output(["nm", "-u", tmp_path / "plant/built.so"], text=True)
    assert "tanh" in listed and "alloc" not in listed


@given(st.text(max_size=30), st.floats(allow_nan=False, allow_infinity=False))
def test_literals_give_back_their_values(text, number):
    literal = c_text.text(text)
    assert not set(literal[1:-1]) & set('"?*\n')
    assert literal[1:-1].encode().decode("unicode_escape").encode("latin-1").decode() == text
    assert float(c_text.number(number)) == number


def test_an_export_that_differs_is_not_written(surrogate_of, monkeypatch, tmp_path):
    tables = c._tables
    name = "double readout[MEMBERS][OUTPUTS][FEATURES]"
    monkeypatch.setattr(c, "_tables", lambda x: tables(x) | {name: tables(x)[name] * (1 + 1e-6)})
    with pytest.raises(lfno.LfnoError, match="differs from `predict`"):
        lfno.export(surrogate_of(lfno.Picard, states=1, units={}), tmp_path / "plant")
    assert not list(tmp_path.iterdir())


def test_a_chaotic_model_is_compared_for_as_long_as_it_can_be(surrogate_of, tmp_path):
    def forced(t, y, f):
        return 10 * (y[1] - y[0]), y[0] * (28 - y[2]) - y[1] + f[0], y[0] * y[1] - 8 / 3 * y[2]

    equations = Physics.of(forced, 2, [0, 1], None).as_plain()
    surrogate = surrogate_of(lfno.GreyBox, physics="forced", equations=equations, max_step=0.01)
    surrogate = lfno.Surrogate(surrogate.blueprint, surrogate.spec)  # With its weights unstirred.
    assert lfno.export(surrogate, tmp_path / "plant", spacing=0.2).difference < 1e-9
    forcing = np.full((1, 2, 500), 9.0)
    outputs = stepped(library(tmp_path / "plant"), forcing[0])
    assert np.abs(outputs - surrogate.predict(forcing, spacing=(0.2,))[0]).max() > 1


def test_the_command_writes_once_and_refuses_with_reasons(
    surrogate_of, lfno_cli, refusal, capsys, unchecked, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    lfno.save(surrogate_of(lfno.Picard), "auto/picard/best.ckpt")
    lfno.save(surrogate_of(lfno.LNO), "auto/best.ckpt")
    lfno.save(surrogate_of(lfno.FieldPicard, grid=(8, 8)), "field.ckpt")
    lfno_cli("export auto --format c --output my-plant")
    printed = capsys.readouterr()
    assert "not checked" in printed.out and "auto/picard" in printed.err
    assert "my_plant_step" in Path("my-plant/my_plant.h").read_text()
    assert "exists already" in refusal("export auto --format c --output my-plant")
    assert "start with a letter" in refusal("export auto --format c --output 2nd")
    assert "--format onnx" in refusal("export auto/best.ckpt --format fmu --output x")
    assert "no space axis" in refusal("export field.ckpt --format c --output x")
    assert "runs a solver" in refusal("export field.ckpt --format onnx --output x")
    assert "--format c" in refusal("export auto/picard --format onnx --output x")
    assert "for ONNX" in refusal("export auto --format c --output x --steps 5")
    assert "positive step" in refusal("export auto --format c --output x --spacing 0")
    assert not list(Path().glob("x*"))
