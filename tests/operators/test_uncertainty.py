"""Intervals, estimates, the fitted noise model, and the linearisation at any point."""

import re
from pathlib import Path

import control
import numpy as np
import pandas as pd
import pytest
import scipy.signal
import scipy.stats
import torch
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import lfno
from lfno.data import DataSpec, Trajectories
from lfno.dynamics.delays import taps_for
from lfno.identify.method import Experiments
from lfno.identify.rigs.autoregression import Autoregression
from lfno.identify.rigs.method import RigMethod
from lfno.inference.blueprint import Blueprint
from lfno.inference.checkpoint import save
from lfno.inference.equation import learned_terms
from lfno.inference.linearisation import growth_rate
from lfno.inference.rigs.modes import frequency_response
from lfno.inference.uncertainty import Uncertainty

pytestmark = pytest.mark.filterwarnings("ignore::lfno.ExtrapolationWarning")
STEP, LENGTH, COLOUR, INNOVATION = 0.1, 3000, 0.8, 0.02
TRUTH = {"frequency 1": 2.0, "damping 1": 0.1, "delay from force to position": 0.7}


def resonance(forcing, frequency=2.0, damping=0.1, gain=1.0, delay=0.7):
    system = [gain * frequency**2], [1, 2 * damping * frequency, frequency**2]
    (numerator,), denominator, _ = scipy.signal.cont2discrete(system, STEP)
    times = np.arange(len(forcing))
    return scipy.signal.lfilter(
        numerator, denominator, np.interp(times - delay / STEP, times, forcing)
    )


def record(seed, length=LENGTH):
    forcing, news = np.random.default_rng(seed).normal(size=(2, length))
    forcing[0] = 0
    return forcing, resonance(forcing) + scipy.signal.lfilter([INNOVATION], [1, -COLOUR], news)


@pytest.fixture(scope="module")
def run(tmp_path_factory, lfno_cli):
    folder, (force, position) = tmp_path_factory.mktemp("rig"), record(0)
    table = {"time": STEP * np.arange(LENGTH), "force (N)": force, "position (m)": position}
    pd.DataFrame(table).to_csv(folder / "rig.csv", index=False)
    lfno_cli(
        "fit --task file --operator picard --data.inputs force --data.outputs position",
        "--operator.states 2 --operator.units [0,0,0] --operator.interpolation hold",
        *("--data.path", folder / "rig.csv", "--run_dir", folder / "run"),
    )
    return folder / "run"


@pytest.mark.parametrize("level", [0.5, 0.9, 0.99])
def test_an_interval_holds_its_share_of_fresh_outputs(run, level):
    forcing, measured = record(1, 20_000)
    low, high = lfno.load(run).interval(forcing[None, None], level=level)
    assert np.mean((low < measured) & (measured < high)) == pytest.approx(level, rel=0.06 / level)
    expected = 2 * scipy.stats.norm.ppf((1 + level) / 2) * INNOVATION / np.sqrt(1 - COLOUR**2)
    assert np.mean(high - low) == pytest.approx(expected, rel=0.1)


def test_the_deviations_are_near_cramer_and_raos_bound(run):
    forcing, values = record(0)[0][: round(0.8 * LENGTH)], np.array([2, 0.1, 1, 0.7])
    slopes = [
        resonance(forcing, *values - x) - resonance(forcing, *values) for x in np.eye(4) / 1e6
    ]
    slopes = scipy.signal.lfilter([1, -COLOUR], [INNOVATION], 1e6 * np.array(slopes))
    bounds = np.sqrt(np.diag(np.linalg.inv(slopes @ slopes.T)))[[0, 1]]
    estimates = lfno.load(run).estimates
    assert estimates.keys() == TRUTH.keys()
    assert all(abs(x.value - TRUTH[name]) < 3 * x.deviation < 0.02 for name, x in estimates.items())
    found = [estimates[name].deviation for name in ("frequency 1", "damping 1")]
    assert (bounds < 1.1 * np.array(found)).all() and (found < 1.6 * bounds).all()


def test_a_delays_deviation_does_not_hang_on_its_rounding(run):
    surrogate = lfno.load(run)
    operator, (forcing, measured) = surrogate.operator, record(0, 500)
    data = Trajectories(*(torch.tensor(x)[None, None] for x in (measured, forcing)))
    method = RigMethod(Experiments(surrogate.spec, (STEP,), data, data, [data]))
    deviations = []
    for rounding in -1e-12, 1e-12:
        operator.delays = np.array([[0.7 + rounding]])
        operator.taps = taps_for(operator.delays.tolist())
        found = method.uncertainty(surrogate, Blueprint(lfno.Picard), {"stride": 1})
        deviations.append(np.linalg.norm(found.directions["delays"]))
    assert deviations[0] == pytest.approx(deviations[1], rel=0.01)


def test_the_bode_band_holds_the_true_response(run):
    frequencies = np.array([0.3, 1.9, 2.0, 5.0])
    response, gain, phase = (x[:, 0, 0] for x in frequency_response(lfno.load(run), frequencies))
    ratio = response * (4 - frequencies**2 + 0.4j * frequencies) / 4 * np.exp(0.7j * frequencies)
    assert (np.abs(np.abs(ratio) - 1) < 3 * gain).all() and gain.max() < 0.02
    assert (np.abs(np.angle(ratio)) < 3 * phase).all() and phase.max() < 0.02


@pytest.mark.parametrize("horizon", [1, 10])
def test_a_forecast_is_as_good_as_kalmans(run, horizon):
    forcing, measured = record(2)
    noise = measured - resonance(forcing)
    best = noise - COLOUR**horizon * np.roll(noise, horizon)
    ahead = lfno.load(run).forecast(
        forcing[None, None], measured=measured[None, None], horizon=horizon
    )
    assert np.std((ahead[0, 0] - measured)[100:]) == pytest.approx(np.std(best[100:]), rel=0.03)


def test_the_commands_write_the_band_and_print_the_deviations(run, lfno_cli, refusal, capsys):
    predict = "predict", run, "--input", run.parent / "rig.csv", "--output"
    for name in "band.csv", "band.npz":
        lfno_cli(*predict, run.parent / name, "--interval 0.9")
    table, arrays = pd.read_csv(run.parent / "band.csv"), np.load(run.parent / "band.npz")
    forcing, measured = (x[None, None] for x in record(0))
    edges = lfno.load(run).interval(forcing, measured=measured[..., :50])
    for name, edge in zip(("low", "high"), edges, strict=True):
        assert_allclose(table[f"position_{name} [m]"], edge[0, 0], atol=1e-6)
        assert_allclose(arrays[f"response_{name}"], edge, atol=1e-6)
    assert "between 0 and 1" in refusal(*predict, run.parent / "no.csv", "--interval 90")
    lfno_cli("inspect", run)
    assert capsys.readouterr().out.count("±") == 3 and (run / "horizon.png").is_file()


class Doubling(torch.nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.tensor(2.0))

    def forward(self, signal, spacing):
        return self.gain * signal


@pytest.mark.parametrize("space", [(), (4,)])
def test_any_operators_band_follows_errors_that_grow_with_the_response_and_the_time(space):
    def samples(count):
        sizes = torch.rand(count, 1, 1, *[1] * len(space)) + 0.1
        forcing, times = sizes * torch.randn(count, 1, 64, *space).sign(), torch.linspace(0, 1, 64)
        spread = torch.hypot(sizes, times.view(-1, *[1] * len(space)))
        return forcing, 0.01 * spread * torch.randn_like(forcing), sizes.flatten()

    forcing, noise, _ = samples(200)
    spec = DataSpec.of(Trajectories(forcing, forcing), (1.0,) * (1 + len(space)))
    surrogate = lfno.Surrogate(Blueprint(Doubling), spec)
    with pytest.raises(lfno.InputError, match="no error bars"):
        surrogate.interval(forcing)
    surrogate.uncertainty = Uncertainty.of(surrogate, Trajectories(2 * forcing + noise, forcing))
    forcing, noise, sizes = samples(400)
    low, high = map(torch.tensor, surrogate.interval(forcing, level=0.8))
    held = ((low < 2 * forcing + noise) & (2 * forcing + noise < high)).float()
    for part in held[sizes < 0.4], held[sizes > 0.8], held[:, :, :16], held[:, :, -16:]:
        assert part.mean() == pytest.approx(0.8, abs=0.03)


def test_a_band_is_measured_without_dropout():
    class Dropping(Doubling):
        def forward(self, signal, spacing):
            return torch.nn.functional.dropout(self.gain * signal, 0.5, self.training)

    forcing = torch.randn(20, 1, 64).sign()
    surrogate = lfno.Surrogate(
        Blueprint(Dropping), DataSpec.of(Trajectories(forcing, forcing), (1.0,))
    )
    measured = 2 * forcing + 0.01 * torch.randn_like(forcing)
    surrogate.uncertainty = Uncertainty.of(surrogate, Trajectories(measured, forcing))
    assert surrogate.training
    low, high = surrogate.eval().interval(forcing, level=0.95)
    assert np.mean(high - low) == pytest.approx(0.04, rel=0.2)


def test_a_band_never_replaces_an_output(tmp_path, refusal):
    signals = torch.randn(4, 2, 16)
    data = Trajectories(signals, signals)
    spec = DataSpec.of(data, (1.0,))
    spec.names["response"] = ["p", "p_low"]
    surrogate = lfno.Surrogate(Blueprint(lfno.FNO), spec)
    surrogate.uncertainty = Uncertainty.of(surrogate, data)
    save(surrogate, path := tmp_path / "model.ckpt")
    np.savez(tmp_path / "in.npz", forcing=signals)
    files = "--input", tmp_path / "in.npz", "--output", tmp_path / "out.csv"
    assert "over `p_low`" in refusal("predict", path, *files, "--interval 0.9")


def test_an_autoregression_is_found_through_gaps():
    random, colour = np.random.default_rng(0), [1.5, -0.7]
    series = scipy.signal.lfilter([2], [1, -1.5, 0.7], random.normal(size=(8, 4000)))
    found = Autoregression.of(
        np.where(random.random(series.shape) < 0.2, np.nan, series)[..., None]
    )
    assert_allclose(found.colour, [colour], atol=0.02)
    assert_allclose(found.innovations, 4, rtol=0.05)
    assert_allclose(found.lingering, [series.var() * np.array([1, 1.5 / 1.7])], rtol=0.03)


def duffing(stiffness):
    """x'' + 0.2 x' + stiffness x + x³ = f, with no scaling."""
    signs = torch.tensor([[[-1.0, 1.0] * 100]], dtype=torch.float64)
    spec = DataSpec.of(Trajectories(signs, signs), (STEP,), warm_up=8)
    options = {"states": 2, "units": {"cube": 1}, "interpolation": "linear", "start": "rest"}
    surrogate = lfno.Surrogate(Blueprint(lfno.Picard, **options), spec)
    operator = surrogate.operator
    dynamics = torch.tensor([[0, 1, 0, 0, 0], [-stiffness, -0.2, 1, 0, -1]], dtype=torch.float64)
    operator.dynamics.data, operator.readout.data = (
        dynamics / operator.rate,
        torch.eye(1, 5).double(),
    )
    operator.hidden.data = torch.eye(1, 4).double()
    return surrogate


@pytest.mark.parametrize("wrong", [[-1.0, 0.0], [3.0, -4.0], [300.0, 0.0]])
def test_the_observer_recovers_from_the_wrong_well(wrong):
    times = STEP * np.arange(400)
    forcing = 0.1 * np.sin(1.1 * times)

    def rate(t, x):
        return x[1], 0.1 * np.sin(1.1 * t) - 0.2 * x[1] + x[0] - x[0] ** 3

    truth = solve_ivp(rate, times[[0, -1]], [1.2, 0], t_eval=times, rtol=1e-9).y
    random = np.random.default_rng(0)
    measured = np.where(random.random(400) < 0.3, np.nan, truth[0] + random.normal(0, 0.01, 400))
    stream = duffing(-1.0).stream()
    stream.state = [wrong]
    followed = stream.predict(forcing[None, None], measured=measured[None, None])[0, 0]
    assert np.std((followed - truth[0])[100:]) < 0.01
    assert_allclose(stream.state.values[0], truth[:, -1], atol=0.02)


def test_the_linearisation_follows_the_operating_point():
    surrogate = duffing(1.0)
    for point, position in ({}, 0), ({"forcing": [2.0]}, 1), ({"state": [[0.5, 3.0]]}, 0.5):
        system = lfno.linearise(surrogate, **point)
        plant = control.ss(system.A, system.B, system.C, system.D)
        assert plant(1.5j) == pytest.approx(1 / (1 + 3 * position**2 - 1.5**2 + 0.3j))
    with pytest.raises(lfno.InputError, match="must be 1 number"):
        lfno.linearise(surrogate, forcing=[1.0, 2.0])
    with pytest.warns(lfno.ExtrapolationWarning, match="`forcing` lies outside"):
        lfno.linearise(surrogate, forcing=10)


def drifting():
    """x'' + 0.2 x' + x'³ = f, whose position never comes to rest."""
    surrogate = duffing(0.0)
    surrogate.operator.integrators = 1
    surrogate.operator.hidden.data = torch.eye(4).double()[1:2]
    return surrogate


def test_a_drive_is_linearised_at_its_steady_speed():
    system = lfno.linearise(drifting(), forcing=[0.225])
    assert_allclose(system.A, [[0, 1], [0, -0.2 - 3 * 0.5**2]], atol=1e-6)


def test_a_model_that_is_not_finite_has_no_modes():
    surrogate = drifting()
    surrogate.operator.start.data.fill_(torch.nan)
    assert growth_rate(surrogate) is None and not surrogate.estimates
    with pytest.raises(lfno.InputError, match="not finite"):
        lfno.linearise(surrogate)


def test_a_fields_terms_are_among_the_estimates():
    surrogate = lfno.load(Path(__file__).parents[1] / "format_1" / "field_picard")
    (terms,) = learned_terms(surrogate).values()
    assert terms and {name: x.value for name, x in surrogate.estimates.items()} == terms


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "uncertainty.md").read_text("utf-8")
    code, names = "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {}
    monkeypatch.chdir(tmp_path)
    exec(code.replace("run_dir=", "options={'model.search_budget': 1}, run_dir="), names)
    held = (names["low"] < names["y"]) & (names["y"] < names["high"])
    assert held.mean() == pytest.approx(0.85, abs=0.02)
    assert names["frequency"].value == pytest.approx(2, rel=0.01)
