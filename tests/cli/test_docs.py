"""The manual's own examples."""

import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.signal

from datamodules.files.writers import write_arrays
from lfno.cli.main import main

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def python_block(page, containing):
    return next(block for block in blocks(page, "python") if containing in block)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("lfno ")]


def tiny_budget(words):
    budget = "--trainer.max_steps 1"
    budget += " --model.search_budget 0.05" * ("picard" in words)
    budget += " --data.samples 8" * ("--data.path" not in words)
    return budget.split() if words[0] == "fit" else []


@pytest.fixture(autouse=True)
def in_the_users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_the_readmes_commands_run(capsys):
    time, force = 0.01 * np.arange(6000), np.random.default_rng(0).normal(size=6000)
    position = scipy.signal.lfilter([0, 0.3], [1, -0.7], force)
    every = commands("README.md")
    for name in {x for words in every for x in words if re.fullmatch(r"(rig|new)\.\w+", x)}:
        write_arrays(Path(name), {"time": time, "force": force, "position": position})
    for words in every:
        main(words + tiny_budget(words))
        assert "--output" not in words or Path(words[words.index("--output") + 1]).exists()
    fits = sum(words[0] == "fit" for words in every)
    printed = capsys.readouterr().out
    assert printed.count("run folder") >= fits > 0
    assert len(re.findall(r"^verdict +(good|rough|failed)$", printed, re.MULTILINE)) >= fits


def test_own_functions_train_from_the_users_folder(capsys):
    Path("systems.py").write_text(python_block("docs/equations.md", "def burgers"))
    for words in commands("docs/equations.md")[:2]:
        main([*words, *tiny_budget(words), "--data.steps", "20"])
    assert capsys.readouterr().out.count("test/rel_l2") == 2


def test_an_own_equation_trains_from_the_users_folder(lfno_cli, capsys):
    Path("oscillator.py").write_text(python_block("docs/equations.md", "VanDerPol"))
    lfno_cli(
        "fit --data.equation oscillator.VanDerPol --data.forcing Multisine --operator picard",
        "--data.samples 20 --data.steps 600 --trainer.max_epochs 1",
    )
    assert float(capsys.readouterr().out.split()[1]) < 1e-3


def test_the_fit_on_arrays_runs():
    names = {}
    exec(python_block("docs/python.md", "lfno.fit("), names)
    assert names["surrogate"].metrics["test/rel_l2"] < 5e-3


def test_the_lightning_example_runs():
    code = python_block("docs/python.md", "Trainer").replace("max_epochs=50", "max_steps=60")
    names = {}
    exec(code, names)
    assert names["trainer"].callback_metrics["test/rel_l2"] < 0.6
