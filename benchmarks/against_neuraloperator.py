"""LFNO's default fit against `neuraloperator`'s FNO, at equal CPU time.

python benchmarks/against_neuraloperator.py CASE... [--epochs 20] [--seed 0] [--data FOLDER]
python benchmarks/against_neuraloperator.py CASE... --tune SECONDS   # the peer, on validation data

Our time is the whole of `lfno.fit`, with its pilot, validation, checkpoints, test and plots. The
peer gets as much for its training steps alone. Run it with OMP_NUM_THREADS=1.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
from peer_fno import Peer, Settings
from torch import Tensor

import lfno
from datamodules import FileData, SimulatedData, TrajectoryData
from lfno.data import Trajectories
from lfno.runs.experiment import Experiment
from lfno.runs.request import Request
from lfno.training.allocator import keep_freed_memory
from lfno.training.metrics import relative_errors

Options = dict[str, object]
Respond = Callable[[Trajectories, tuple[float, ...]], Tensor]

PEERS = {
    "navier_stokes": [
        Settings(lr=1e-2, width=12, modes=12, batch=4),
        Settings(lr=1e-2, width=16, modes=16, batch=4),
        Settings(lr=1e-2, width=16, modes=10, batch=4),
        Settings(lr=2e-2, width=16, modes=16, batch=4),
        Settings(lr=5e-3, width=20, modes=16, batch=8),
        Settings(lr=1e-2, width=16, modes=12, batch=2, rollout=3),
    ],
    "viscous_burgers": [
        Settings(lr=5e-3, width=24, modes=32, batch=32),
        Settings(lr=1e-2, width=16, modes=16, batch=16, rollout=3),
    ],
    "small_darcy": [
        Settings(lr=8e-3, width=24, modes=12, batch=16),
    ],
}
"""The settings that were tried for each case. The first validated best."""
FRESH_SAMPLES = 20  # Of a simulated task, which are also run on to twice the training horizon.
FAR = 20  # Training horizons, after which a rollout must still have the size of the data.


def data_of(case: str, folder: Path) -> TrajectoryData:
    """Return a case's data."""
    if case == "small_darcy":
        path = folder / "darcy"
        return FileData(path, inputs="x", outputs="y", axes="sample,x,y", score="rel_l2")
    return Experiment(Request({"task": case, "operator": "lfno"})).datamodule


def tests_of(data: TrajectoryData) -> dict[str, tuple[Trajectories, tuple[float, ...]]]:
    """Return each test by its name, with its spacing."""
    splits = data.splits
    tests = {"test": (splits.test[:], splits.spacing)}
    tests |= {name: (x[:], splits.spacing_of(name)) for name, x in splits.more_tests.items()}
    if isinstance(data, SimulatedData):
        horizon = data.spec.shape[0] - 1
        longer = SimulatedData(
            data.equation,
            samples=FRESH_SAMPLES,
            steps=data.steps + horizon,
            step=data.step,
            history=data.history,
            seed=data.seed + 1,
            test_share=1,
        ).splits.test[:]
        longer.mask = (torch.arange(2 * horizon + 1) > horizon).expand(FRESH_SAMPLES, -1)
        tests["beyond"] = longer, splits.spacing
    return tests


def error(respond: Respond, data: Trajectories, spacing: tuple[float, ...]) -> float:
    """Return the mean relative L2 error."""
    with torch.no_grad():
        return float(relative_errors(respond(data, spacing), data).mean())


def size_far_out(respond: Respond, data: TrajectoryData) -> float:
    """Return the largest RMS of a frame in a long rollout, over the largest in training."""
    starts, seen = data.splits.test[:4], data.splits.train[:].response
    _, _, times, *space = seen.shape
    unknown = torch.zeros(len(starts), 1, FAR * (times - 1) + 1, *space)
    with torch.no_grad():
        far = respond(replace(starts, response=unknown, mask=None), data.splits.spacing)
    predicted, measured = (x.double().flatten(3).square().mean(3).max() for x in (far, seen))
    return float((predicted / measured).sqrt())


def fitted(data: TrajectoryData, options: Options) -> lfno.Surrogate:
    """Return LFNO's default fit."""
    with tempfile.TemporaryDirectory() as folder:
        quiet = {"trainer.logger": False, "trainer.enable_progress_bar": False}
        return lfno.fit(
            data=data, operator="lfno", run_dir=f"{folder}/run", options=quiet | options
        )


def compare(case: str, data: TrajectoryData, epochs: int, seed: int) -> None:
    """Print both errors on each test."""
    tests = tests_of(data)
    fitted(data, {"trainer.max_steps": 2})  # Loads the libraries, and compiles the kernels.
    started = time.process_time()
    ours = fitted(data, {"trainer.max_epochs": epochs, "seed_everything": seed})
    seconds = time.process_time() - started
    peer = Peer(data.splits.train[:], PEERS[case][0], seed)
    steps = peer.fit(seconds)
    for name, test in tests.items():
        lfnos, peers = error(ours.respond, *test), error(peer.respond, *test)
        print(
            f"| {case} | {name} | {seconds:.0f} s | {lfnos:.3g} | {peers:.3g} ({steps} steps) | "
            f"{lfnos / peers:.2f} |",
            flush=True,
        )
    if data.spec.has_time:
        lfnos, peers = (size_far_out(x.respond, data) for x in (ours, peer))
        print(f"| {case} | size over {FAR} horizons | | {lfnos:.3g} | {peers:.3g} | |", flush=True)


def tune(case: str, data: TrajectoryData, seconds: float, seed: int) -> None:
    """Print the peer's validation error under each of its settings."""
    for settings in PEERS[case]:
        peer = Peer(data.splits.train[:], settings, seed)
        peer.fit(seconds)
        validated = error(peer.respond, data.splits.validation[:], data.splits.spacing)
        print(f"{case}: {validated:.3g} with {settings}", flush=True)


def main() -> None:
    """Run the cases that are named."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=PEERS)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--tune", type=float)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    arguments = parser.parse_args()
    keep_freed_memory()
    for case in arguments.cases:
        data = data_of(case, arguments.data)
        if arguments.tune:
            tune(case, data, arguments.tune, arguments.seed)
        else:
            compare(case, data, arguments.epochs, arguments.seed)


if __name__ == "__main__":
    main()
