"""What earlier releases stored still opens, predicts what it did, and resumes."""

import csv
import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose

import lfno

STORED = Path(__file__).parents[1] / "format_1"
PICTURES = {
    "basis": None,
    "constructed": None,
    "fno": None,
    "field_picard": "spectrum",
    "gated_lfno": "poles",
    "gated_lfno_field": "poles",
    "lno": "poles",
    "paper_lfno": "poles",
    "picard_ensemble": "bode",
    "picard_record": "bode",
    "picard_samples": "bode",
}


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Work in a copy, whose configs name their records by absolute paths, as a fit leaves them."""
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    for name in "picard_record", "picard_ensemble":
        config = tmp_path / name / "config.yaml"
        config.write_text(config.read_text().replace(" path: ", f" path: {tmp_path}/"))
    return tmp_path


def read(path):
    return json.loads(Path(path).read_text())


def printed_error(capsys):
    lines = capsys.readouterr().out.splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith("test/rel_l2"))


@pytest.mark.filterwarnings("ignore::lfno.ExtrapolationWarning")
@pytest.mark.parametrize("name", PICTURES)
def test_a_run_predicts_what_it_did(stored, lfno_cli, name):
    expected = read(f"{name}/expected.json")
    inputs = {role: np.array(values) for role, values in expected["inputs"].items()}
    tolerance = 1e-7 if "picard" in name else 1e-5
    assert_allclose(lfno.load(name).predict(**inputs), expected["response"], 0, tolerance)
    if name in ("picard_record", "picard_ensemble"):
        inputs = {"force": inputs["forcing"]}
    np.savez("new.npz", **inputs)
    lfno_cli(f"predict {name} --input new.npz --output out.npz")
    assert_allclose(np.load("out.npz")["response"], expected["response"], 0, tolerance)


@pytest.mark.filterwarnings("ignore::lfno.ExtrapolationWarning")
def test_a_run_still_gets_packed_numbers_as_they_are_stored(stored, lfno_cli):
    expected = read("picard_record/expected.json")
    with h5py.File("new.h5", "w") as file:
        file["force"] = expected["inputs"]["forcing"]
        file["force"].attrs.update(scale_factor=0.5, add_offset=1.0)
    lfno_cli("predict picard_record --input new.h5 --output out.npz")
    assert_allclose(np.load("out.npz")["response"], expected["response"], 0, 1e-7)


@pytest.mark.parametrize(("name", "picture"), PICTURES.items())
def test_a_run_scores_what_it_did_and_can_be_inspected(stored, lfno_cli, capsys, name, picture):
    lfno_cli("test", name)
    before = read(f"{name}/metrics.json")["test/rel_l2"]
    assert printed_error(capsys) == pytest.approx(before, rel=1e-3)
    if picture:
        lfno_cli("inspect", name)
        assert (stored / name / f"{picture}.png").is_file()


@pytest.mark.parametrize("name", [name for name in PICTURES if name != "constructed"])
def test_a_run_resumes_in_its_folder(stored, lfno_cli, name):
    before, rows = read(f"{name}/metrics.json"), Path(name, "curve.csv").read_text().split()
    lfno_cli(f"fit --ckpt_path {name}/last.ckpt --trainer.max_epochs 3")
    after = read(f"{name}/metrics.json")
    assert after["train/steps"] == before["train/steps"] * 3 // 2
    assert after["test/rel_l2"] < 1.2 * before["test/rel_l2"]
    with Path(name, "curve.csv").open() as file:
        epochs = list(csv.DictReader(file))
    assert [x["val/rel_l2"] for x in epochs[:-1]] == [x["val/rel_l2"] for x in csv.DictReader(rows)]


def test_a_constructed_operator_trains_on(stored, lfno_cli):
    lfno_cli(
        "fit --ckpt_path constructed/best.ckpt --run_dir on --trainer.max_epochs 1",
        "--data.batches_per_epoch 2",
    )
    before = read("constructed/metrics.json")["test/rel_l2"]
    assert read("on/metrics.json")["test/rel_l2"] < 2 * before


@pytest.mark.parametrize("name", ["lfno", "picard"])
def test_a_run_of_the_first_release_predicts_and_resumes(stored, lfno_cli, name):
    forcing = 0.3 * np.sin(0.05 * np.arange(64))[None, None]
    response = lfno.load(f"{name}/last.ckpt").predict(forcing)[0, 0]
    assert_allclose(response, read(f"{name}/expected.json"), atol=1e-5)
    lfno_cli(f"fit --trainer.max_epochs 3 --ckpt_path {name}/last.ckpt")
    assert len(Path(name, "curve.csv").read_text().split()) == 4


def test_generated_data_is_read(stored, lfno_cli, capsys):
    lfno_cli("test fno --task file --data.path generated.npz")
    assert printed_error(capsys) == pytest.approx(read("fno/metrics.json")["test/rel_l2"], rel=1e-3)


def test_a_sweep_keeps_its_trials_and_finishes_a_broken_one(stored, lfno_cli):
    def leaderboard():
        with Path("sweep/leaderboard.csv").open() as file:
            return list(csv.reader(file))

    before, first = leaderboard(), Path("sweep/trial-000/metrics.json").read_bytes()
    broken = Path("sweep/.sweep/1.json")
    broken.write_text(json.dumps(read(broken) | {"state": "running", "value": None}))
    lfno_cli("sweep sweep.yaml --count 3 --output sweep")
    after = leaderboard()
    assert len(after) == 4 and all(row in after for row in before)
    assert Path("sweep/trial-000/metrics.json").read_bytes() == first
    assert Path("sweep/trial-002/metrics.json").is_file()


def test_a_grid_skips_resumes_and_starts_its_fits(stored, lfno_cli, capsys):
    results = [Path(f"grid/duffing_c05-fno-seed{seed}/metrics.json") for seed in range(3)]
    finished, broken = results[0].read_bytes(), read(results[1])
    results[1].unlink()
    lfno_cli("grid grid.yaml --output grid")
    assert results[0].read_bytes() == finished and results[2].is_file()
    assert read(results[1])["test/rel_l2"] == pytest.approx(broken["test/rel_l2"], rel=1e-4)
    lfno_cli("compare grid")
    assert "fno" in capsys.readouterr().out and Path("report/report.html").is_file()
