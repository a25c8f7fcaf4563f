"""Scores and verdicts, as the commands and `lfno.fit` give them."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.signal
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from lightning.pytorch import Trainer

import lfno
from datamodules import Splits, TrajectoryData
from lfno.data import Trajectories
from lfno.errors import FailedModelWarning
from lfno.identify.effort import Effort
from lfno.identify.method import Experiments
from lfno.identify.rigs.method import RigMethod
from lfno.inference import checkpoint
from lfno.training import Blueprint, PicardModule

pytestmark = pytest.mark.filterwarnings("ignore::lfno.ExtrapolationWarning")

STEPS = 6000
LINEAR = {"operator.units": [0, 0, 0], "operator.interpolation": "hold", "trainer.max_epochs": 2}


def excitation(seed=0, steps=STEPS):
    return np.random.default_rng(seed).normal(size=steps)


def resonance(forcing):
    return scipy.signal.lfilter([0, 0.3, 0.1], [1, -1.4, 0.7], forcing)


def lag(forcing):
    return scipy.signal.lfilter([0, 0.3], [1, -0.7], forcing)


def off(predicted, truth):
    return np.sqrt(np.mean((predicted - truth) ** 2)) / truth.std()


def fit(folder, forcing, response, states=2, **options):
    options = LINEAR | {"operator": "picard", "operator.states": states} | options
    return lfno.fit(forcing, response, spacing=0.1, run_dir=folder, options=options)


def fit_file(lfno_cli, folder, inputs, outputs, states):
    times = {"time": 0.1 * np.arange(STEPS)}
    pd.DataFrame(times | inputs | outputs).to_csv(folder / "rig.csv", index=False)
    lfno_cli(
        f"fit --task file --operator picard --data.inputs {','.join(inputs)} --data.outputs",
        f"{','.join(outputs)} --operator.states {states} --operator.units [0,0,0]",
        "--operator.interpolation hold --trainer.max_epochs 2 --data.path",
        folder / "rig.csv",
        "--run_dir",
        folder / "run",
    )
    return json.loads((folder / "run/metrics.json").read_text())


def test_offsets_and_units_hide_no_output(lfno_cli, tmp_path, capsys):
    force, new = excitation(), np.r_[0, excitation(1, 300)]
    outputs = {"pressure": 101325 + lag(force), "position": 1e-6 * resonance(force)}
    metrics = fit_file(lfno_cli, tmp_path, {"force": force}, outputs, states=3)
    printed = capsys.readouterr().out
    assert "test/nrmse/position" in printed and "verdict" in printed
    assert (metrics["verdict"], metrics["findings"]) == ("good", [])
    assert (
        max(metrics[x] for x in ("val/nrmse", "test/nrmse/pressure", "test/nrmse/position")) < 1e-4
    )
    surrogate = lfno.load(tmp_path / "run")
    assert surrogate.metrics.items() <= metrics.items() and surrogate.metrics["verdict"] == "good"
    pressure, position = surrogate.predict(new[None, None])[0]
    assert off(pressure - 101325, lag(new)) < 1e-4 and off(1e6 * position, resonance(new)) < 1e-4
    lfno_cli("compare", tmp_path / "run", "--output", tmp_path / "report")
    assert "by output: pressure" in capsys.readouterr().out
    # The record's windows hid its start, and a prediction starts at rest.
    at_rest = surrogate.predict(np.full((1, 1, 50), 2.0))[0]
    assert at_rest[0] - 101325 == pytest.approx(np.full(50, 2), abs=1e-4)


@pytest.fixture(scope="module")
def unscaled(tmp_path_factory):
    forcing = excitation()
    response = resonance(forcing) + 0.01 * excitation(2)
    return forcing, response, fit(tmp_path_factory.mktemp("unscaled"), forcing, response)


SCALES = st.sampled_from([1e-6, -1e-2, 30.0, 1e7])
SHIFTS = st.sampled_from([0.0, 1.5, -40.0, 1e5])  # In units of the signal, whose spread is near 1.


@settings(max_examples=5)
@given(SCALES, SHIFTS, SCALES, SHIFTS)
def test_shifting_and_rescaling_change_no_prediction(unscaled, tmp_path_factory, a, b, c, d):
    (forcing, response, reference), new = unscaled, excitation(1, 500)[None, None]
    moved = fit(tmp_path_factory.mktemp("moved"), a * (forcing + b), c * (response + d))
    assert off(moved.predict(a * (new + b)) / c - d, reference.predict(new)) < 1e-3


def test_gaps_in_one_output_spoil_neither(tmp_path):
    forcing = excitation()
    response = np.stack([lag(forcing), resonance(forcing)])[None]
    response[0, 0, 1000:2500] = response[0, 1, ::3] = np.nan
    assert fit(tmp_path, forcing[None, None], response, 3).metrics["test/nrmse"] < 1e-4


def test_a_failed_fit_says_so_everywhere(lfno_cli, tmp_path, capsys):
    metrics = fit_file(lfno_cli, tmp_path, {"u": excitation()}, {"y": 293 + excitation(1)}, 1)
    run = tmp_path / "run"
    assert metrics["verdict"] == "failed" and metrics["test/nrmse"] == pytest.approx(1, abs=0.05)
    for command in ("test", run), ("compare", run, "--output", tmp_path / "report"):
        capsys.readouterr()
        lfno_cli(*command)
        assert "failed" in capsys.readouterr().out
    lfno_cli("inspect", run)
    printed = capsys.readouterr().out
    assert printed.split()[:2] == ["verdict", "failed"] and "rad/s" not in printed
    lfno_cli("inspect", run, "--anyway")
    assert "rad/s" in capsys.readouterr().out
    lfno_cli("predict", run, "--input", tmp_path / "rig.csv", "--output", tmp_path / "out.csv")
    assert capsys.readouterr().err.count("fit failed") == 1
    with pytest.warns(FailedModelWarning):
        lfno.load(run).predict(np.zeros((1, 1, 9)))


def test_hopeless_records_end_with_their_finding(tmp_path):
    forcing, sine = excitation(), np.sin(0.2 * np.arange(STEPS))
    cases = [
        (0 * forcing, forcing, "failed", "never changes"),
        (sine, resonance(sine), "rough", "too poor"),
    ]
    for index, (*record, verdict, words) in enumerate(cases):
        metrics = fit(tmp_path / str(index), *record, states=1).metrics
        assert metrics["verdict"] == verdict and words in " ".join(metrics["findings"])


@pytest.mark.parametrize("step", [1234, 5900])
def test_a_wild_reading_is_named_and_spoils_nothing(tmp_path, step):
    forcing, new = excitation(), excitation(1, 1000)
    wild = np.where(np.arange(STEPS) == step, 9.9e37, lag(forcing))
    surrogate = fit(tmp_path / "run", forcing, wild, states=1)
    assert "reads 9.9e+37" in " ".join(surrogate.metrics["findings"])
    assert off(surrogate.predict(new[None, None])[0, 0, 50:], lag(new)[50:]) < 0.01
    assert surrogate.metrics["test/nrmse"] < 0.01


def test_inspect_draws_every_pair_and_reports_negative_damping(
    lfno_cli, tmp_path, capsys, monkeypatch
):
    inputs = {name: excitation(seed) for seed, name in enumerate("abc")}
    outputs = {name: k * resonance(sum(inputs.values())) for k, name in enumerate("xyz", 1)}
    fit_file(lfno_cli, tmp_path, inputs, outputs, states=2)
    figures = {}
    monkeypatch.setattr("lfno.reporting.plots.save", lambda x, path: figures.update({path.stem: x}))
    lfno_cli("inspect", run := tmp_path / "run")
    assert sum("→" in axes.get_title() for axes in figures["frequency_response"].axes) == 9
    assert "Unstable" not in capsys.readouterr().out
    surrogate = lfno.load(run)
    dynamics = surrogate.operator.dynamics.data[:, :2]
    dynamics -= 0.51 * dynamics.trace() * torch.eye(2)
    lfno.save(surrogate, run / "best.ckpt")
    lfno_cli("inspect", run)
    assert "Unstable" in capsys.readouterr().out


def test_inspect_presents_no_equation_from_a_poor_fit(lfno_cli, tmp_path, capsys):
    x, t = np.linspace(0, 2 * np.pi, 12, endpoint=False), 0.1 * np.arange(10)[:, None]
    speeds = np.random.default_rng(0).uniform(1, 3, 10)  # They are not given, so no equation fits.
    waves = np.stack([np.sin(x + k - speed * t) for k, speed in enumerate(speeds)])[:, None]
    np.savez(tmp_path / "waves.npz", response=waves, initial=waves[:, :, 0], spacing=[0.1, x[1]])
    lfno_cli(
        "fit --task file --operator picard --model.search_budget 0.01 --trainer.max_epochs 1",
        "--operator.degree 1 --data.path",
        tmp_path / "waves.npz",
        "--run_dir",
        tmp_path / "run",
    )
    capsys.readouterr()
    lfno_cli("inspect", tmp_path / "run")
    printed = capsys.readouterr().out
    assert "No equation was found" in printed and "∂" not in printed


def test_the_test_split_is_predicted_once(tmp_path, monkeypatch):
    forcing, calls, respond = excitation(), [], lfno.Surrogate.respond

    def counting(self, batch, *arguments, **options):
        calls.append(batch.response[0, 0, -1].item())
        return respond(self, batch, *arguments, **options)

    monkeypatch.setattr(lfno.Surrogate, "respond", counting)
    options = {"trainer.max_steps": 1, "operator.layers": 1}
    lfno.fit(forcing, lag(forcing), spacing=1, operator="fno", run_dir=tmp_path, options=options)
    assert calls.count(lag(forcing)[-1]) == 1


class Given(TrajectoryData):
    def __init__(self, splits):
        super().__init__()
        self.given = splits

    def load(self):
        return self.given


def test_an_ensemble_never_learns_from_validation_data():
    forcing, mask = torch.tensor(excitation(0, 300))[None, None], (torch.arange(300) >= 240)[None]
    form = {"states": 1, "units": (2, 0, 0), "general": True, "delay": 0, "interpolation": "hold"}
    weights, blueprint = [], Blueprint(lfno.Picard, members=2, integrators=0, **form)
    for shift in (0.0, 0.05):
        torch.manual_seed(0)
        response = torch.tensor(lag(forcing)).tanh() + shift * mask
        train = Trajectories(response, forcing).in_time(slice(240))
        held_out = Trajectories(response, forcing, mask=mask)
        data = Given(Splits(train, held_out, held_out, (1.0,), warm_up=0))
        method = RigMethod(Experiments(data.spec, (1.0,), train, held_out))
        weights.append(method.search(blueprint, Effort(9), 0, seed=0).surrogate.respond(train))
    torch.testing.assert_close(*weights)


def test_the_linear_baseline_follows_the_model_to_its_device(monkeypatch):
    samples = Trajectories(*torch.randn(2, 2, 1, 16))
    data = Given(Splits(samples, samples, samples, (1.0,)))
    model = PicardModule(lfno.Surrogate(Blueprint(lfno.Picard), data.spec))
    model.on_load_checkpoint({"linear": checkpoint.snapshot(model.surrogate)})
    devices = []

    def respond(self, batch, spacing):
        devices.append(next(self.parameters()).device.type)
        return batch.response

    monkeypatch.setattr(lfno.Surrogate, "respond", respond)
    monkeypatch.setattr(PicardModule, "device", torch.device("meta"))
    model.trainer = Trainer(logger=False, accelerator="cpu")
    model.trainer.datamodule = data
    model.setup("test")
    model.test_step(samples)
    assert devices[-1] == "meta"
