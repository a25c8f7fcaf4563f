import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import yaml
from lightning.pytorch import Callback
from torch import nn

import lfno
from datamodules import Duffing, SimulatedData
from lfno.reporting.evaluation import Evaluation
from lfno.runs import presets

SMALL = "--task duffing_c05 --data.samples 40 --data.steps 256 --data.step 0.02"
BRIEF = "--data.batches_per_epoch 3 --trainer.max_epochs 2"
TINY = f"{SMALL} {BRIEF}"


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


@pytest.fixture(scope="module")
def run(tmp_path_factory, lfno_cli):
    folder = tmp_path_factory.mktemp("fit") / "run"
    lfno_cli(f"fit {SMALL} --trainer.max_epochs 4 --run_dir", folder)
    return folder


def evaluation_at(surrogate, step):
    splits = SimulatedData(Duffing(), samples=40, steps=round(5.12 / step), step=step).splits
    return Evaluation.of(surrogate, splits.test, splits.spacing)


def test_a_fit_learns_and_fills_its_folder(run):
    assert metrics(run)["test/rel_l2"] < 0.02
    assert {path.name for path in run.iterdir()} >= {
        "config.yaml",
        "best.ckpt",
        "last.ckpt",
        "curve.csv",
        "prediction.png",
    }
    assert len((run / "curve.csv").read_text().splitlines()) == 5


def test_a_checkpoint_alone_predicts_at_other_steps(run, tmp_path):
    surrogate = lfno.load(shutil.copy(run / "best.ckpt", tmp_path))
    error = evaluation_at(surrogate, 0.02).errors.mean()
    assert error == pytest.approx(metrics(run)["test/rel_l2"], rel=1e-3)
    assert evaluation_at(surrogate, 0.01).errors.mean() < 2 * error
    assert evaluation_at(surrogate, 0.04).errors.mean() < 2 * error


def test_both_parts_and_r_carry_signal(run):
    surrogate = lfno.load(run)
    forcing = SimulatedData(Duffing(), samples=40, steps=256, step=0.02).splits.test.forcing
    with torch.no_grad():
        full = surrogate(forcing)
        changed = [surrogate(forcing, part=part) for part in ("steady", "transient")]
        surrogate.operator.in_time.departure.zero_()
        changed.append(surrogate(forcing))
    assert all((other - full).norm() > 0.05 * full.norm() for other in changed)


def test_loading_and_predicting_import_no_lightning(run):
    script = (
        "import sys, numpy, lfno; lfno.load(sys.argv[1]).predict(numpy.zeros((1, 1, 256)));"
        "assert not {'lightning', 'wandb', 'datamodules'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, run], check=True)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"forcing": np.zeros((256, 1))}, r"shaped \(batch, channel=1, time\)"),
        ({"forcing": np.full((1, 1, 256), np.inf)}, "holds inf"),
        ({"forcing": np.zeros((1, 1, 256)), "spacing": (0.02, 1)}, "one positive step"),
        ({"initial": np.zeros((1, 1))}, "takes forcing, but got initial"),
    ],
)
def test_predict_refuses_what_it_cannot_honour(run, inputs, message):
    with pytest.raises(lfno.InputError, match=message):
        lfno.load(run).predict(**inputs)


def test_test_repeats_the_score_and_takes_other_data(run, lfno_cli, capsys):
    lfno_cli("test", run)
    assert f"{metrics(run)['test/rel_l2']:.4g}" in capsys.readouterr().out
    lfno_cli("test", run, "--data.test_forcing Steps")
    assert float(capsys.readouterr().out.split()[1]) > 0.1


def test_inspect_draws_the_poles_and_the_parts(run, lfno_cli):
    lfno_cli("inspect", run)
    assert (run / "poles.png").is_file() and (run / "parts.png").is_file()


def test_other_outputs_or_data_cannot_pass_for_the_runs_own(run, refusal):
    config = (run / "config.yaml").read_text()
    assert "predicts x, but this data has v" in refusal("test", run, "--data.outputs v")
    assert "other data" in refusal("fit --data.equation.damping 5 --ckpt_path", run / "last.ckpt")
    assert "max_epochs" in refusal("fit --trainer.max_epochs 1 --ckpt_path", run / "last.ckpt")
    assert (run / "config.yaml").read_text() == config


def test_a_resume_into_a_new_folder_keeps_its_own_best_epoch(run, lfno_cli, tmp_path):
    worse = "--model.lr 0.1 --model.schedule StepLR --data.batches_per_epoch 2"
    lfno_cli(
        f"fit {worse} --trainer.max_epochs 6 --run_dir", tmp_path, "--ckpt_path", run / "last.ckpt"
    )
    splits = SimulatedData(Duffing(), samples=40, steps=256, step=0.02).splits
    errors = Evaluation.of(lfno.load(tmp_path), splits.validation, splits.spacing).errors
    assert (
        metrics(run)["val/rel_l2"]
        < metrics(tmp_path)["val/rel_l2"]
        == pytest.approx(errors.mean(), rel=1e-3)
    )


@pytest.mark.parametrize(
    "option",
    ["precision bf16-mixed", "precision 64-true", "max_steps 4", "check_val_every_n_epoch 2"],
)
def test_lightnings_options_end_with_a_validated_run(lfno_cli, tmp_path, option):
    lfno_cli(f"fit {TINY} --trainer.{option} --run_dir", tmp_path)
    last = np.loadtxt(tmp_path / "curve.csv", delimiter=",", skiprows=1)[-1]
    assert np.isfinite(last).all() and metrics(tmp_path)["test/rel_l2"] > 0


def test_a_run_is_never_overwritten(run, refusal):
    before = (run / "best.ckpt").read_bytes()
    assert "never overwritten" in refusal(f"fit {TINY} --run_dir", run)
    assert (run / "best.ckpt").read_bytes() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--task duffing", "Choose from: "),
        ("", "Choose the data with `--task`"),
        (f"{TINY} --operator", "needs a value"),
        (f"{TINY} --model.rate 1", "AdamModule: Option 'rate' is not accepted\n"),
        (f"{TINY} --data.forcing multisine", "families are BeamLoad"),
        (f"{TINY} --operator.width 0", "`width` must be at least 1"),
        (f"{TINY} --operator.modes [4,4]", "2 mode counts"),
        (f"{TINY} --model.lr -1", "lr > 0"),
        (f"{TINY} --data.outputs q", "it has x, v"),
        (f"{TINY} --trainer.accelerator abacus", "abacus"),
        ("--task file --data.path missing.npz", "no file at missing.npz"),
        ("--task file", "path"),
    ],
)
def test_a_wrong_option_gives_one_message_and_no_folder(refusal, tmp_path, options, message):
    assert message in refusal("fit --run_dir", tmp_path / "run", options)
    assert not (tmp_path / "run").exists()


def test_what_lightning_refuses_during_a_fit_is_one_message(refusal, tmp_path):
    options = f"fit {TINY} --trainer.val_check_interval 50 --run_dir"
    assert "val_check_interval" in refusal(options, tmp_path)


def test_a_diverging_loss_stops_the_fit(refusal, tmp_path):
    assert "diverged" in refusal(f"fit {TINY} --model.lr 1e6 --run_dir", tmp_path / "run")
    assert not (tmp_path / "run" / "metrics.json").exists()


def test_explicit_options_win_in_any_position(lfno_cli, capsys):
    with pytest.raises(SystemExit):
        lfno_cli(
            "--recipe=paper fit --model.lr 0.5 --print_config --task lorenz_rho5 --operator lno"
        )
    config = yaml.safe_load(capsys.readouterr().out)
    assert config["model"]["init_args"]["lr"] == 0.5
    assert config["model"]["init_args"]["weight_decay"] == 0.01
    assert config["trainer"]["max_epochs"] == 8100


@pytest.mark.parametrize("recipe", presets.available("recipe"))
@pytest.mark.parametrize("operator", ["fno", "lno", "lfno"])
def test_every_recipe_lowers_the_loss_on_the_lno_authors_file(
    lfno_cli, public_data, tmp_path, operator, recipe
):
    lfno_cli(
        f"fit --task lno_reaction_diffusion --operator {operator} --recipe {recipe} --data.path",
        public_data / "lno_reaction_diffusion.mat",
        "--trainer.max_epochs 3 --data.batch_size 8 --data.batches_per_epoch 10 --run_dir",
        tmp_path,
    )
    losses = np.loadtxt(tmp_path / "curve.csv", delimiter=",", skiprows=1)[:, 4]
    assert losses[-1] < losses[0]


def test_generated_data_trains_like_the_task_and_wandb_goes_offline(lfno_cli, tmp_path):
    lfno_cli(f"generate {SMALL} --output", tmp_path / "data.npz")
    lfno_cli(f"fit {TINY} --run_dir", tmp_path / "task")
    command = (
        f"-m lfno fit --task file --operator lfno --data.path data.npz --data.score rel_l2 {BRIEF}"
    )
    logged_out = {
        "HOME": str(tmp_path),
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_BASE_URL": "http://127.0.0.1:9",
        "OMP_NUM_THREADS": "1",
    }
    subprocess.run(
        [sys.executable, *command.split()],
        cwd=tmp_path,
        env=logged_out,
        stdin=subprocess.DEVNULL,
        check=True,
    )
    (folder,) = (tmp_path / "logs").iterdir()
    assert list(folder.glob("wandb/offline-run-*/*.wandb"))
    assert metrics(folder)["test/rel_l2"] == pytest.approx(
        metrics(tmp_path / "task")["test/rel_l2"], rel=1e-3
    )


class Interrupt(Callback):
    armed = True

    def on_train_epoch_start(self, trainer, pl_module):
        if self.armed and trainer.current_epoch == 1:
            raise lfno.LfnoError("interrupted")


def test_a_resumed_fit_ends_where_an_unbroken_one_does(lfno_cli, refusal, tmp_path, monkeypatch):
    lfno_cli(f"fit {TINY} --run_dir", tmp_path / "whole")
    refusal(f"fit {TINY} --trainer.callbacks+={__name__}.Interrupt --run_dir", tmp_path / "broken")
    monkeypatch.setattr(Interrupt, "armed", False)
    last = tmp_path / "broken" / "last.ckpt"
    assert "cannot become 8" in refusal("fit --operator.width 8 --ckpt_path", last)
    lfno_cli("fit --ckpt_path", last)
    assert metrics(last.parent)["test/rel_l2"] == metrics(tmp_path / "whole")["test/rel_l2"]
    assert len((last.parent / "curve.csv").read_text().splitlines()) == 3


class Gain(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, start: float = 0.0):
        super().__init__()
        self.gain = nn.Parameter(torch.full((out_channels, in_channels), start))

    def forward(self, signal, spacing):
        return self.gain @ signal


def test_a_users_operator_trains_and_loads_only_when_passed(lfno_cli, tmp_path):
    lfno_cli(f"fit {TINY} --operator {__name__}.Gain --operator.start 0.5 --run_dir", tmp_path)
    with pytest.raises(lfno.InputError, match="never imports code"):
        lfno.load(tmp_path)
    assert 0.4 < lfno.load(tmp_path, operator=Gain).operator.gain.item() < 0.5
    np.savez(tmp_path / "new.npz", forcing=np.ones((2, 256)))
    lfno_cli("predict", tmp_path, "--input", tmp_path / "new.npz", "--output", tmp_path / "out.npz")
    assert (np.load(tmp_path / "out.npz")["response"] > 0).all()


@pytest.mark.parametrize("kept", [0, 1000])
def test_a_damaged_checkpoint_is_refused(run, tmp_path, kept):
    (tmp_path / "cut.ckpt").write_bytes((run / "best.ckpt").read_bytes()[:kept])
    with pytest.raises(lfno.InputError, match="damaged"):
        lfno.load(tmp_path / "cut.ckpt")
