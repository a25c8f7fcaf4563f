"""Finished runs on data that they were not trained on, and a reference that learns nothing.

python benchmarks/beyond_training.py family RUN...       # a forcing family not seen in training
python benchmarks/beyond_training.py resolution RUN...   # half and twice the step of every axis
python benchmarks/beyond_training.py duration RUN...     # the training duration, and ten times it
python benchmarks/beyond_training.py species RUN...      # the test error of each output alone
python benchmarks/beyond_training.py spline TASK...      # a cubic spline in the amplitude
"""

import sys
from dataclasses import replace

import numpy as np
from scipy.interpolate import CubicSpline

from datamodules import Chirp, SimulatedData
from lfno import Surrogate
from lfno.cli.test import open_run
from lfno.reporting.evaluation import Evaluation
from lfno.runs.experiment import Experiment
from lfno.runs.request import Request


def error(surrogate: Surrogate, data: SimulatedData) -> str:
    """Return the mean relative L2 error on the test split."""
    return f"{Evaluation.of(surrogate, data.splits.test, data.splits.spacing).errors.mean():.2g}"


def family(run: str) -> str:
    """Score on the test split, and then on chirps of the multisines' band and size."""
    _, experiment, surrogate = open_run("test", {}, [run])
    data = experiment.datamodule
    tones = data.forcing
    chirps = Chirp(amplitude=2 * tones.amplitude, frequency=tones.frequency)
    unseen = SimulatedData(data.equation, chirps, steps=data.steps, step=data.step)
    return f"{error(surrogate, data)} {error(surrogate, unseen)}"


def resolution(run: str) -> str:
    """Score at the training step, at half of it, and for an ODE at twice it."""
    _, experiment, surrogate = open_run("test", {}, [run])
    data, equation = experiment.datamodule, experiment.datamodule.equation
    if data.equation.space_shape:
        grids = [
            (replace(equation, points=2 * equation.points - 1), 2 * data.steps - 1, data.step / 2)
        ]
    else:
        grids = [
            (equation, 2 * data.steps, data.step / 2),
            (equation, data.steps // 2, 2 * data.step),
        ]
    others = [
        SimulatedData(system, data.forcing, steps=steps, step=step) for system, steps, step in grids
    ]
    return " ".join(error(surrogate, each) for each in (data, *others))


def duration(run: str) -> str:
    """Score on new records of the training duration, and of ten times it."""
    _, experiment, surrogate = open_run("test", {}, [run])
    data = experiment.datamodule
    options = {"samples": 32, "step": data.step, "seed": data.seed + 1, "test_share": 1}
    return " ".join(
        error(surrogate, SimulatedData(data.equation, data.forcing, steps=steps, **options))
        for steps in (data.steps, 10 * data.steps)
    )


def species(run: str) -> str:
    """Score each output channel on its own."""
    _, experiment, surrogate = open_run("test", {}, [run])
    splits = experiment.datamodule.splits
    result = Evaluation.of(surrogate, splits.test, splits.spacing)
    misses, sizes = (
        np.linalg.norm(x.reshape(*x.shape[:2], -1), axis=2)
        for x in (result.prediction - result.truth, result.truth)
    )
    return " ".join(
        f"{x} {y:.2g}" for x, y in zip(result.names, (misses / sizes).mean(0), strict=True)
    )


def spline(task: str) -> str:
    """Interpolate the training responses in A, which is evenly spaced over the samples."""
    data = Experiment(Request({"task": task})).datamodule
    response, (train, _, test) = (
        data.simulate()["response"].reshape(data.samples, -1),
        data.split(data.samples),
    )
    predicted = CubicSpline(np.sort(train), response[np.sort(train)])(test)
    misses, sizes = np.linalg.norm([predicted - response[test], response[test]], axis=2)
    return f"{np.mean(misses / sizes):.0e}"


if __name__ == "__main__":
    check = {x.__name__: x for x in (family, resolution, duration, species, spline)}[sys.argv[1]]
    for subject in sys.argv[2:]:
        print(subject, check(subject), flush=True)
