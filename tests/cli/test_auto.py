"""`--operator auto`. The search gets little work here, so that it soon leaves a rough model."""

import json
import shutil

import numpy as np
import pytest
import scipy.signal
import torch
import yaml
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import Timer

import lfno
from lfno.identify.rigs.method import RigMethod
from lfno.reporting.run import Run
from lfno.runs import auto
from lfno.runs.experiment import Experiment
from lfno.runs.request import Request

BRIEF = "--data.batches_per_epoch 20 --data.batch_size 4 --trainer.max_epochs 3"
FORCE = scipy.signal.lfilter([0.6], [1, -0.8], np.random.default_rng(0).normal(size=1500))
LINEAR = scipy.signal.lfilter([0, 0.3], [1, -0.7], FORCE)


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def seconds_allowed(folder):
    other_data = Request({"task": "duffing_c05"})  # A run does not keep its arrays.
    return Timer(Experiment(other_data, Run(folder)).config.trainer.max_time).time_remaining()


@pytest.fixture(scope="module", autouse=True)
def short_search():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RigMethod, "budget", lambda self: 1e-6)
        yield


@pytest.fixture(scope="module")
def bent(tmp_path_factory):
    """The options of a fit on a rig that a linear model leaves a fifth of."""
    path = tmp_path_factory.mktemp("rig") / "rig.npz"
    np.savez(path, forcing=FORCE, response=LINEAR + 0.3 * np.abs(FORCE), spacing=0.1)
    return f"--task file --data.path {path} --data.window 128 {BRIEF}"


@pytest.fixture(scope="module")
def run(tmp_path_factory, lfno_cli, bent):
    folder = tmp_path_factory.mktemp("auto")
    lfno_cli("fit", bent, "--run_dir", folder)
    return folder


def test_a_good_equation_ends_the_fit(tmp_path, capsys):
    surrogate = lfno.fit(FORCE, LINEAR, spacing=0.1, run_dir=tmp_path)
    assert isinstance(surrogate.operator, lfno.Picard) and surrogate.metrics["verdict"] == "good"
    assert len(surrogate.metrics["auto/tried"]) == 1 and "tried" in capsys.readouterr().out
    assert [x.parent.name for x in tmp_path.glob("*/config.yaml")] == ["picard"]
    assert lfno.load(tmp_path).metrics == surrogate.metrics


def test_the_test_split_has_no_say_in_what_is_tried(tmp_path, lfno_cli):
    np.savez(tmp_path / "rig.npz", forcing=FORCE, response=LINEAR, spacing=0.1)
    np.savez(tmp_path / "other.npz", forcing=FORCE, response=LINEAR + np.abs(FORCE), spacing=0.1)
    data = f"--task file --data.path {tmp_path}/rig.npz --data.test_path {tmp_path}/other.npz"
    lfno_cli("fit", data, BRIEF, "--run_dir", tmp_path / "run")
    results = metrics(tmp_path / "run")
    assert results["verdict"] != "good" and len(results["auto/tried"]) == 1


def test_lfno_corrects_a_rough_equation_which_is_kept(run):
    whole, equation, corrected = map(metrics, (run, run / "picard", run / "residual"))
    assert (equation["verdict"], whole["auto/chosen"]) == ("rough", "residual")
    assert whole["test/nrmse"] == corrected["test/nrmse"] < 0.7 * equation["test/nrmse"]
    assert whole["train/steps"] == equation["train/steps"] + 60
    kept, chosen = lfno.load(run / "picard"), lfno.load(run)
    torch.testing.assert_close(chosen.operator.picard.state_dict(), kept.operator.state_dict())
    assert len(lfno.linearise(kept).A) > 0
    curve = Run(run).read_curve()
    assert all((np.diff(curve[axis]) > 0).all() for axis in ("epoch", "step", "seconds", "samples"))
    assert curve["val/nrmse"].min() == pytest.approx(whole["val/nrmse"])


def test_a_corrected_model_streams(run):
    surrogate, forcing = lfno.load(run), FORCE[None, None, :300]
    stream = surrogate.stream()
    pieces = [stream.predict(piece) for piece in np.split(forcing, [1, 40], axis=2)]
    np.testing.assert_allclose(np.concatenate(pieces, 2), surrogate.predict(forcing), atol=1e-4)


def test_the_commands_take_the_chosen_model(run, lfno_cli, tmp_path, capsys):
    moved = shutil.copytree(run, tmp_path / "moved")
    lfno_cli("test", moved)
    assert capsys.readouterr().out.split()[1] == f"{metrics(run)['test/nrmse']:.4g}"
    lfno_cli("inspect", moved)
    assert (moved / "residual.png").is_file()
    np.savez(tmp_path / "new.npz", forcing=FORCE[:700])
    lfno_cli("predict", moved, "--input", tmp_path / "new.npz", "--output", tmp_path / "out.npz")
    error = np.load(tmp_path / "out.npz")["response"] - (LINEAR + 0.3 * np.abs(FORCE))[:700]
    assert error.std() < 1.5 * metrics(run)["test/nrmse"] * LINEAR.std()


def test_lfno_must_win_by_a_margin(run, lfno_cli, tmp_path, monkeypatch):
    again = shutil.copytree(run, tmp_path / "again")
    ratio = metrics(run)["val/nrmse"] / metrics(run / "picard")["val/nrmse"]
    monkeypatch.setattr(auto, "MARGIN", 0.99 * ratio)
    lfno_cli("fit --ckpt_path", again / "last.ckpt")
    assert isinstance(lfno.load(again).operator, lfno.Picard)
    assert metrics(again)["test/nrmse"] == metrics(run / "picard")["test/nrmse"]


class Interrupt(Callback):
    armed = True

    def on_train_epoch_start(self, trainer, pl_module):
        if self.armed and pl_module.automatic_optimization and trainer.current_epoch == 1:
            raise lfno.LfnoError("interrupted")


def test_its_config_repeats_it_and_a_resume_ends_alike(
    run, lfno_cli, refusal, tmp_path, monkeypatch
):
    interrupt = f"--trainer.callbacks+={__name__}.Interrupt"
    refusal("fit --config", run / "config.yaml", interrupt, "--run_dir", tmp_path)
    assert "has not chosen its operator yet" in refusal("test", tmp_path)
    searched = (tmp_path / "picard" / "last.ckpt").read_bytes()
    monkeypatch.setattr(Interrupt, "armed", False)
    lfno_cli("fit --ckpt_path", tmp_path / "last.ckpt")
    assert (tmp_path / "picard" / "last.ckpt").read_bytes() == searched
    assert metrics(tmp_path)["test/nrmse"] == metrics(run)["test/nrmse"]


def test_lfno_trains_alone_where_there_is_no_equation(tmp_path):
    field = np.random.default_rng(0).normal(size=(12, 8))
    options = {"trainer.max_steps": 2, "trainer.max_time": {"minutes": 1}}
    surrogate = lfno.fit(field, field.cumsum(1), axes="sample,x", run_dir=tmp_path, options=options)
    assert surrogate.metrics["auto/chosen"] == "lfno"
    assert surrogate.metrics["auto/tried"][0].startswith("picard: no model.")
    assert seconds_allowed(tmp_path / "lfno") == 60


def test_the_operators_share_one_time_budget(run, lfno_cli, tmp_path):
    again = shutil.copytree(run, tmp_path / "again")
    lfno_cli(
        "fit --trainer.max_epochs 4 --trainer.max_time 00:00:10:00 --ckpt_path", again / "last.ckpt"
    )
    left = seconds_allowed(again / "residual")
    assert left == pytest.approx(600 - metrics(run / "picard")["train/seconds"], abs=1e-3)
    assert metrics(again)["train/steps"] == metrics(run)["train/steps"] + 20


@pytest.mark.parametrize(
    ("option", "advice"),
    [
        ("--operator.states 2", "`--operator picard`."),
        ("--model.search_budget 2", "`--operator picard`."),
        ("--operator.width 8", "`--operator lfno`, or basis, fno, lno."),
        ("--config gpu", "`--operator lfno`"),
        ("--optimizer SGD", "`--operator lfno`."),
        ("--trainer.gradient_clip_val 1", "`--operator lfno`."),
    ],
)
def test_an_option_of_one_operator_is_refused(refusal, tmp_path, bent, option, advice):
    assert advice in refusal("fit", bent, option, "--run_dir", tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("options", "operator"),
    [("{bent}", "auto"), ("{bent} --recipe paper", "lfno"), ("--task duffing_c05", "lfno")],
)
def test_it_is_the_default_for_own_data_only(lfno_cli, capsys, bent, options, operator):
    with pytest.raises(SystemExit, match="0"):
        lfno_cli("fit --print_config", options.format(bent=bent))
    assert yaml.safe_load(capsys.readouterr().out)["labels"]["operator"] == operator
