import errno
import json
import os
import shutil
import signal
import time

import pytest
import torch
import yaml

import lfno
from lfno.inference import checkpoint
from lfno.reporting.trust import check_config

DATA = "--data.samples 20 --data.steps 64 --data.batches_per_epoch 5"
FIT = f"fit --task duffing_c05 --operator fno {DATA}"


def error(folder):
    return json.loads((folder / "metrics.json").read_text())["test/rel_l2"]


def test_ctrl_c_sigterm_and_a_kill_all_resume_to_the_same_result(lfno_cli, launch, tmp_path):
    command = f"{FIT} --trainer.max_epochs 60"
    lfno_cli(command, "--run_dir", tmp_path / "whole")
    curve = tmp_path / "run" / "curve.csv"
    for rows, number in (5, signal.SIGINT), (10, signal.SIGTERM), (15, signal.SIGKILL):
        fit = launch(f"lfno {command} --run_dir run --ckpt_path last")
        while not curve.exists() or len(curve.read_text().split()) < rows:
            assert fit.poll() is None, fit.stdout.read()
            time.sleep(0.01)
        fit.send_signal(number)
        output = fit.communicate()[0]
        if number != signal.SIGKILL:
            assert (
                fit.returncode == 128 + number
                and "Resume with" in output
                and "Traceback" not in output
            )
        assert all(lfno.load(path) for path in curve.parent.glob("*.ckpt"))
    lfno_cli("fit --ckpt_path", tmp_path / "run" / "last.ckpt")
    assert error(tmp_path / "run") == pytest.approx(error(tmp_path / "whole"), rel=1e-6)


def test_two_fits_start_together_on_an_empty_cache(launch, tmp_path):
    fits = [launch(f"lfno {FIT} --trainer.max_epochs 1", LFNO_CACHE_DIR="cache") for _ in range(2)]
    assert [fit.communicate()[0].count("test/rel_l2") for fit in fits] == [1, 1]
    assert (
        len(list(tmp_path.glob("logs/*/metrics.json"))) == 2
        and len(list(tmp_path.glob("cache/*.npz"))) == 1
    )


@pytest.fixture(scope="module")
def fitted(lfno_cli, tmp_path_factory):
    lfno_cli(
        FIT,
        "--trainer.max_epochs 2 --trainer.callbacks+=EarlyStopping --trainer.callbacks.monitor "
        "val/rel_l2 --run_dir",
        folder := tmp_path_factory.mktemp("fitted"),
    )
    return folder


@pytest.fixture
def run(fitted, tmp_path):
    return shutil.copytree(fitted, tmp_path / "run")


@pytest.mark.parametrize("room", [0, 50_000])
def test_a_full_disk_gives_one_message_and_leaves_the_last_checkpoint(
    run, refusal, monkeypatch, room
):
    before, sync = (run / "last.ckpt").read_bytes(), os.fsync

    def full(descriptor):
        if os.fstat(descriptor).st_size > room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", full)
    message = refusal("fit --trainer.max_epochs 4 --ckpt_path", run / "last.ckpt")
    assert "No space left" in message and "Resume with" in message
    assert (run / "last.ckpt").read_bytes() == before and not list(run.glob(".*.partial"))


def test_options_given_with_a_checkpoint_take_effect(run, lfno_cli):
    lfno_cli(
        "fit --trainer.max_epochs 3 --model.lr 1e-7 --model.betas [0.5,0.6] --data.batch_size 2",
        "--trainer.callbacks.patience 77 --ckpt_path",
        run / "last.ckpt",
    )
    stored = checkpoint.read(run / "last.ckpt")
    group = stored["optimizer_states"][0]["param_groups"][0]
    assert group["lr"] < 1e-7 and group["betas"] == (0.5, 0.6)
    assert stored["samples_seen"] == 10 * 7 + 5 * 2
    assert [x["patience"] for x in stored["callbacks"].values() if "patience" in x] == [77]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--operator.width 8", "cannot become 8"),
        ("--operator lno", "cannot become lno"),
        ("--operator.class_path lfno.LNO", "cannot become LNO"),
        ("--data.samples 30", "other data"),
        ("--model.lr 0.1", "would do nothing"),
        ("--trainer.max_epochs 1", "max_epochs"),
    ],
)
def test_options_that_cannot_take_effect_are_refused(run, refusal, options, cause):
    assert cause in refusal("fit", options, "--ckpt_path", run / "last.ckpt")


@pytest.mark.parametrize(
    "options",
    [
        "--data.batches_per_epoch 2",
        "--trainer.accumulate_grad_batches 5",
        "--trainer.enable_checkpointing false",
    ],
)
def test_a_resumed_fit_still_learns_and_tests_what_it_learned(run, lfno_cli, options):
    before = error(run)
    lfno_cli("fit --trainer.max_epochs 16", options, "--ckpt_path", run / "last.ckpt")
    assert error(run) < before


def test_a_run_from_several_gpu_nodes_is_tested_here(run, lfno_cli, capsys):
    config = yaml.safe_load((run / "config.yaml").read_text())
    config["trainer"] |= {"accelerator": "gpu", "devices": 64, "num_nodes": 2, "strategy": "ddp"}
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    lfno_cli("test", run)
    assert float(capsys.readouterr().out.split()[1]) == pytest.approx(error(run), rel=1e-3)


def test_a_fit_in_float64_is_not_passed_off_as_float32(run, lfno_cli, refusal):
    lfno_cli("fit --trainer.precision 64 --trainer.max_epochs 3 --ckpt_path", run / "last.ckpt")
    assert lfno.load(run / "last.ckpt").operator.lift.weight.dtype == torch.float64
    options = "--trainer.precision 32 --trainer.max_epochs 4"
    assert "cannot become 32" in refusal("fit", options, "--ckpt_path", run / "last.ckpt")


def test_a_finished_run_without_its_last_checkpoint_is_not_started_again(run, refusal):
    (run / "last.ckpt").unlink()
    assert "has finished" in refusal("fit --ckpt_path last --run_dir", run)
    assert (run / "metrics.json").exists()


@pytest.mark.parametrize(
    "callback",
    [
        "planted.Callback",
        '{"class_path": "planted.Callback"}',
        {
            "class_path": "lightning.pytorch.callbacks.LambdaCallback",
            "init_args": {"setup": "planted.function"},
        },
    ],
)
def test_a_folder_cannot_name_code_in_the_parsers_short_forms(run, refusal, monkeypatch, callback):
    (run / "planted.py").write_text("raise SystemExit('It ran.')")
    monkeypatch.syspath_prepend(run)
    config = yaml.safe_load((run / "config.yaml").read_text())
    config["trainer"]["callbacks"] = [callback]
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    assert "LFNO_TRUST=planted" in refusal("test", run)


@pytest.mark.parametrize("callback", ["${labels.task}", "class_path: ${labels.task}\n"])
def test_a_folder_cannot_spell_a_path_by_interpolation(run, refusal, monkeypatch, callback):
    (run / "planted.py").write_text("raise SystemExit('It ran.')")
    monkeypatch.syspath_prepend(run)
    config = yaml.safe_load((run / "config.yaml").read_text())
    config["trainer"]["callbacks"], config["labels"]["task"] = [callback], "planted.Callback"
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    assert "${labels.task}" in refusal("test", run)


def test_the_names_of_files_and_columns_are_not_taken_for_code(tmp_path):
    options = {"path": "signal.csv", "inputs": ["time.force"], "spacing": ["clock.t"]}
    check_config({"data": {"init_args": options}, "labels": {"operator": "lfno.FNO"}}, tmp_path)


def test_nothing_that_a_checkpoint_or_its_folder_names_is_imported(run, refusal, monkeypatch):
    (run / "planted.py").write_text("raise SystemExit('It ran.')")
    monkeypatch.chdir(run)
    monkeypatch.syspath_prepend(run)
    stored = checkpoint.read(run)
    stored["lfno"]["operator"] = "planted.Operator"
    torch.save(stored, run / "best.ckpt")
    with pytest.raises(lfno.InputError, match="never imports"):
        lfno.load(run)
    config = yaml.safe_load((run / "config.yaml").read_text())
    config["operator"]["class_path"] = "planted.Operator"
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    for command in (
        "test .",
        "predict . --input a.npz --output b.npz",
        "fit --ckpt_path last.ckpt",
    ):
        assert "LFNO_TRUST=planted" in refusal(command)


def test_a_preconditioned_fit_resumes_only_as_one(lfno_cli, refusal, tmp_path):
    small = "--task heat --data.samples 12 --data.steps 8 --data.batches_per_epoch 3"
    lfno_cli("fit", small, "--trainer.max_epochs 1 --run_dir", tmp_path)
    resume = "fit --trainer.max_epochs 2 --ckpt_path", tmp_path / "last.ckpt"
    assert "preconditioned" in refusal(*resume, "--model.precondition false")
    lfno_cli(*resume)
    assert json.loads((tmp_path / "metrics.json").read_text())["train/steps"] == 6


def test_a_fit_keeps_its_results_when_its_error_bars_fail(lfno_cli, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("lfno.inference.uncertainty.Uncertainty.of", lambda *_: 1 / 0)
    lfno_cli(FIT, "--trainer.max_epochs 1 --run_dir", tmp_path)
    assert lfno.load(tmp_path).metrics["test/rel_l2"] == error(tmp_path)
    assert "no error bars" in capsys.readouterr().err
