"""How far the Picard operator carries beyond its training data.

lfno grid picard
python benchmarks/picard.py logs/picard [forcing] [systems] [horizon]
"""

import contextlib
import io
import sys
from pathlib import Path

import numpy as np
from unseen_systems import SYSTEMS, simulate

import lfno
from datamodules import Duffing, Multisine, SimulatedData
from lfno.cli.main import main as lfno_cli
from lfno.reporting.comparison import find_runs
from lfno.reporting.run import Run
from lfno.runs.experiment import Experiment
from lfno.runs.request import Request

TASKS = ("duffing_c0", "duffing_c05", "lorenz_rho5", "lorenz_rho10", "pendulum_c05")


def errors(run: Path, arrays: dict[str, np.ndarray]) -> np.ndarray:
    """Return each sample's relative L2 error. One that blows up counts as infinite."""
    surrogate, result = lfno.load(run), []
    for forcing, truth in zip(arrays["forcing"], arrays["response"], strict=True):
        try:
            response = surrogate.predict(
                forcing[None], spacing=arrays["spacing"], return_in_range=True
            )[0]
            result.append(np.linalg.norm(response - truth) / np.linalg.norm(truth))
        except lfno.DivergenceError:
            result.append(np.inf)
    return np.array(result)


def fit(run: Path, *options: str) -> dict[str, float]:
    """Fit with the default recipe, unless that is done, and return the metrics."""
    if not Run(run).metrics.exists():
        with contextlib.redirect_stdout(io.StringIO()):
            lfno_cli(["fit", "--operator=picard", f"--run_dir={run}", *options])
    return Run(run).read_metrics()


def forcing(grid: Path) -> None:
    """Trained on the paper's forcing, tested on multisines that move the system as much."""
    for task in TASKS:
        data = Experiment(Request({"task": task})).datamodule

        def motion(response: np.ndarray) -> float:
            return np.median(response[..., 512:].std(2))  # Past Lorenz's own opening swing.

        trial = SimulatedData(data.equation, Multisine(amplitude=0.2), samples=64).simulate()
        amplitude = 0.2 * motion(data.simulate()["response"]) / motion(trial["response"])
        arrays = SimulatedData(data.equation, Multisine(amplitude=amplitude), samples=64).simulate()
        by_seed = (
            f"{np.median(errors(run.folder, arrays)):.1e}"
            for run in find_runs(sorted(grid.glob(f"{task}-picard-seed*")))[0]
        )
        print(f"{task:14}RMS {amplitude:.2f}, median error by seed:", *by_seed, flush=True)


def systems(grid: Path) -> None:
    """Systems that were not tuned on, clean and with 1% noise on every measured response."""
    (folder := grid.with_name(f"{grid.name}-systems")).mkdir(exist_ok=True)
    for name in SYSTEMS:
        clean = simulate(name)
        deviation = clean["response"].std(axis=(0, 2), keepdims=True)
        noise = 0.01 * deviation * np.random.default_rng(0).normal(size=clean["response"].shape)
        tested = SimulatedData(Duffing()).split(len(noise))[2]
        for label, added in (("clean", 0), ("noisy", noise)):
            np.savez(
                path := folder / f"{name}-{label}.npz",
                **clean | {"response": clean["response"] + added},
            )
            metrics = fit(run := path.with_suffix(""), "--task=file", f"--data.path={path}")
            error = errors(
                run, clean | {key: clean[key][tested] for key in ("forcing", "response")}
            ).mean()
            print(
                f"{name:15}{label}: {error:.1e}, linear {metrics['test/linear_rel_l2']:.2f}, "
                f"{metrics['train/seconds']:.0f} s, {lfno.load(run).blueprint.options}",
                flush=True,
            )


def horizon(grid: Path) -> None:
    """Damped Duffing under sustained random forcing, for longer and at other steps."""
    fit(
        random := grid.with_name(f"{grid.name}-systems") / "duffing-random",
        "--task=duffing_c05",
        "--data.forcing=Multisine",
    )
    for steps, step in ((20480, 0.01), (40960, 0.005), (5120, 0.04)):
        arrays = SimulatedData(
            Duffing(), Multisine(), samples=16, steps=steps, step=step, seed=1
        ).simulate()
        worst = (errors(run, arrays).max() for run in (grid / "duffing_c05-picard-seed0", random))
        print(
            "{} x {}: worst {:.1e} from the paper's forcing, {:.1e} from multisines".format(
                steps, step, *worst
            )
        )


if __name__ == "__main__":
    for check in (forcing, systems, horizon):
        if check.__name__ in (sys.argv[2:] or [check.__name__]):
            check(Path(sys.argv[1]))
