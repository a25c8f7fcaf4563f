"""`lfno predict` on long records."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.signal
import torch
from timing import seconds_of

from sections.solvers import fitted

_STEPS = 10**6, 10**7
_COMMAND = "from lfno.cli.main import main; main(); print(open('/proc/self/status').read())"


def records(_: torch.device) -> None:
    """Whole commands on one and on ten million steps, with their peak resident memory."""
    force = scipy.signal.lfilter([0.3], [1, -0.7], np.random.default_rng(0).normal(size=10**7))
    position = np.tanh(scipy.signal.lfilter([0.1], [1, -1.6, 0.7], force[:20_000]))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.savez(folder / "rig.npz", force=force[: len(position)], position=position)
        options = {"data.path": folder / "rig.npz", "data.spacing": 1, "trainer.max_steps": 1}
        options |= {"data.inputs": "force", "data.outputs": "position"}
        fitted("file", "lfno", options, folder / "lfno")
        fitted("file", "picard", options | {"model.search_budget": 2}, folder / "picard")
        for steps in _STEPS:
            np.save(folder / "force.npy", force[:steps])
            table = pd.DataFrame({"force": force[:steps]})
            table.to_csv(folder / "force.csv", index=False, float_format="%.6f")
            for operator, kind in (("picard", "npy"), ("picard", "csv"), ("lfno", "npy")):
                label = f"{operator}, {steps:,} steps, .{kind}"
                print(
                    f"{label:52}", _predict(folder / operator, folder / f"force.{kind}"), flush=True
                )


def _predict(run: Path, source: Path) -> str:
    target, finished = source.with_stem("predicted"), []
    words = [sys.executable, "-c", _COMMAND, "predict", run, "--input", source, "--output", target]
    seconds = seconds_of(
        lambda: finished.append(subprocess.run(words, check=True, capture_output=True, text=True))
    )
    target.unlink()
    peak = int(re.findall(r"VmHWM:\s*(\d+)", finished[0].stdout)[0])
    return f"{seconds:.1f} s, {peak * 1024 / 1e6:.0f} MB"
