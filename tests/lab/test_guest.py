"""lfno within other people's programs, terminals and clusters."""

import io
import json
import logging
import os
import random
import signal
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch import Callback
from lightning.pytorch.utilities import rank_zero_only
from omegaconf import OmegaConf

import lfno
from datamodules.files import finding
from lfno.reporting import stored_config
from lfno.runs import trainer as trainers

BRIEF = {"data.batches_per_epoch": 3, "trainer.max_epochs": 2}
FNO = "--operator fno --data.batches_per_epoch 3 --trainer.max_epochs 2"
FIT = f"fit --task duffing_c05 --data.samples 20 --data.steps 64 {FNO}"


@pytest.fixture(autouse=True)
def in_the_users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(rank_zero_only, "rank", 0)


def write_rig(header):
    force = np.random.default_rng(0).normal(size=4000)
    table = np.c_[force, np.convolve(force, [0, 0.5, 0.3])[:4000]]
    np.savetxt("rig.csv", table, delimiter=",", header=header, comments="", encoding="utf-8")
    return f"fit --task file --data.path rig.csv --data.spacing 1 {FNO} --operator.modes 8"


def test_a_fit_leaves_the_callers_generators_and_settings():
    def seed():
        random.seed(5), np.random.seed(5), torch.manual_seed(5)  # noqa: NPY002

    def draws():
        return random.random(), np.random.randn(), torch.rand(()).item()  # noqa: NPY002

    def settings():
        logger = logging.getLogger("lfno")
        return [
            {name: value for name, value in os.environ.items() if name.startswith(("PL", "WAN"))},
            (list(warnings.filters), logging.raiseExceptions, signal.getsignal(signal.SIGTERM)),
            (logger.level, logger.propagate, list(logger.handlers)),
            (torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()),
        ]

    fit, forcing = lfno.fit, np.random.default_rng(0).normal(size=(12, 1, 64))
    seed()
    expected, before = draws(), settings()
    seed()
    options = BRIEF | {"trainer.deterministic": True, "seed_everything": np.int64(77)}
    fit(forcing, forcing.cumsum(2), spacing=0.1, operator="fno", options=options)
    assert draws() == expected and settings() == before


def test_a_file_is_read_once_and_one_trainer_is_built(lfno_cli, monkeypatch):
    calls = []

    def counted(function):
        def call(*arguments, **options):
            calls.append(function.__name__)
            return function(*arguments, **options)

        return call

    monkeypatch.setattr(finding, "open_files", counted(finding.open_files))
    monkeypatch.setattr(trainers, "Trainer", counted(trainers.Trainer))
    fit = write_rig("force,position").partition("--operator")[0]
    lfno_cli(
        fit,
        "--data.inputs force --data.outputs position --operator picard --run_dir run",
        "--model.search_budget 0.05 --trainer.max_epochs 1",
    )
    assert sorted(calls) == ["Trainer", "open_files"]


def test_a_stored_run_reads_other_files_in_its_own_units(lfno_cli, capsys):
    lfno_cli(write_rig("force (N),y"), "--data.inputs force --data.outputs y --run_dir run")
    table = np.loadtxt("rig.csv", delimiter=",", skiprows=1) * [1e-3, 1]
    np.savetxt("kN.csv", table, delimiter=",", header="force (kN),y", comments="")
    fitted = json.loads(Path("run/metrics.json").read_text())["test/nrmse"]
    capsys.readouterr()
    lfno_cli("test run --data.path kN.csv")
    assert float(capsys.readouterr().out.split()[1]) == pytest.approx(fitted, rel=1e-3)
    lfno_cli(
        "fit --ckpt_path run/last.ckpt --data.path kN.csv --run_dir on",
        "--trainer.max_epochs 3 --model.lr 1e-9",
    )
    again = json.loads(Path("on/metrics.json").read_text())["test/nrmse"]
    assert again == pytest.approx(fitted, rel=1e-3)


class Preempted(Callback):
    """Signals as SLURM does before the time limit, in the first epoch."""

    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == 1:
            signal.raise_signal(signal.SIGUSR1)


@pytest.mark.skipif(os.name == "nt", reason="no SIGUSR1")
def test_under_slurm_the_best_weights_are_tested_after_a_signal(lfno_cli, monkeypatch):
    lfno_cli(FIT, "--run_dir plain")
    requeued = []
    monkeypatch.setattr(
        "lightning.pytorch.trainer.connectors.signal_connector.call", requeued.append
    )
    for name, value in {"NTASKS": "1", "JOB_ID": "7", "PROCID": "0", "LOCALID": "0"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    lfno_cli(FIT, f"--trainer.callbacks+={__name__}.Preempted --run_dir slurm")
    plain, slurm = (json.loads(Path(x, "metrics.json").read_text()) for x in ("plain", "slurm"))
    assert requeued and slurm["test/rel_l2"] == plain["test/rel_l2"]


@pytest.mark.parametrize("tasks", [{}, {"SLURM_NTASKS": "2", "SLURM_LOCALID": "1"}])
def test_a_fit_on_one_device_is_whole_whatever_task_it_is(lfno_cli, monkeypatch, tasks):
    for name, value in ({"SLURM_PROCID": "1"} | tasks).items():
        monkeypatch.setenv(name, value)
    rank_zero_only.rank = 1  # As Lightning finds it on import.
    lfno_cli(FIT, "--run_dir run")
    assert {"config.yaml", "best.ckpt", "metrics.json"} <= {x.name for x in Path("run").iterdir()}


def test_output_in_a_narrow_encoding_is_text(lfno_cli, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "cp1252"))
    with pytest.raises(SystemExit, match="0"):
        lfno_cli("construct --help")
    sys.stdout.flush()
    assert "Build a surrogate" in written.getvalue().decode("cp1252")


def test_a_column_named_like_an_interpolation_is_a_name(lfno_cli):
    lfno_cli(write_rig("${x},y"), "--data.inputs ${x} --data.outputs y --run_dir run")
    lfno_cli("test run")
    lfno_cli("fit --config run/config.yaml --run_dir again")
    assert lfno.load("again").spec.names["forcing"] == ["${x}"]


@given(st.lists(st.sampled_from(["\\", "$", "{", "}", "${", "x"])).map("".join))
def test_any_text_survives_a_stored_config(text):
    stored = stored_config.escaped({"name": text})
    assert stored_config.unescaped(stored) == {"name": text}
    assert OmegaConf.create(stored).name == text


def test_a_config_file_interpolates_or_says_what_it_lacks(lfno_cli, refusal, capsys):
    Path("own.yaml").write_text("seed_everything: 9\ntrainer: {max_steps: '${seed_everything}'}")
    with pytest.raises(SystemExit, match="0"):
        lfno_cli(FIT, "--config own.yaml --print_config")
    assert "max_steps: 9" in capsys.readouterr().out
    Path("own.yaml").write_text("seed_everything: ${missing}")
    assert "'missing' not found" in refusal(FIT, "--config own.yaml")


def test_an_operator_too_large_for_memory_gives_one_message(refusal):
    assert "not enough memory" in refusal(FIT, f"--operator.width {10**14} --run_dir run")
    assert not Path("run").exists()


class Warner(Callback):
    def on_train_start(self, trainer, pl_module):
        warnings.warn("Too far.", lfno.ExtrapolationWarning, stacklevel=1)


def test_our_warnings_are_lines(lfno_cli, capsys):
    lfno_cli(FIT, f"--trainer.callbacks+={__name__}.Warner")
    assert "lfno: warning: Too far.\n" in capsys.readouterr().err


def test_help_and_predictions_import_neither_lightning_nor_wandb(lfno_cli, finish):
    lfno_cli(FIT, "--run_dir run")
    np.savez("new.npz", forcing=np.zeros((1, 1, 64)))
    Path("light.py").write_text(
        "import sys\nfrom lfno.cli.main import main\n"
        "main(['--help'])\nassert 'torch' not in sys.modules\n"
        "main('predict run --input new.npz --output out.npz'.split())\n"
        "assert not {'lightning', 'wandb'} & set(sys.modules)\n"
    )
    finish("python light.py")
    assert Path("out.npz").exists()


class CountThreads(Callback):
    seen = 0

    def on_train_start(self, trainer, module):
        CountThreads.seen = torch.get_num_threads()


def test_a_fit_keeps_to_the_cores_that_it_is_allowed(lfno_cli, monkeypatch, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # joblib counts this as it does a quota.
    torch.set_num_threads(2)
    lfno_cli(f"{FIT} --trainer.callbacks+ {__name__}.CountThreads")
    assert CountThreads.seen == 1
