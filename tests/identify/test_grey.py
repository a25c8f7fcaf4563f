"""Grey boxes, from a file and a function to constants and a verdict."""

import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import lfno

pytestmark = pytest.mark.filterwarnings("ignore::lfno.ExtrapolationWarning")
TRUTH = {"mass": 2.0, "damping": 1.2, "stiffness": 80.0, "cubic": 3e7}
RIG = """
import numpy as np

def motion(t, y, f, mass=6.0, damping=0.4, stiffness=26.7, cubic=9e7):
    x, v = y
    return v, (f - damping * v - stiffness * x - cubic * x**3) / mass

def linear(t, y, f, mass=6.0, damping=0.4, stiffness=26.7):
    return y[1], (f - damping * y[1] - stiffness * y[0]) / mass

def redundant(t, y, f, mass=6.0, damping=0.4, stiffness=26.7, cubic=0.0, gain=1.0, idle=1.0):
    return motion(t, y, gain * f, mass, damping, stiffness, cubic)

def known(t, y, f):
    return linear(t, y, f, 2.0, 1.2, 80.0)

def not_finite(t, y, f, rate=1.0):
    return y[1], f + rate * np.log(y[1] - 1)

def drive(t, y, f, mass=30.0, viscous=100.0, dry=10.0, offset=0.0):
    return y[1], (35.15 * f - viscous * y[1] - dry * np.sign(y[1]) - offset) / mass

def pendulum(t, y, f, gravity=4.0, damping=0.3):
    return y[1], f - gravity * np.sin(y[0]) - damping * y[1]
"""
FIT = "fit --operator picard --run_dir run --trainer.logger false"
FILE = f"{FIT} --task file --data.inputs force --data.outputs position --data.path"


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    """A Duffing oscillator that moves by tenths of a millimetre, with 3% of noise."""
    random, times, names = np.random.default_rng(0), 0.02 * np.arange(2500), {}
    rates, phases = np.linspace(0.5, 14, 40), random.uniform(0, 7, 40)
    exec(RIG, names)

    def force(t):
        return 0.004 * np.sin(np.multiply.outer(t, rates) + phases).sum(-1)

    def rate(t, y):
        return names["motion"](t, y, force(t), **TRUTH)

    position = solve_ivp(rate, (0, 50), [0, 0], "DOP853", times, rtol=1e-7, atol=1e-11).y[0]
    position += 0.03 * position.std() * random.normal(size=len(times))
    path = tmp_path_factory.mktemp("grey") / "rig.csv"
    columns = np.column_stack([times, force(times), position])
    np.savetxt(path, columns, delimiter=",", header="time,force,position", comments="")
    return path


@pytest.fixture(autouse=True)
def in_the_users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("grey_rig.py").write_text(RIG)
    yield
    sys.modules.pop("grey_rig", None)


def findings():
    return " ".join(lfno.load("run").metrics["findings"])


def test_constants_come_back_from_guesses_that_are_off_by_three(record, lfno_cli, capsys):
    lfno_cli(FILE, record, "--operator.physics grey_rig.motion")
    assert "stiffness" in capsys.readouterr().out
    Path("grey_rig.py").write_text("raise SystemExit('A checkpoint must not import this.')")
    del sys.modules["grey_rig"]
    surrogate = lfno.load("run")
    for name, truth in TRUTH.items():
        value, deviation = surrogate.estimates[name]
        assert abs(value - truth) < 3 * deviation < 0.03 * truth
    assert surrogate.metrics["verdict"] == "good" and "alone suffices" in findings()

    _, force, position = np.loadtxt(record, delimiter=",", skiprows=1).T[:, None, None]
    whole, stream = surrogate.predict(force), surrogate.stream()
    pieces = [stream.predict(piece) for piece in np.split(force, [7, 900], axis=2)]
    assert np.abs(np.concatenate(pieces, 2) - whole).max() < 1e-9 * whole.std()
    x, v = np.ravel(stream.state)[:2] * surrogate.operator.scales.numpy()
    assert x == pytest.approx(whole[0, 0, -1])
    assert v == pytest.approx(whole[0, 0, -3:] @ [25, -100, 75], rel=0.05)
    low, high = surrogate.interval(forcing=force, measured=position[..., :200], level=0.9)
    assert 0.85 < ((low < position) & (position < high)).mean() < 0.95
    poles = np.abs(np.linalg.eigvals(lfno.linearise(surrogate).A))
    assert poles == pytest.approx(np.sqrt(80 / 2), rel=0.01)
    assert lfno.export(surrogate, "plant").difference < 1e-11

    lfno_cli("fit --ckpt_path run/best.ckpt --run_dir again --data.test_share 0.4")
    again = lfno.load("again").estimates["mass"]
    assert again.value != surrogate.estimates["mass"].value
    assert abs(again.value - 2) < 3 * again.deviation


def test_a_missing_term_is_noticed(record, lfno_cli):
    lfno_cli(FILE, record, "--operator.physics grey_rig.linear --model.search_budget 1")
    assert lfno.load("run").metrics["verdict"] == "rough" and "does not suffice" in findings()
    assert lfno.load("run").metrics["test/nrmse"] > 0.1


def test_a_correction_supplies_it(record, lfno_cli):
    lfno_cli(FILE, record, "--operator.physics grey_rig.linear --operator.correction true")
    surrogate = lfno.load("run")
    assert surrogate.metrics["test/nrmse"] < 0.04 and "which this model has" in findings()
    value, deviation = surrogate.estimates["stiffness"]
    assert abs(value - TRUTH["stiffness"]) < 3 * deviation < 1


def test_physics_with_no_constants_is_not_judged_without_the_budget(record, lfno_cli):
    lfno_cli(FILE, record, "--operator.physics grey_rig.known --model.search_budget 0.01")
    assert "spent its budget" in findings() and "physics alone" not in findings()


def test_constants_that_the_data_cannot_fix_are_named(record, lfno_cli):
    lfno_cli(FILE, record, "--operator.physics grey_rig.redundant")
    surrogate = lfno.load("run")
    assert "does not determine `mass`" in findings() and "does not use `idle`" in findings()
    ratio = surrogate.estimates["cubic"].value / surrogate.estimates["gain"].value
    assert ratio == pytest.approx(TRUTH["cubic"], rel=0.02)


def test_samples_with_their_own_starts_and_a_hidden_state():
    sys.path.append(str(Path.cwd()))
    import grey_rig

    random, times = np.random.default_rng(0), 0.05 * np.arange(100)
    sizes, angles = random.normal(size=(2, 12))
    velocities = [
        solve_ivp(
            lambda t, y, size=size: grey_rig.pendulum(t, y, size * np.cos(t), 9.0, 0.2),
            (0, 5),
            [angle, 0],
            t_eval=times,
            rtol=1e-8,
            atol=1e-9,
        ).y[1:]
        for size, angle in zip(sizes, angles, strict=True)
    ]
    bounds = {"damping": [0.21, 1]}
    options = {"physics": grey_rig.pendulum, "measured": [1], "bounds": bounds}
    surrogate = lfno.fit(
        sizes[:, None, None] * np.cos(times),
        np.array(velocities),
        initial=angles[:, None],
        spacing=0.05,
        operator="picard",
        run_dir="run",
        options={f"operator.{name}": value for name, value in options.items()},
    )
    assert surrogate.estimates["gravity"].value == pytest.approx(9, rel=2e-3)
    assert surrogate.estimates["damping"].value == 0.21 and "one of its bounds" in findings()
    assert surrogate.metrics["test/nrmse"] < 0.02


def test_wrong_options_are_refused_with_their_cause(record, refusal):
    for options, cause in {
        "grey_rig.absent": "There is no function",
        "grey_rig.motion --operator.measured [0,1]": "the data has 1",
        "grey_rig.motion --operator.guesses.weight 2": "no constant `weight`",
        "grey_rig.motion --operator.bounds.mass [2,1]": "bounds that rise",
        "grey_rig.not_finite": "not finite",
    }.items():
        assert not Path("run").exists()
        assert cause in refusal(FILE, record, f"--operator.physics {options}")


def test_emps_gives_its_published_mass_and_friction(public_data, lfno_cli):
    options = "--task emps --operator.physics grey_rig.drive --model.search_budget 2 --data.path"
    lfno_cli(FIT, options, public_data / "emps")
    estimates = lfno.load("run").estimates
    for name, published in {"mass": 95.1, "viscous": 203.5, "dry": 20.4, "offset": -3.16}.items():
        assert estimates[name].value == pytest.approx(published, rel=0.1)
