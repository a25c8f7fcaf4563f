import csv
import os
import signal
import time

import pytest
import yaml

from lfno import InputError
from lfno.cli import presets
from lfno.sweeps.ledger import Ledger
from lfno.sweeps.space import Sweep

TINY = (
    "--task=duffing_c05 --operator=fno --data.samples=20 --data.steps=64 --data.batches_per_epoch=5"
)


def written(folder, **config):
    config = {"command": ["lfno", "fit", *TINY.split(), "${args}"], "method": "grid"} | config
    (folder / "sweep.yaml").write_text(yaml.safe_dump(config))
    return folder / "sweep.yaml"


def test_two_agents_are_killed_and_resume_with_no_trial_lost_or_repeated(launch, finish, tmp_path):
    written(tmp_path, parameters={"model.lr": {"values": [-1, 1e-5, 0.01, 0.003]}})
    command = "lfno sweep sweep.yaml --agents 2 --output out --trainer.max_epochs=30"
    first = launch(command)
    while not (tmp_path / "out/trial-002/last.ckpt").exists():
        assert first.poll() is None, first.stdout.read()
        time.sleep(0.02)
    os.killpg(first.pid, signal.SIGKILL)
    done = {x: x.stat().st_mtime_ns for x in tmp_path.glob("out/*/metrics.json")}
    assert tmp_path / "out/trial-002/metrics.json" not in done
    output = finish(command)
    with (tmp_path / "out/leaderboard.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [(row["model.lr"], row["state"]) for row in rows] == [
        ("0.01", "finished"), ("0.003", "finished"), ("1e-05", "finished"), ("-1", "failed"),
    ]  # fmt: skip
    assert "lr > 0" in rows[-1]["note"] and "--model.lr=0.01" in output
    assert done == {x: x.stat().st_mtime_ns for x in done}
    assert len((tmp_path / "out/trial-002/curve.csv").read_text().split()) == 31
    assert (
        yaml.safe_load((tmp_path / "out/best.yaml").read_text())["model"]["init_args"]["lr"] == 0.01
    )


def test_a_bayesian_search_closes_in_and_a_weak_trial_stops(tmp_path):
    parameters = {
        "model": {
            "parameters": {"lr": {"distribution": "log_uniform_values", "min": 1e-6, "max": 1}}
        }
    }
    stopping = {"type": "hyperband", "min_iter": 2, "eta": 2}
    sweep = Sweep.read(
        written(tmp_path, method="bayes", parameters=parameters, early_terminate=stopping)
    )
    ledger = Ledger(tmp_path / "out", sweep, 30)
    while claimed := ledger.claim():
        trial, lock = claimed
        rate = ledger.options(trial)["model.lr"]
        trial.state, trial.value = "finished", max(rate / 0.01, 0.01 / rate)
        ledger.run(trial).folder.mkdir()
        ledger.run(trial).curve.write_text("val/rel_l2\n" + f"{trial.value}\n" * 3)
        ledger.record(trial)
        lock.release()
    trials = ledger.trials()
    assert sorted(x.value for x in trials[15:])[7] < 10  # At random the median is 30.
    best, *_, worst = sorted(trials, key=lambda x: x.value)
    assert ledger.should_stop(worst) and not ledger.should_stop(best)
    with pytest.raises(InputError, match="another sweep"):
        Ledger(tmp_path / "out", Sweep.read(presets.CONFIGS / "sweeps" / "table6.yaml"), 1)


@pytest.mark.parametrize("name", presets.available("sweeps"))
def test_a_shipped_sweep_gives_options_that_fit_takes(lfno_cli, tmp_path, name):
    from lfno.options import as_words

    ledger = Ledger(tmp_path, Sweep.read(presets.CONFIGS / "sweeps" / f"{name}.yaml"), 1)
    words = [x.replace(" ", "") for x in as_words(ledger.options(ledger.claim()[0]))]
    with pytest.raises(SystemExit, match="0"):
        lfno_cli("fit", *ledger.sweep.arguments, *words, "--print_config")


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({}, "needs a `method` and `parameters`"),
        ({"parameters": {"model.lr": {"min": 0.1, "max": 1.0}}}, "a grid needs `values`"),
        ({"parameters": {"model.lr": {"min": 0.1}}}, "lacks 'max'"),
        ({"parameters": {"a": {"value": 1}}, "command": ["rm", "x"]}, "must run `lfno fit`"),
    ],
)
def test_a_bad_sweep_names_its_cause(refusal, tmp_path, config, cause):
    assert cause in refusal("sweep", written(tmp_path, **config))
