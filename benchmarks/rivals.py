"""How soon `picard` reaches the best error that jax-sysid or deepSI reach in five minutes.

    python -m venv peers && peers/bin/pip install jax-sysid deepSI h5py platformdirs pyyaml
    python benchmarks/rivals.py DATA --python peers/bin/python

Times are CPU seconds on one thread. Each package's best model is chosen on validation data.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import torch
from accuracy.case import Case
from accuracy.fitting import Fitted
from accuracy.learners import LEARNERS, SIZES, errors_of, load
from accuracy.worker import ONE_THREAD

BUDGETS = 2, 4, 8, 16, 32, 64
XLA_ON_ONE_THREAD = {"XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false"}
Row = dict[str, float]


def peer(arguments: argparse.Namespace, learner: str, name: str) -> Row:
    """Return a peer's last row, which has its least validation error."""
    words = [learner, name, arguments.data.resolve(), str(arguments.seconds)]
    printed = subprocess.check_output(
        [arguments.python.absolute(), "-m", "accuracy.learners", *words],
        cwd=Path(__file__).parent,
        env=os.environ | ONE_THREAD | XLA_ON_ONE_THREAD,
        stderr=subprocess.DEVNULL,
    )
    return json.loads(printed.splitlines()[-1])


def ours(case: Case, budget: float) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        started = time.process_time()
        fitted = Fitted(case, "picard", 0, Path(folder), {"model.search_budget": budget})
        seconds = time.process_time() - started
    return {"seconds": seconds} | errors_of(case, lambda record: fitted.predict([record])[0])


def show(name: str, method: str, row: Row) -> None:
    cells = ", ".join(f"{key} {value:.3g}" for key, value in row.items())
    print(f"RESULT {name}, {method}: {cells}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--python", type=Path, required=True, help="of the peers' environment")
    parser.add_argument("--seconds", type=float, default=300, help="for each peer on each set")
    parser.add_argument("--sets", nargs="+", default=list(SIZES), choices=list(SIZES))
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    ours(load(arguments.sets[0], arguments.data), BUDGETS[0])  # Loads the kernels.
    for name in arguments.sets:
        case, rows = load(name, arguments.data), []
        for learner in LEARNERS:
            rows.append(peer(arguments, learner, name))
            show(name, learner, rows[-1])
        for budget in BUDGETS:
            show(name, f"picard with a budget of {budget}", row := ours(case, budget))
            if row["validation"] <= min(other["validation"] for other in rows):
                break


if __name__ == "__main__":
    main()
