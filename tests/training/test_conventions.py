"""Lightning as its users know it."""

import itertools
import math
import runpy
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import LearningRateFinder
from torch import nn

import lfno
from datamodules import Duffing, SimulatedData
from lfno.data import DataSpec, Trajectories
from lfno.inference import checkpoint
from lfno.reporting.evaluation import Evaluation
from lfno.reporting.run import Run
from lfno.training import AdamModule, Blueprint
from lfno.training.losses import loss_named

DATA = "--task duffing_c05 --data.samples 10 --data.steps 32 --data.batches_per_epoch 2"
TINY = f"{DATA} --operator {__name__}.Gain --trainer.max_epochs 4"


class Gain(nn.Module):
    def __init__(self, in_channels: int, out_channels: int):
        super().__init__()
        self.gain = nn.Parameter(torch.zeros(out_channels, in_channels))

    def forward(self, signal, spacing):
        return self.gain @ signal


class Rates(Callback):
    def __init__(self):
        self.seen = []

    def on_before_optimizer_step(self, trainer, pl_module, optimizer):
        self.seen.append(optimizer.param_groups[0]["lr"])


def rates_of(module, *callbacks, batches=1, **options):
    rates, data = Rates(), SimulatedData(Duffing(), samples=10, steps=32, batches_per_epoch=batches)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    trainer = Trainer(
        max_epochs=4, accelerator="cpu", callbacks=[*callbacks, rates], **quiet, **options
    )
    trainer.fit(module, data)
    return rates.seen


class WithScheduler(AdamModule):
    def configure_optimizers(self):
        adam = super().configure_optimizers()
        return [adam], [torch.optim.lr_scheduler.ExponentialLR(adam, 0.5)]


class WithSGD(AdamModule):
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.3)


class Drop(Callback):
    def on_train_epoch_start(self, trainer, pl_module):
        if trainer.current_epoch == 2:
            trainer.optimizers[0].param_groups[0]["lr"] = 0.125


def test_whoever_sets_the_rate_keeps_it(tmp_path):
    gain = Blueprint(Gain)
    assert rates_of(WithScheduler(gain, lr=0.8)) == [0.8, 0.4, 0.2, 0.1]
    assert rates_of(WithSGD(gain)) == [0.3] * 4
    assert rates_of(AdamModule(gain), Drop()) == [*rates_of(AdamModule(gain))[:2], 0.125, 0.125]
    finder = LearningRateFinder(num_training_steps=20)
    found = rates_of(AdamModule(gain), finder, batches=5, default_root_dir=tmp_path)
    assert found == [finder.optimal_lr.suggestion()] * 20


def last_group(folder):
    return checkpoint.read(folder / "last.ckpt")["optimizer_states"][0]["param_groups"][0]


class Interrupt(Callback):
    armed = True

    def on_train_epoch_start(self, trainer, pl_module):
        if self.armed and trainer.current_epoch == 1:
            raise lfno.LfnoError("interrupted")


def test_an_optimizer_and_a_scheduler_train_and_resume(lfno_cli, refusal, tmp_path, monkeypatch):
    fit = (
        f"fit {TINY} --optimizer SGD --optimizer.lr 0.1 --optimizer.momentum 0.5 --model.loss "
        "torch.nn.functional.l1_loss --lr_scheduler CosineAnnealingLR"
    )
    lfno_cli(fit, "--run_dir", tmp_path / "whole")
    group = last_group(tmp_path / "whole")
    assert (group["momentum"], group["initial_lr"], group["lr"]) == (0.5, 0.1, 0)
    refusal(fit, f"--trainer.callbacks+={__name__}.Interrupt --run_dir", tmp_path / "broken")
    assert last_group(tmp_path / "broken")["lr"] == pytest.approx(0.05 * (1 + math.sqrt(0.5)))
    monkeypatch.setattr(Interrupt, "armed", False)
    last = tmp_path / "broken" / "last.ckpt"
    assert "cannot change" in refusal("fit --optimizer.lr 1 --ckpt_path", last)
    lfno_cli("fit --ckpt_path", last)
    whole, broken = (checkpoint.read(tmp_path / x / "last.ckpt") for x in ("whole", "broken"))
    torch.testing.assert_close(broken["state_dict"], whole["state_dict"])


def test_weight_averaging_sets_the_rate_and_its_average_is_validated(lfno_cli, tmp_path):
    averaging = (
        "--trainer.callbacks+=StochasticWeightAveraging --trainer.callbacks.swa_lrs 0.75 "
        "--trainer.callbacks.swa_epoch_start 1 --trainer.callbacks.annealing_epochs 1"
    )
    lfno_cli(f"fit {TINY} {averaging} --run_dir", tmp_path)
    assert last_group(tmp_path)["lr"] == 0.75
    assert Run(tmp_path).read_config()["trainer"]["callbacks"][0]["init_args"]["device"] == "cpu"
    splits = SimulatedData(Duffing(), samples=10, steps=32).splits
    average, best = (
        Evaluation.of(lfno.load(x, operator=Gain), splits.validation, splits.spacing).errors.mean()
        for x in (tmp_path / "last.ckpt", tmp_path)
    )
    errors = Run(tmp_path).read_curve()["val/rel_l2"]
    assert (len(errors), errors[-1], errors.min()) == pytest.approx((5, average, best), rel=1e-4)


class Forgetful(Gain):
    def forward(self, signal, spacing):
        return nn.functional.dropout(signal + self.gain @ signal, 0.5, self.training)


def test_every_test_set_is_scored_without_dropout(tmp_path):
    data = SimulatedData(Duffing(), samples=10, steps=32)
    data.splits.more_tests["again"] = data.splits.test
    options = {"trainer.max_steps": 1}
    metrics = lfno.fit(data=data, operator=Forgetful, run_dir=tmp_path, options=options).metrics
    assert metrics["test/again/nrmse"] == pytest.approx(metrics["test/nrmse"])


class Closure(Gain):
    def get_extra_state(self):
        return math.sin

    def set_extra_state(self, state):
        pass


class Fickle(Gain):
    sizes = itertools.count()

    def __init__(self, in_channels: int, out_channels: int):
        super().__init__(in_channels, out_channels)
        self.extra = nn.Parameter(torch.zeros(next(self.sizes)))


class Hoarder(Callback):
    def state_dict(self):
        return {"path": Path()}


def one_argument(prediction):
    return prediction.sum()


def detached(prediction, truth):
    return (prediction - truth).abs().mean().item()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (f"--operator {__name__}.Closure", "Closure cannot be stored"),
        (f"--operator {__name__}.Fickle", "Fickle cannot be stored"),
        (f"--trainer.callbacks+={__name__}.Hoarder", "Hoarder cannot be stored"),
        ("--optimizer SGD --model.lr 0.1", "as in `--optimizer.lr`"),
        ("--optimizer SGD --optimizer.lr -1", "Invalid learning rate"),
        (f"--optimizer SGD --model {__name__}.WithSGD", "its own `configure_optimizers`"),
        ("--optimizer SGD --operator picard", "no use for `--optimizer`"),
        ("--model.loss l3", "l2, h1, mse, or the path"),
        (f"--model.loss {__name__}.one_argument", "takes the prediction, the truth"),
        (f"--model.loss {__name__}.detached", "must return a tensor"),
    ],
)
def test_what_cannot_work_is_refused_before_training(refusal, tmp_path, options, message):
    assert message in refusal(f"fit {TINY} {options} --run_dir", tmp_path)
    assert not list(tmp_path.glob("*.ckpt"))


def loss_on(name, truth, prediction):
    batch = Trajectories(truth, torch.ones_like(truth))
    spacing = (0.1,) * (truth.ndim - 2)
    surrogate = lfno.Surrogate(Blueprint(Gain), DataSpec.of(batch, spacing))
    return loss_named(name)(surrogate, prediction, batch, spacing)


@given(st.integers(1, 6), st.sampled_from([256, 1024]), st.floats(1e-3, 1e3), st.booleans())
def test_the_losses_of_a_ripple_on_a_sine(harmonic, points, unit, in_space):
    x = 2 * math.pi * torch.arange(points, dtype=torch.float64) / points
    x = x.expand(1, 1, 3, -1) if in_space else x.expand(1, 1, -1)
    truth = unit * x.sin()
    prediction = truth + 0.1 * unit * (harmonic * x).sin()
    assert loss_on("L2", truth, prediction) == pytest.approx(0.1)
    assert loss_on("mse", truth, prediction) == pytest.approx(0.01)
    assert loss_on("h1", truth, prediction) == pytest.approx(0.1 * math.hypot(1, harmonic), 5e-3)


def balance(prediction, truth, forcing, spacing):
    return (prediction - truth).square().mean() + spacing[0] * forcing.mean()


@pytest.mark.parametrize("name", ["l2", "h1", "mse", balance])
def test_a_gap_adds_nothing_to_a_loss(name):
    truth, prediction = torch.randn(2, 3, 1, 16)
    truth[:, :, 5] = torch.nan
    loss_on(name, truth, prediction.requires_grad_()).sum().backward()
    assert not prediction.grad[:, :, 5].any() and prediction.grad[:, :, 6].abs().min() > 0


def test_a_users_loss_gets_what_it_names():
    truth = torch.randn(2, 1, 16)
    assert loss_on(balance, truth, truth + 2) == pytest.approx(4.1)


def test_a_neuralop_model_trains_and_loads(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["neuralop_fno.py", "40"])
    runpy.run_path(
        str(Path(__file__).parents[2] / "examples" / "neuralop_fno.py"), run_name="__main__"
    )
    assert float(capsys.readouterr().out.split()[-1]) < 0.5  # Untrained, it scores about 1.
