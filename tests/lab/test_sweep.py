import csv
import json
import os
import signal
import time
from dataclasses import replace

import pytest
import yaml

from lfno import InputError
from lfno.options import as_words
from lfno.reporting.run import Run
from lfno.runs import presets
from lfno.sweeps import agent
from lfno.sweeps.search import Search
from lfno.sweeps.space import Sweep
from lfno.sweeps.study import Outcome

TINY = "--operator=fno --data.samples=20 --data.steps=64 --data.batches_per_epoch=5"
TASKS = "duffing_c0", "duffing_c05", "pendulum_c05"
RATES = {"model.lr": {"values": [0.1]}}


def written(folder, **config):
    config = {"command": ["lfno", "fit", *TINY.split(), "${args}"], "method": "grid"} | config
    (folder / "sweep.yaml").write_text(yaml.safe_dump(config))
    return folder / "sweep.yaml"


def test_two_agents_are_killed_and_resume_with_no_trial_lost_or_repeated(
    lfno_cli, launch, tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    written(tmp_path, parameters={"task": {"values": ["none", *TASKS]}})
    command = "sweep sweep.yaml --agents 2 --output out --trainer.max_epochs=30"
    lfno_cli(command, "--count 2")
    finished = tmp_path / "out/trial-001/metrics.json"
    written_at = finished.stat().st_mtime_ns
    killed = launch(f"lfno {command}")
    while not (begun := list(tmp_path.glob("out/trial-00[23]/last.ckpt"))):
        assert killed.poll() is None, killed.stdout.read()
        time.sleep(0.02)
    os.killpg(killed.pid, signal.SIGKILL)
    killed.wait()
    assert list(tmp_path.glob("out/*/metrics.json")) == [finished]
    first_epoch = (curve := begun[0].with_name("curve.csv")).read_text().split()[1]
    lfno_cli(command)
    with (tmp_path / "out/leaderboard.csv").open() as file:
        *ranked, failed = csv.DictReader(file)
    assert sorted((x["task"], x["state"]) for x in ranked) == [(x, "finished") for x in TASKS]
    assert failed["state"] == "failed" and "no task 'none'" in failed["note"]
    errors = {
        x.read_config()["labels"]["task"]: x.read_metrics()["val/rel_l2"]
        for x in map(Run, tmp_path.glob("out/trial-*/"))
    }
    assert [x["task"] for x in ranked] == sorted(errors, key=errors.get)
    assert finished.stat().st_mtime_ns == written_at
    rows = curve.read_text().split()
    assert len(rows) == 31 and rows[1] == first_epoch  # With its time, so it did not start again.
    best = yaml.safe_load((tmp_path / "out/best.yaml").read_text())["labels"]["task"]
    assert best == ranked[0]["task"] and f"--task={best}" in capsys.readouterr().out


def pretend(search, error):
    """Run a search whose trials each score `error(options)` in every epoch, with no fit."""

    def fit(job):
        value = error(search.options(job.trial))
        job.run.write_config({"labels": {}, "operator": {}, "data": {"init_args": {"score": "x"}}})
        job.run.curve.write_text("val/x\n" + f"{value}\n" * 3)
        if search.is_hopeless(job):
            return Outcome("stopped")
        return job.run.write_metrics({"val/x": value})

    list(agent.work(search, fit))
    return [Outcome.of(trial) for trial in search.trials()]


def test_a_bayesian_search_closes_in_and_weak_trials_stop(tmp_path):
    rate = {"distribution": "log_uniform_values", "min": 1e-6, "max": 1}
    parameters = {"model": {"parameters": {"lr": rate}}}
    stopping = {"type": "hyperband", "min_iter": 2, "eta": 2}
    sweep = Sweep.read(
        written(tmp_path, method="bayes", parameters=parameters, early_terminate=stopping)
    )
    trials = pretend(
        Search(tmp_path / "out", sweep, 30),
        lambda options: max(options["model.lr"] / 0.01, 0.01 / options["model.lr"]),
    )
    assert sorted(x.value for x in trials[15:])[7] < 10  # At random the median is 30.
    best, *_, worst = sorted(trials[2:], key=lambda x: x.value)
    assert (best.state, worst.state) == ("finished", "stopped")
    assert trials[0].state == trials[1].state == "finished"  # They had too few rivals.
    table6 = Sweep.read(presets.CONFIGS / "sweeps" / "table6.yaml")
    for other in table6, replace(sweep, metric="val/rmse"), replace(sweep, goal="maximize"):
        with pytest.raises(InputError, match="another sweep"):
            Search(tmp_path / "out", other, 1)


def test_a_grid_sweep_takes_each_step_once_across_a_half_written_journal(tmp_path):
    rate = {"distribution": "q_uniform", "min": 0.1, "max": 0.7, "q": 0.1}
    sweep = Sweep.read(written(tmp_path, parameters={"model.lr": rate}))
    pretend(Search(tmp_path / "out", sweep, 3), lambda options: options["model.lr"])
    with (tmp_path / "out/.sweep/optuna.log").open("a") as journal:
        journal.write('{"op_code":')
    search = Search(tmp_path / "out", sweep, len(sweep.grid()))
    trials = pretend(search, lambda options: options["model.lr"])
    assert [x.value for x in trials] == [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7]


def test_the_stopped_and_failed_trials_of_format_1_are_kept(tmp_path):
    sweep = Sweep.read(written(tmp_path, method="random", parameters=RATES))
    records = Search(tmp_path / "out", sweep, 2).records
    (records / "optuna.log").unlink()
    identity = json.loads((records / "sweep.json").read_text())
    (records / "sweep.json").write_text(json.dumps(identity | {"format": 1}))
    outcomes = [Outcome("stopped", 0.5), Outcome("failed", note="It diverged.")]
    for number, outcome in enumerate(outcomes):
        trial = {"number": number, "drawn": {"model.lr": 0}} | outcome._asdict()
        (records / f"{number}.json").write_text(json.dumps(trial))
    search = Search(tmp_path / "out", sweep, 2)
    assert list(map(Outcome.of, search.trials())) == outcomes and search.claim() is None


def test_numbers_that_yaml_reads_as_text_serve_and_steps_are_round(tmp_path):
    rate = {"distribution": "q_uniform", "min": "1e-1", "max": 1, "q": "1e-1"}
    stopping = {"type": "hyperband", "min_iter": 0.5}
    sweep = Sweep.read(
        written(tmp_path, method="random", parameters={"lr": rate}, early_terminate=stopping)
    )
    assert sweep.parameters["lr"].value(0.31) == 0.3 and sweep.rungs[:3] == [1, 1, 4]


@pytest.mark.parametrize("name", presets.available("sweeps"))
def test_a_shipped_sweep_gives_options_that_fit_takes(lfno_cli, tmp_path, name):
    request = (
        Search(tmp_path, Sweep.read(presets.CONFIGS / "sweeps" / f"{name}.yaml"), 1).claim().request
    )
    words = [x.replace(" ", "") for x in [*as_words(request.chosen), *request.words()]]
    with pytest.raises(SystemExit, match="0"):
        lfno_cli("fit", *words, "--print_config")


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({}, "needs a `method` and `parameters`"),
        ({"parameters": {"model.lr": {"min": 0.1, "max": 1.0}}}, "a grid needs `values`"),
        ({"parameters": {"model.lr": {"min": 0.1}}}, "lacks 'max'"),
        ({"parameters": {"a": {"value": 1}}, "command": ["rm", "x"]}, "must run `lfno fit`"),
        ({"parameters": RATES, "metric": {"goal": "maximise"}}, "not maximise"),
        ({"parameters": RATES, "metric": "val/rmse"}, "`metric` must hold named entries"),
        (
            {"parameters": {"model.lr": {"min": 0.1, "max": float("inf")}}},
            "model.lr needs a finite",
        ),
        (
            {"parameters": {"a": {"distribution": "log_uniform_values", "min": 0, "max": 1}}},
            "for a",
        ),
        ({"parameters": RATES, "command": ["fit", "--ckpt_path=a.ckpt"]}, "`--ckpt_path` cannot"),
    ],
)
def test_a_bad_sweep_names_its_cause(refusal, tmp_path, config, cause):
    assert cause in refusal("sweep", written(tmp_path, **config))


@pytest.mark.parametrize("command", ["sweep", "grid"])
def test_a_file_that_is_not_yaml_gives_one_line_with_the_place(refusal, tmp_path, command):
    (tmp_path / "bad.yaml").write_text("method: grid\n```\n")
    message = refusal(command, tmp_path / "bad.yaml")
    assert "line 2, column 1" in message and message.count("\n") == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--trainer.devices 2", "one device"),
        ("--config two_cpu_ranks", "one device"),
        ("--run_dir there", "`--run_dir` cannot"),
    ],
)
def test_a_grid_refuses_once_what_none_of_its_fits_can_take(refusal, tmp_path, options, cause):
    message = refusal("grid table3 --task duffing_c05", TINY, options, "--output", tmp_path)
    assert message.count(cause) == 1 and not list(tmp_path.glob("*/config.yaml"))


def test_a_grid_knows_a_finished_fit_whose_numbers_were_spelled_otherwise(
    lfno_cli, tmp_path, capsys
):
    (tmp_path / "grid.yaml").write_text("{tasks: heat, operators: fno}")
    (tmp_path / "heat-fno-seed0").mkdir()
    (tmp_path / "heat-fno-seed0" / "metrics.json").touch()
    (tmp_path / ".grid").mkdir()
    (tmp_path / ".grid" / "heat-fno-seed0.json").write_text(
        '[{"operator": "fno", "recipe": "tuned", "task": "heat"},'
        ' ["--seed_everything=0", "--model.lr=1e-2"]]'
    )
    lfno_cli("grid", tmp_path / "grid.yaml", "--model.lr=0.01 --output", tmp_path)
    assert "finished already" in capsys.readouterr().out
