import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import yaml

import lfno
from lfno.data import DataSpec, Trajectories
from lfno.reporting import costs, overlays
from lfno.reporting.comparison import group
from lfno.reporting.evaluation import Evaluation
from lfno.reporting.run import Run
from lfno.training import Blueprint

MARKUP = "<script>[bold]$x_^$"
BRIEF = {"data.samples": 20, "data.batches_per_epoch": 2, "trainer.max_epochs": 2}
GRID = [
    {
        "tasks": "duffing_c05",
        "operators": ["lno"],
        "seeds": [0, 1],
        "options": BRIEF | {"data.steps": 64},
        "variants": {MARKUP: {"operator.width": 3}, "wide": {"operator.width": 5}},
    },
    {
        "tasks": ["heat", "brusselator_2d"],
        "operators": ["lfno"],
        "options": BRIEF | {"data.steps": 8, "data.equation.points": 7},
    },
]


@pytest.fixture(scope="module")
def grid(tmp_path_factory, lfno_cli):
    folder = tmp_path_factory.mktemp("grid")
    (folder / "grid.yaml").write_text(yaml.safe_dump(GRID))
    lfno_cli("grid", folder / "grid.yaml", "--output", folder / "runs")
    return folder


def test_a_grid_skips_finished_runs_and_completes_broken_ones(grid, lfno_cli, refusal, capsys):
    resumable, barely_begun = sorted((grid / "runs").glob("*wide*"))
    expected = [
        json.loads((run / "metrics.json").read_text())["test/rel_l2"]
        for run in (resumable, barely_begun)
    ]
    for path in (
        resumable / "metrics.json",
        barely_begun / "metrics.json",
        barely_begun / "last.ckpt",
    ):
        path.unlink()
    lfno_cli("grid", grid / "grid.yaml", "--output", grid / "runs")
    assert capsys.readouterr().out.count("finished already") == 4
    assert [
        json.loads((run / "metrics.json").read_text())["test/rel_l2"]
        for run in (resumable, barely_begun)
    ] == expected
    message = refusal(
        "grid", grid / "grid.yaml", "--task heat --model.lr 1 --output", grid / "runs"
    )
    assert "other options" in message and "1 of 1 runs failed" in message


def test_the_report_averages_seeds_and_keeps_names_as_text(
    grid, lfno_cli, tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(grid / "runs" / "heat-lfno-seed0", "=cmd()")
    lfno_cli("compare =cmd()", *sorted((grid / "runs").glob("[bd]*")), "--output report")
    assert MARKUP in capsys.readouterr().out
    page = (tmp_path / "report" / "report.html").read_text()
    assert "<script>" not in page and "&lt;script&gt;" in page
    assert page.count('src="data:image/png') == len(list(tmp_path.glob("report/*.png"))) == 11
    for picture in tmp_path.glob("report/*.png"):
        content = picture.with_suffix(".pdf").read_bytes()
        assert content.startswith(b"%PDF") and b"/Type3" not in content
    summary, runs = (
        list(csv.DictReader((tmp_path / "report" / name).read_text().splitlines()))
        for name in ("summary.csv", "runs.csv")
    )
    assert runs[0]["run"] == "'=cmd()"
    errors = [float(row["test/rel_l2"]) for row in runs if row["model"] == "lno wide"]
    (row,) = (row for row in summary if row["model"] == "lno wide")
    assert (float(row["test/rel_l2"]), float(row["test/rel_l2 sd"])) == pytest.approx(
        (np.mean(errors), np.std(errors, ddof=1))
    )


def test_fields_show_the_truth_once_and_errors_on_one_scale_with_time_place_and_units(grid):
    (contest,) = group([Run(grid / "runs" / "heat-lfno-seed0")])
    truth, units = np.zeros((1, 1, 4, 5, 6)), {"axes": ["s", "mm", "mm"], "response": ["K"]}
    truth[0, 0, :, 2, 3] = np.arange(4)
    counted = np.array([[False, True, True, True]])
    exact = Evaluation(truth, truth, np.ones(1), np.ones(1), (0.5, 2, 3), ["T"], counted, units)
    contest.entries = [
        replace(contest.entries[0], name=name, evaluation=replace(exact, prediction=truth + error))
        for name, error in {"fine": 2e-5, "coarse": 0.2}.items()
    ]
    figures = dict(overlays.figures(contest))
    planes = {axes.get_title(): axes for axes in figures["fields"].axes if axes.images}
    names = "(a) truth", "(b) fine", "(c) coarse", "(d) error of fine", "(e) error of coarse"
    assert list(planes) == [f"{name}\nsample 0, t = 1.5 s" for name in names]
    scales = [axes.images[0].get_clim() for axes in planes.values()]
    assert scales == [(0, 3)] * 3 + [pytest.approx((1e-5, 1))] * 2
    assert {(x.get_xlabel(), x.get_ylabel()) for x in planes.values()} == {("x (mm)", "y (mm)")}
    assert figures["fields"].axes[-1].get_ylabel() == "absolute error in T (K)"
    above, _ = figures["trajectories"].axes
    assert above.get_title().endswith("x = 4 mm, y = 9 mm")
    assert above.lines[0].get_xydata().tolist() == [[0.5, 1], [1, 2], [1.5, 3]]
    assert not exact.has_the_truth_of(replace(exact, truth=truth + 1))


def test_compare_refuses_what_is_no_run(refusal, tmp_path):
    assert "not a run folder" in refusal("compare", tmp_path)


def test_a_field_predicts_on_a_finer_grid_of_the_same_domain_only(grid):
    surrogate = lfno.load(grid / "runs" / "heat-lfno-seed0")
    step, width = surrogate.spec.spacing
    x, t = np.linspace(0, 1, 13), np.linspace(0, 1, 15)[:, None]
    forcing = (np.cos(np.pi * x) * (1 + t))[None, None]
    fine = surrogate.predict(forcing, spacing=(step / 2, width / 2), return_in_range=True)[0]
    coarse = surrogate.predict(forcing[..., ::2, ::2], return_in_range=True)[0]
    assert np.linalg.norm(fine[..., ::2, ::2] - coarse) < 0.05 * np.linalg.norm(coarse)
    with pytest.raises(lfno.InputError, match="space axis 1"):
        surrogate.predict(forcing, spacing=(step / 2, width))


def test_costs_of_the_paper_size_fno():
    sample = Trajectories(*torch.randn(2, 1, 1, 2048))
    measured = costs.measure(
        lfno.Surrogate(Blueprint(lfno.FNO), DataSpec.of(sample, (0.01,))), sample, (0.01,)
    )
    # The lift is folded into the first layer's weights, so that reads the input, the time and 1.
    reads, folding = 3 + 3 * 4, 3 * 4 * (4 * 32 + 4)
    by_point = reads * (4 + 32) + 4 * 4 * 32 + 5 * 128
    assert measured.multiply_accumulates == 2048 * by_point + reads * 4 * 16 * 4 + folding
    assert measured.parameters == 12 + 4 * (256 + 20) + 769
    assert 4 * 4 * 2048 * 4 / 1e6 < measured.megabytes < 1
