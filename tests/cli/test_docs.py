"""The manual's own examples."""

import re
import sys
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def python_block(page, containing):
    blocks = re.findall(
        r"```python\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL
    )
    return next(block for block in blocks if containing in block)


def test_an_own_equation_trains_from_the_users_folder(lfno_cli, tmp_path, monkeypatch, capsys):
    (tmp_path / "oscillator.py").write_text(python_block("data.md", "VanDerPol"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    lfno_cli(
        "fit --data.equation oscillator.VanDerPol --data.forcing Multisine --operator picard",
        "--data.samples 20 --data.steps 600 --trainer.max_epochs 1",
    )
    assert float(capsys.readouterr().out.split()[1]) < 1e-3


def test_the_lightning_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = python_block("python.md", "Trainer").replace("max_epochs=50", "max_steps=60")
    names = {}
    exec(code, names)
    assert names["trainer"].callback_metrics["test/rel_l2"] < 0.6
