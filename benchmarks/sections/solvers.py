"""Predictions and simulated data, against `solve_ivp`."""

import contextlib
import io
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.fft
import torch
from scipy.integrate import solve_ivp
from timing import Job, compare, medians, seconds_of

import lfno
from datamodules import SimulatedData
from lfno.runs.experiment import Experiment
from lfno.runs.request import Request

_TIMES = 0.01 * np.arange(2048)


def fitted(
    task: str, operator: str, options: dict[str, Any], run: Path | None = None
) -> lfno.Surrogate:
    """Fit in silence."""
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        return lfno.fit(task=task, operator=operator, run_dir=run or folder, options=options)


def solvers(device: torch.device) -> None:
    """`picard` against each method at the loosest tolerance that is accurate enough."""
    forcing, truth = _decaying_sine(5, _TIMES)[None, None], duffing(5, "DOP853", 1e-12)
    ours = partial(fitted("duffing_c05", "picard", {}).predict, forcing)
    error, tolerances = _relative(ours()[:, 0], truth), np.geomspace(1e-4, 1e-10, 19)
    solves = {method: partial(duffing, 5, method) for method in ("RK45", "DOP853", "LSODA")}
    compare(
        f"Duffing, one sample, error {error:.1e}", ours, _loosest(solves, tolerances, truth, error)
    )

    data = Experiment(Request({"task": "allen_cahn_2d"})).datamodule
    initial, truth = (
        data.splits.test[:16].initial.numpy(),
        data.splits.test[:16].response[:, 0].numpy(),
    )
    # The implicit methods factorise a Jacobian for 4,096 unknowns a sample, and are far slower.
    solves = {
        f"{method} on {scheme}": partial(method_of_lines, data, initial[:, 0], scheme, method)
        for scheme in ("differences", "spectral", 16, 20)
        for method in ("RK23", "RK45", "DOP853")
    }
    baselines = _loosest(solves, np.geomspace(3e-2, 1e-4, 6), truth, 1e-3)
    for options in ({}, {"model.tolerance": 1e-3}):
        surrogate = fitted("allen_cahn_2d", "picard", options).to(device)
        ours = partial(surrogate.predict, initial=initial.astype(np.float32))
        error = _relative(ours()[:, 0], truth)
        assert error <= 1e-3
        compare(f"2-D Allen-Cahn, 16 samples, error {error:.1e}", ours, baselines)


def generation(_: torch.device) -> None:
    """Simulating 380 Duffing trajectories, against a call for each at the same tolerance."""
    data = Experiment(Request({"task": "duffing_c05"})).datamodule
    random, sizes = np.random.default_rng(0), np.linspace(0.05, 10, 380)
    (ours,) = medians(lambda: data.equation.simulate(data.forcing, 380, _TIMES, random), rounds=3)
    theirs = seconds_of(lambda: [duffing(size, "LSODA", 1e-10) for size in sizes])
    print(f"{'duffing_c05':52} {1e3 * ours:.0f} ms | LSODA {theirs:.1f} s, {theirs / ours:.0f}x")


def _decaying_sine(amplitude: float, t: Any) -> Any:
    return amplitude * np.exp(-0.05 * t) * np.sin(5 * t)


def duffing(amplitude: float, method: str, tolerance: float) -> np.ndarray:
    """Solve the damped oscillator under the paper's forcing, as (1, time)."""

    def rate(t: float, y: np.ndarray) -> tuple[float, float]:
        return y[1], _decaying_sine(amplitude, t) - 0.5 * y[1] - y[0] - y[0] ** 3

    span = _TIMES[[0, -1]]
    return solve_ivp(rate, span, [0, 0], method, _TIMES, rtol=tolerance, atol=tolerance / 10).y[:1]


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


def _relative(prediction: np.ndarray, truth: np.ndarray) -> float:
    error, size = (
        np.linalg.norm(x.reshape(len(x), -1), axis=1) for x in (prediction - truth, truth)
    )
    return float((error / size).mean())


def _loosest(
    solves: dict[str, Callable[[float], np.ndarray]],
    tolerances: Iterable[float],
    truth: np.ndarray,
    error: float,
) -> dict[str, Job]:
    """Return each solve at the first tolerance that meets the error, if any does."""
    jobs = {}
    for name, solve in solves.items():
        if met := next((x for x in tolerances if _relative(solve(x), truth) <= error), None):
            jobs[name] = partial(solve, met)
    return jobs
