import errno
import json
import logging
import re
import socket
import sys

import numpy as np
import pytest
import wandb
import yaml

import lfno
from datamodules import FileData
from lfno.identify.rigs.method import RigMethod
from lfno.options import from_python_spellings
from lfno.reporting.dashboard import workspace
from lfno.reporting.run import Run
from lfno.runs import auto, presets
from lfno.runs.experiment import Experiment
from lfno.runs.request import Request
from lfno.training import tracking
from lfno.training.metrics import relative_errors

TINY = "--data.samples=20 --data.steps=64 --data.batches_per_epoch=3 --trainer.max_epochs=2"


@pytest.fixture
def set_wandb(monkeypatch, tmp_path):
    """Give this process other W&B variables for one test. W&B reads them once until a teardown."""

    def change(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        wandb.teardown()

    monkeypatch.chdir(tmp_path)
    yield change
    wandb.teardown()


def read_back(finish, folder):
    return list(map(json.loads, finish(f"wandb leet inspect --json {folder}").splitlines()))


def started_as(finish, folder):
    return next(record["run"] for record in read_back(finish, folder) if "run" in record)


def test_an_offline_run_has_all_that_the_dashboard_names_and_resumes_as_itself(
    lfno_cli, set_wandb, finish, tmp_path
):
    set_wandb(WANDB_MODE="offline")
    lfno_cli(f"fit --task duffing_c05 --operator fno {TINY} --log_checkpoint true --run_dir run")
    (folder,) = (tmp_path / "run" / "wandb").glob("offline-run-*")
    records = finish(f"wandb leet inspect --json {folder}")
    run = json.loads(finish(f"wandb leet summary {folder}"))
    assert run["config"]["operator.width"] == 16 and run["config"]["task"] == "duffing_c05"
    assert "tuned/fno/duffing_c05" in records and "best.ckpt" in records
    panels = [
        panel for section in workspace("lab", "lfno", "view").sections for panel in section.panels
    ]
    rows = [x["history"]["item"] for x in map(json.loads, records.splitlines()) if "history" in x]
    for panel in panels:
        if hasattr(panel, "y"):
            assert sum({panel.x, *panel.y} <= row.keys() for row in rows) == 2
        else:
            assert set(getattr(panel, "metrics", None) or panel.media_keys) <= run["summary"].keys()
    assert len(panels) > 12 and len(list(folder.glob("files/media/images/*.png"))) == len(
        tracking.PICTURES
    )

    lfno_cli("fit --ckpt_path run/last.ckpt --trainer.max_epochs 3")
    assert len({x.name.rpartition("-")[2] for x in folder.parent.glob("offline-run-*")}) == 1
    resumed = max(folder.parent.glob("offline-run-*"))
    assert started_as(finish, resumed).get("resume") and not started_as(finish, folder).get(
        "resume"
    )
    lfno_cli("compare run --wandb")
    assert list(tmp_path.glob("report/wandb/offline-run-*/files/media/table/comparison*"))


def test_a_grids_auto_fit_is_one_run_with_one_curve_and_the_winners_scores(
    lfno_cli, set_wandb, finish, tmp_path, monkeypatch
):
    set_wandb(WANDB_MODE="offline")
    monkeypatch.setattr(RigMethod, "budget", lambda self: 1e-6)  # So that LFNO is tried.
    monkeypatch.setattr(auto, "MARGIN", 0)  # And loses.
    (tmp_path / "grid.yaml").write_text("{tasks: duffing_c05, operators: auto}")
    lfno_cli(f"grid grid.yaml {TINY} --data.step 0.1 --data.forcing Multisine --output runs")
    (folder,) = tmp_path.glob("runs/**/offline-run-*")
    run, records = Run(folder.parents[1]), read_back(finish, folder)
    rows = [x["history"]["item"] for x in records if "history" in x]
    curve, metrics = run.read_curve(), run.read_metrics()
    for name in (*tracking.AXES, "val/rel_l2"):
        logged = [float(row[name]) for row in rows if "val/rel_l2" in row]
        assert logged == pytest.approx(curve[name], rel=1e-5)
    summary = json.loads(finish(f"wandb leet summary {folder}"))["summary"]
    assert len(metrics["auto/tried"]) == 2 and summary["auto/chosen"] == "picard"
    for name in ("val/rel_l2", "test/rel_l2"):
        assert summary[name] == pytest.approx(metrics[name])


def test_a_sweeps_stepping_curve_compares_with_another_fits(lfno_cli, set_wandb, finish, tmp_path):
    set_wandb(WANDB_MODE="offline")
    fit = "fit --task=kdv --operator=fno --data.samples=12 --data.steps=6 --data.history=2"
    words = [*fit.split(), *TINY.split()[2:]]
    sweep = {"command": ["lfno", *words, "${args}"], "method": "grid"}
    sweep["parameters"] = {"model.stepping": {"values": [True]}}
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    lfno_cli("sweep sweep.yaml --output out")
    lfno_cli(*words, "--model.stepping false --run_dir out/whole")
    curves = {}
    for folder in tmp_path.glob("out/*/wandb/offline-run-*"):
        rows = [x["history"]["item"] for x in read_back(finish, folder) if "history" in x]
        run = Run(folder.parents[1])
        surrogate, curve = lfno.load(run.folder), run.read_curve()
        for name in (*tracking.AXES, "val/rel_l2"):
            logged = [float(row[name]) for row in rows if "val/rel_l2" in row]
            assert logged == pytest.approx(curve[name], rel=1e-5)
        validation = Experiment(Request(), run).datamodule.splits.validation[:]
        whole = relative_errors(surrogate.respond(validation).detach(), validation).mean()
        assert curve["val/rel_l2"].min() == pytest.approx(float(whole), rel=1e-3)
        curves[bool(surrogate.spec.stepping)] = curve
    assert curves[True]["step"].tolist() == curves[False]["step"].tolist() == [3, 6]
    assert yaml.safe_load((tmp_path / "out/best.yaml").read_text())["model"]["init_args"][
        "stepping"
    ]


def test_a_fit_of_a_users_file_sends_options_and_scores_alone(
    lfno_cli, set_wandb, finish, tmp_path, monkeypatch
):
    monkeypatch.setattr(socket, "gethostname", lambda: "secret-host")
    set_wandb(WANDB_MODE="offline")
    force = np.random.default_rng(0).normal(size=(12, 1, 64))
    np.savez("rig.npz", forcing=force, response=731_000 + force.cumsum(2), spacing=0.1)
    fit = "fit --task file --operator fno --data.batches_per_epoch 3 --trainer.max_epochs 2"
    lfno_cli(fit, "--run_dir", tmp_path / "run", "--data.path", tmp_path / "rig.npz")
    (folder,) = tmp_path.glob("run/wandb/offline-run-*")
    records = read_back(finish, folder)
    assert not {"environment", "stats", "output", "outputRaw"} & set().union(*records)
    text = json.dumps(records)
    assert str(tmp_path).encode() not in next(folder.glob("*.wandb")).read_bytes()
    assert "rig.npz" in text and "test/rel_l2" in text and "model.lr" in text
    assert not re.search(rf"{tmp_path}|{sys.prefix}|secret-host|(?<![\d.])73\d{{4}}\b", text)
    assert not list(folder.glob("files/*"))

    lfno_cli(fit, "--data.path rig.npz --log_pictures true --run_dir shown")
    assert list(tmp_path.glob("shown/wandb/offline-run-*/files/media/images/prediction*"))


@pytest.mark.parametrize(
    ("task", "options", "shipped"),
    [
        ("heat", {"data.samples": 9, "data.forcing": "Multisine"}, True),
        ("ode", {"data.equation.function": f"{__name__}.lag"}, False),
        ("silverbox", {"data.path": "silverbox.mat"}, True),
        ("silverbox", {"data.path": "mine.mat"}, False),
        ("silverbox", {"data.path": "silverbox.mat", "data.outputs": "mine"}, False),
    ],
)
def test_only_a_shipped_tasks_own_data_is_pictured(monkeypatch, task, options, shipped):
    monkeypatch.setattr(FileData, "tags", set())  # So that no file is needed.
    monkeypatch.setattr(FileData, "score", "nrmse")
    experiment = Experiment(Request({"task": task}).with_options(options))
    assert presets.may_be_pictured(experiment.as_dict()) == shipped


def lag(t, y, f):
    return f - y


def test_a_fit_within_the_callers_run_leaves_it_open_and_whole(set_wandb, tmp_path):
    set_wandb(WANDB_MODE="offline")
    options = dict(word[2:].split("=") for word in TINY.split())
    settings = {"x_disable_machine_info": True, "x_disable_meta": True, "x_disable_stats": True}
    with wandb.init(config={"task": "mine"}, settings=settings) as theirs:
        lfno.fit(task="duffing_c05", operator="fno", run_dir="run", options=options)
        theirs.log({"after": 1})
        assert wandb.run is theirs and dict(theirs.config) == {"task": "mine"}
        assert theirs.summary["after"] == 1 and "test/rel_l2" not in dict(theirs.summary)
    assert list(tmp_path.glob("run/wandb/offline-run-*/*.wandb"))


def test_a_log_that_cannot_be_written_prints_no_traceback(set_wandb, tmp_path, monkeypatch, capsys):
    def full(handler, record):
        raise OSError(errno.ENOSPC, "No space left on device")

    set_wandb(WANDB_MODE="offline")
    monkeypatch.setattr(logging, "raiseExceptions", True)
    monkeypatch.setattr(logging.FileHandler, "format", full)
    tracking.start(tmp_path, ["label"]).finish()
    assert "Traceback" not in capsys.readouterr().err


def test_the_dashboard_is_saved_on_a_server(finish, stand_in):
    assert "/lab/lfno?nw=" in finish("lfno dashboard", **stand_in.environment)
    (saved,) = (x for x in stand_in.requests if "upsertView" in x["query"])
    assert "val/rel_l2 against seconds" in saved["variables"]["spec"]


def test_the_real_agent_runs_a_shipped_sweep_and_its_values_reach_the_model(
    finish, stand_in, tmp_path
):
    path = presets.CONFIGS / "sweeps" / "duffing.yaml"
    finish(f"wandb sweep --project lfno {path}", **stand_in.environment)
    sweep = yaml.safe_load(path.read_text())
    assert (
        yaml.safe_load(stand_in.requests[-1]["variables"]["config"])["command"] == sweep["command"]
    )
    sweep["command"][1:1] = ["WANDB_MODE=offline"]  # The stand-in takes no runs.
    sweep["command"][-1:-1] = TINY.split()
    values = {
        "model.lr": 1e-05,
        "model.decoupled_weight_decay": False,
        "model.weight_decay": 0.0,
        "operator.width": 8.0,
        "operator.layers": 3,
        "operator.modes": [2],
        "trainer.gradient_clip_val": None,
    }
    assert values.keys() == sweep["parameters"].keys()
    two_ranks = values | {"trainer.devices": 2, "operator.width": 24.0}
    stand_in.sweep = yaml.safe_dump(sweep)
    stand_in.trials = [
        {
            "type": "run",
            "run_id": f"run{k}",
            "program": "lfno",
            "args": {name: {"value": x} for name, x in trial.items()},
        }
        for k, trial in enumerate([values, two_ranks])
    ]
    output = finish("wandb agent --count 2 lab/lfno/abc", **stand_in.environment)
    folders = [tmp_path / name for name in re.findall(r"run folder +(\S+)", output)]
    assert [lfno.load(x).operator.lift.out_features for x in folders] == [8, 24], output
    stored = lfno.inference.checkpoint.read(folders[0] / "last.ckpt")
    assert stored["state_dict"]["surrogate.operator.in_time.departure"].shape == (3 * 8, 2, 2)
    group = stored["optimizer_states"][0]["param_groups"][0]
    assert group["decoupled_weight_decay"] is False and 0 < group["lr"] < 1e-5
    assert (
        yaml.safe_load((folders[0] / "config.yaml").read_text())["trainer"]["gradient_clip_val"]
        is None
    )
    assert [(x / "wandb" / "id").read_text() for x in folders] == ["run0", "run1"]


@pytest.mark.parametrize(
    ("word", "path", "value"),
    [
        ("--operator.states=None", "operator.init_args.states", None),
        ("--operator.general=False", "operator.init_args.general", False),
        ("--operator.units=(1.0, 2, 3)", "operator.init_args.units", [1, 2, 3]),
        ("--operator.interpolation=None", "operator.init_args.interpolation", None),
        ("--data.outputs=None", "data.init_args.outputs", None),
        ("--data.batches_per_epoch=None", "data.init_args.batches_per_epoch", None),
        ("--data.test_forcing=None", "data.init_args.test_forcing", None),
        ("--data={'equation': {'damping': 2.0}}", "data.init_args.equation.init_args.damping", 2.0),
        ("--seed_everything=3.0", "seed_everything", 3),
    ],
)
def test_pythons_spellings_reach_nested_options(capsys, word, path, value):
    earlier = [
        "--operator.states=3",
        "--operator.interpolation=hold",
        "--data.outputs=v",
        "--data.test_forcing=Chirp",
    ]
    with pytest.raises(SystemExit, match="0"):
        lfno.cli.main.main(
            ["fit", "--task=duffing_c05", "--operator=picard", *earlier, word, "--print_config"]
        )
    config = yaml.safe_load(capsys.readouterr().out)
    for key in path.split("."):
        config = config[key]
    assert config == value


def test_names_and_shares_keep_their_spelling():
    words = ["--data.inputs=1.0", "--run_dir=None", "--trainer.limit_val_batches=1.0"]
    assert from_python_spellings(words) == words
