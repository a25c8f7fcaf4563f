"""How long each data set takes to simulate, and how far its worst sample is from a reference.

python benchmarks/generation.py
"""

import time
from dataclasses import replace

import numpy as np
from scipy.integrate import solve_ivp

from datamodules import ODE, PDE, SimulatedData
from lfno.runs.experiment import Experiment
from lfno.runs.request import Request

ODES = ("duffing_c0", "duffing_c05", "lorenz_rho5", "lorenz_rho10", "pendulum_c05")
PDES = ("beam", "heat", "reaction_diffusion", "brusselator", "gray_scott", "brusselator_2d")


def ode_distance(equation: ODE, response: np.ndarray, times: np.ndarray) -> float:
    """Return the largest difference from the paper's method: RK45 with four steps a sample.

    That cap sets every step, so the samples can share a call.
    """
    samples = len(response)
    amplitudes = np.linspace(0.05, 10, samples)[None]

    def rate(t: float, state: np.ndarray) -> np.ndarray:
        forcing = amplitudes * np.exp(-0.05 * t) * np.sin(5 * t)
        return np.ravel(equation.rate(t, state.reshape(-1, samples), forcing))

    start = np.repeat(equation.start(), samples)
    reference = solve_ivp(rate, times[[0, -1]], start, "RK45", times, max_step=times[1] / 4).y
    return np.abs(response - reference.reshape(-1, samples, len(times)).swapaxes(0, 1)).max()


def pde_distance(
    equation: PDE, data: SimulatedData, response: np.ndarray, times: np.ndarray
) -> float:
    """Return the largest difference from a converged solution, over that sample's largest value.

    The reference has twice the nodes and a thousandth of the tolerance, on the extreme amplitudes.
    """
    finer = replace(equation, nodes=2 * equation.nodes, tolerance=equation.tolerance / 1e3)
    reference = finer.simulate(data.forcing, 2, times, np.random.default_rng(0))["response"]
    axes = tuple(range(2, reference.ndim))
    return (np.abs(response[[0, -1]] - reference).max(axes) / np.abs(reference).max(axes)).max()


def main() -> None:
    """Print a row for each task."""
    for task in ODES + PDES:
        data = Experiment(Request({"task": task})).datamodule
        times, start = data.step * np.arange(data.steps), time.perf_counter()
        response = data.equation.simulate(
            data.forcing, data.samples, times, np.random.default_rng(0)
        )["response"]
        seconds = time.perf_counter() - start
        distance = (
            ode_distance(data.equation, response, times)
            if task in ODES
            else pde_distance(data.equation, data, response, times)
        )
        print(f"{task:20}{seconds:5.2f} s  {distance:.1e}", flush=True)


if __name__ == "__main__":
    main()
