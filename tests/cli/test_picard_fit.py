import json

import numpy as np
import pytest
import scipy.io
import torch

import lfno
from datamodules import Duffing, Multisine, SimulatedData

TASK = "--task duffing_c05 --data.samples 40 --data.steps 1024 --operator picard"


@pytest.fixture(scope="module")
def run(tmp_path_factory, lfno_cli):
    folder = tmp_path_factory.mktemp("picard") / "run"
    lfno_cli(f"fit {TASK} --trainer.max_epochs 2 --run_dir", folder)
    return folder


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def test_it_finds_a_small_exact_model_and_reports_the_linear_one(run):
    assert metrics(run)["test/rel_l2"] < 1e-4 < 0.1 < metrics(run)["test/linear_rel_l2"]
    assert len(lfno.load(run).operator.dynamics) == 2


@pytest.mark.parametrize("step", [0.005, 0.04, 0.08])
def test_it_holds_on_other_forcing_horizons_and_steps(run, step):
    arrays = SimulatedData(
        Duffing(), Multisine(), samples=4, steps=round(60 / step), step=step
    ).simulate()
    response, _ = lfno.load(run).predict(arrays["forcing"], spacing=(step,), return_in_range=True)
    assert np.linalg.norm(response - arrays["response"]) < 1e-3 * np.linalg.norm(response)


def test_inspect_reports_the_frequency_and_damping(run, lfno_cli, capsys):
    lfno_cli("inspect", run)
    (words,) = (line.split() for line in capsys.readouterr().out.splitlines() if "rad/s" in line)
    assert (float(words[0]), float(words[4])) == pytest.approx((1, 0.25), rel=0.01)
    assert (run / "bode.png").is_file() and (run / "nonlinearity.png").is_file()


def test_the_linearisation_is_in_physical_units(run):
    system, s = lfno.linearise(lfno.load(run)), 2j
    gain = system.C @ np.linalg.solve(s * np.eye(2) - system.A, system.B) + system.D
    assert gain.item() == pytest.approx(1 / (s**2 + s / 2 + 1), rel=0.01)


def test_leaving_the_trained_range_is_reported_by_sample(run, lfno_cli, tmp_path, capsys):
    forcing = np.array([0.1, 4.0, 0.2])[:, None, None] * np.sin(0.01 * np.arange(2000))
    with pytest.warns(lfno.ExtrapolationWarning, match=r"1 of 3 samples .*: 1\."):
        expected = lfno.load(run).predict(forcing)
    np.savez(tmp_path / "new.npz", forcing=forcing[:, 0])
    lfno_cli("predict", run, "--input", tmp_path / "new.npz", "--output", tmp_path / "out.mat")
    written = scipy.io.loadmat(tmp_path / "out.mat")
    np.testing.assert_allclose(written["response"], expected)
    assert written["in_range"].ravel().tolist() == [1, 0, 1]
    assert "1 of 3 samples" in capsys.readouterr().err


def test_a_forcing_can_be_optimised_through_the_surrogate(run):
    surrogate, level = lfno.load(run), torch.zeros((), requires_grad=True)
    for _ in range(20):
        miss = surrogate(level.expand(1, 1, 600), spacing=(0.05,))[0, 0, -1] - 0.5
        level.data -= miss.detach() / torch.autograd.grad(miss, level)[0]
    assert level.item() == pytest.approx(0.5 + 0.5**3, rel=0.01)


def test_a_finished_fit_resumes_with_no_new_search(run, lfno_cli, tmp_path, capsys):
    lfno_cli("fit --trainer.max_epochs 3 --run_dir", tmp_path, "--ckpt_path", run / "last.ckpt")
    assert "search" not in capsys.readouterr().err
    assert metrics(tmp_path)["train/steps"] == 3
    assert metrics(tmp_path)["test/linear_rel_l2"] == metrics(run)["test/linear_rel_l2"]


def test_held_inputs_initial_states_and_parameters_from_a_file(lfno_cli, tmp_path):
    rng = np.random.default_rng(0)
    forcing, start, bias = rng.normal(size=(30, 60)), rng.normal(size=30), rng.normal(size=30)
    states = [start]
    for held in forcing.T[:-1]:
        states.append(0.8 * states[-1] + 0.2 * (held + bias))
    np.savez(
        tmp_path / "rig.npz",
        u=forcing,
        y=np.stack(states, axis=1) + 0.3 * forcing,
        y0=start,
        bias=bias,
    )
    names = "--data.inputs u --data.outputs y --data.initial y0 --data.parameters bias"
    lfno_cli(
        f"fit --task file {names} --data.spacing 1e-3 --operator picard --trainer.max_epochs 1 "
        "--data.path",
        tmp_path / "rig.npz",
        "--run_dir",
        tmp_path / "run",
    )
    assert metrics(tmp_path / "run")["test/rel_l2"] < 1e-5
    assert lfno.load(tmp_path / "run").operator.interpolation == "hold"
