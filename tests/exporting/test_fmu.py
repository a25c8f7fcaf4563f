"""The FMU, validated and simulated by FMPy."""

import re
import subprocess
import zipfile
from pathlib import Path

import fmpy
import numpy as np
import pytest
from fmpy.validation import validate_fmu

import lfno

pytestmark = pytest.mark.filterwarnings("ignore::lfno.ExtrapolationWarning")
HOSTILE = '"/><x a="&amp; ]]> <!-- µ'


def simulated(path, forcing, interval=0.01, **options):
    """Return (output, time), for inputs that are held between samples."""
    names = [x.name for x in fmpy.read_model_description(path).modelVariables]
    times = 0.01 * np.arange(forcing.shape[1])
    edges = np.repeat(times, 2)[1:] - 1e-9 * np.resize([1, 2], 2 * len(times) - 1)
    signals = np.rec.fromarrays([edges, *forcing.repeat(2, 1)[:, :-1]])
    signals.dtype.names = "time", *names[:2]
    result = fmpy.simulate_fmu(
        path, input=signals, stop_time=times[-1], output_interval=interval, **options
    )
    return np.stack([result[name] for name in names[-2:]])


@pytest.fixture
def forcing():
    return 9.3 + 0.5 * np.random.default_rng(1).normal(size=(2, 100))


def test_a_unit_validates_and_matches_with_its_names_as_text(surrogate_of, forcing, tmp_path):
    names = {"forcing": [HOSTILE, "same"], "response": ["same", "a\x00\nb"]}
    units = {"forcing": ["N<m>", None], "response": ["m", "m"]}
    surrogate = surrogate_of(
        lfno.Picard, names=names, labels=units, constants=True, delay=[[0, 0.033]] * 2, start="rest"
    )
    result = lfno.export(surrogate, tmp_path / "plant", "fmu")
    (path,) = result.files
    assert path.name == "plant.fmu" and result.difference < 1e-11 and result.lag == 1
    assert validate_fmu(path) == []
    variables = fmpy.read_model_description(path).modelVariables
    assert [x.dependencies for x in fmpy.read_model_description(path).outputs] == [[], []]
    listed = [(x.name, x.unit) for x in variables if x.causality != "parameter"]
    assert listed == [(HOSTILE, "N<m>"), ("same_input", None), ("same", "m"), ("a  b", "m")]

    constants = {"parameters": 5.1, "initial[0]": 38.0, "initial[1]": 43.0}
    outputs = simulated(path, forcing, start_values=constants)
    expected = surrogate.predict(forcing[None], parameters=[[5.1]], initial=[[38.0, 43.0]])[0]
    assert np.abs(outputs[:, 1:] - expected[:, :-1]).max() < 1e-9
    assert np.abs(outputs[:, 0] - expected[:, 0]).max() < 1e-9


def test_a_held_input_gives_no_lag_at_any_step_of_the_importer(surrogate_of, forcing, tmp_path):
    surrogate = surrogate_of(lfno.Picard, units=(1, 0, 0), interpolation="hold", general=False)
    path = tmp_path / "plant.fmu"
    assert lfno.export(surrogate, path, "fmu").lag == 0
    expected = surrogate.predict(forcing[None])[0]
    assert np.abs(simulated(path, forcing) - expected).max() < 1e-9
    assert np.abs(simulated(path, forcing, 0.0025) - expected.repeat(4, 1)[:, :-3]).max() < 1e-9
    slow = forcing[:, ::3].repeat(3, 1)[:, :100]
    expected = surrogate.predict(slow[None])[0, :, ::3]
    assert np.abs(simulated(path, slow, 0.03) - expected).max() < 1e-9

    unit = fmpy.instantiate_fmu(
        fmpy.extract(path, tmp_path / "x"), fmpy.read_model_description(path)
    )
    unit.setupExperiment(startTime=0.0)
    unit.enterInitializationMode()
    unit.exitInitializationMode()
    saved, outputs = unit.getFMUstate(), [unit.getReal([2])]
    for _ in range(2):
        unit.setFMUstate(saved)
        unit.doStep(0.0, 0.1)
        outputs.append(unit.getReal([2]))
    assert outputs[0] != outputs[1] == outputs[2]


def test_with_no_compiler_a_unit_holds_sources_that_build(surrogate_of, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    result = lfno.export(surrogate_of(lfno.Picard), tmp_path / "plant", "fmu")
    assert result.difference is None and validate_fmu(result.files[0]) == []
    with zipfile.ZipFile(result.files[0]) as archive:
        assert {name.partition("/")[0] for name in archive.namelist() if "/" in name} == {"sources"}
        archive.extractall(tmp_path)
    # FMPy ships the standard's header, which lists the functions.
    headers = Path(fmpy.__file__).parent
    (header,) = {file.parent for file in headers.rglob("fmi2Functions.h")}
    names = re.findall(r"#define (fmi2\w+) +fmi2FullName", (header / "fmi2Functions.h").read_text())
    strict = "cc", "-std=c99", "-Wall", "-Wextra", "-Werror", "-DFMI2_FUNCTION_PREFIX=plant_", "-c"
    subprocess.run([*strict, "sources/unit.c"], cwd=tmp_path, check=True)
    defined = subprocess.check_output(["nm", "unit.o"], cwd=tmp_path, text=True).split()
    only_for_model_exchange = names[names.index("fmi2EnterEventMode") :][:10]
    assert [name for name in names if f"plant_{name}" not in defined] == only_for_model_exchange
