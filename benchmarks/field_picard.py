"""Checks on fitted field operators.

python benchmarks/field_picard.py species RUN    the test error of each species alone
python benchmarks/field_picard.py speed RUN      a run of allen_cahn_2d against solve_ivp
"""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.fft
from scipy.integrate import solve_ivp
from timing import medians

from datamodules import SimulatedData
from lfno import Surrogate
from lfno.cli.test import open_run
from lfno.reporting.evaluation import Evaluation

ERROR, BATCH = 1e-3, 16


def relative(prediction: np.ndarray, truth: np.ndarray) -> float:
    error, size = (
        np.linalg.norm(x.reshape(len(x), -1), axis=1) for x in (prediction - truth, truth)
    )
    return float((error / size).mean())


def species(surrogate: Surrogate, data: SimulatedData) -> None:
    result = Evaluation.of(surrogate, data.splits.test, data.splits.spacing)
    for index, name in enumerate(result.names):
        print(f"{name}: {relative(result.prediction[:, index], result.truth[:, index]):.2g}")


def method_of_lines(
    data: SimulatedData, initial: np.ndarray, scheme: str | int, method: str, tolerance: float
) -> np.ndarray:
    """Solve a batch on the data's grid, or with a number for `scheme` on so many cosine modes."""
    equation, points = data.equation, initial.shape[-1]
    cosines = scipy.fft.dct(np.eye(points), type=1, axis=0)
    k, cell = np.pi * np.arange(points) / equation.length, equation.length / (points - 1)
    symbol = (2 * np.sin(k * cell / 2) / cell) ** 2 if scheme == "differences" else k * k
    into = out = np.eye(points)
    if isinstance(scheme, int):
        coarse = scipy.fft.dct(np.eye(scheme), type=1, axis=0) / (scheme - 1)
        into = np.linalg.solve(coarse, cosines[:scheme] / (points - 1))
        cosines, symbol = coarse, symbol[:scheme]
        out = (
            np.linalg.inv(scipy.fft.dct(np.eye(points), type=1, axis=0) / (points - 1))[:, :scheme]
            @ coarse
        )
    second = -equation.diffusion * np.linalg.solve(cosines, symbol[:, None] * cosines)
    start = into @ initial @ into.T

    def rate(_: float, flat: np.ndarray) -> np.ndarray:
        u = flat.reshape(start.shape)
        return (second @ u + u @ second.T + equation.reaction(u)).ravel()

    times = data.step * np.arange(data.steps)
    flat = solve_ivp(
        rate, times[[0, -1]], start.ravel(), method, times, rtol=tolerance, atol=tolerance / 10
    ).y
    states = flat.T.reshape(-1, *start.shape).swapaxes(0, 1)
    return out @ states @ out.T if isinstance(scheme, int) else states


def loosest(solve: Callable[[float], np.ndarray], truth: np.ndarray) -> Callable | None:
    """Return the solve at the loosest tolerance that meets the error."""
    for tolerance in (3e-2, 1e-2, 3e-3, 1e-3, 3e-4, 1e-4):
        if relative(solve(tolerance), truth) <= ERROR:
            return partial(solve, tolerance)
    return None


def speed(surrogate: Surrogate, data: SimulatedData) -> None:
    test = data.splits.test[:BATCH]
    initial, truth = test.initial.numpy(), test.response[:, 0].numpy()
    ours = partial(surrogate.predict, initial=initial.astype(np.float32))
    print(f"predict: error {relative(ours()[:, 0], truth):.2g}")
    # The implicit methods factorise a Jacobian for 4,096 unknowns a sample, and are far slower.
    jobs = {
        f"{method}, {scheme}": job
        for scheme in ("differences", "spectral", 16, 20)
        for method in ("RK23", "RK45", "DOP853")
        if (job := loosest(partial(method_of_lines, data, initial[:, 0], scheme, method), truth))
    }
    mine, *others = medians(ours, *jobs.values(), rounds=3)
    print(f"predict: {1e3 * mine:.1f} ms")
    for name, seconds in zip(jobs, others, strict=True):
        print(f"{name}: {1e3 * seconds:.0f} ms, {seconds / mine:.1f} times")


if __name__ == "__main__":
    _, experiment, loaded = open_run("test", {}, sys.argv[2:3])
    {"species": species, "speed": speed}[sys.argv[1]](loaded, experiment.datamodule)
