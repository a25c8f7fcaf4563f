"""The tutorial, block by block, with the figures that it prints."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from lfno.cli.main import main

ROOT = Path(__file__).parents[2]
NUMBER = r"\d+\.\d+(?:e[+-]\d+)?"


def run(words):
    if words[0] == "lfno":
        main(words[1:])
    elif words[0] == "python":
        runpy.run_path(str(ROOT / words[1]))
    else:
        result = subprocess.run(words, capture_output=True, text=True, check=True)
        assert not result.stderr
        print(result.stdout)


def figure(text, label):
    return float(re.search(rf"^\s*{label}\s+({NUMBER})", text, re.MULTILINE)[1])


def test_the_tutorial_runs_and_prints_what_it_says(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "rig", raising=False)
    page, names = (ROOT / "docs/tutorial.md").read_text("utf-8"), {}
    for language, block in re.findall(r"```(sh|python|c)\n(.*?)```", page, re.DOTALL):
        if language == "sh":
            for line in block.replace("\\\n", " ").splitlines():
                run(shlex.split(line))
        elif named := re.match(r"(?:#|/\*) (\w+\.\w+)", block):
            Path(named[1]).write_text(block)
        else:
            exec(block, names)
    del sys.modules["rig"]

    printed = capsys.readouterr().out
    assert re.findall(r"^verdict +(\w+)", printed, re.MULTILINE) == ["good"] * 3
    assert "The physics alone suffices" in printed and 0.86 < names["held"] < 0.94
    for label in "test/nrmse", f"{NUMBER} rad/s", "mass", "stiffness", "cubic", "position:":
        assert figure(printed, label) == pytest.approx(figure(page, label), rel=0.02), label
    assert "position_high" in Path("response.csv").read_text() and Path("plant.fmu").exists()
    assert all((ROOT / "docs" / image).exists() for image in re.findall(r"\((images/.*?)\)", page))
