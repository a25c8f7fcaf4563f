"""The covariance of a finished model's weights and delays.

It is the sandwich H⁻¹ Var(gradient) H⁻¹ of the loss that was lowered, with the gradient's variance
from an autoregression of the residuals. So it holds whether or not the fit whitened the noise.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scipy.linalg
from jaxtyping import Float

from lfno.dynamics.delays import Tap, dead_steps
from lfno.identify.rigs.autoregression import Autoregression
from lfno.identify.rigs.fitter import Fitter
from lfno.identify.rigs.residuals import Problem, Simulation
from lfno.inference.rigs.perturbation import fewer

_SECONDS = 0.4  # Of work on Jacobians. Where all windows would take more, some stand for all.
_MOST_DIRECTIONS = 256  # Bounds a checkpoint's size, at a cost of 4% in each deviation.
_ROUNDING = 1e-12  # The share of the curvature's diagonal that is lost in forming it.
_DELAY_NUDGE = 1e-3  # In samples.
_WEIGHT_NUDGE = 1e-6
_QUIETEST = 1e-2  # As in the descent, no window counts as if its error were under this share.
_LEAD_IN = 256  # Times before a window, whose innovations still linger in it.
_TINY = 1e-30


def directions(
    fitter: Fitter, problem: Problem, *, with_delays: bool, along: np.ndarray | None = None
) -> dict[str, np.ndarray] | None:
    """Return independent changes of one deviation each, with times in samples.

    They are changes in `dynamics`, `hidden`, `readout`, `start` and `delays`. A model that blows up
    has none. `along` is (unknown, fewer), if the fit could make only those changes, each with a
    prior deviation of 1.
    """
    simulation = problem.simulate()
    taps = [tap for tap in problem.model.sampling.taps if tap.delay and with_delays]
    if simulation.blew_up:
        return None
    with np.errstate(all="ignore"):  # Chaos overflows.
        curvature, scatter, gradient = _normal_equations(fitter, simulation, taps)
    if not (np.isfinite(curvature).all() and np.isfinite(scatter).all()):
        return None
    along = np.eye(len(gradient)) if along is None else along
    curvature, scatter = along.T @ curvature @ along, along.T @ scatter @ along
    # The search's standard normal prior holds what the data leaves open.
    prior = np.diag(np.maximum(1, _ROUNDING * np.diag(curvature)))
    scales = np.sqrt(np.diag(curvature + prior))
    units = np.outer(scales, scales)
    variances, axes = np.linalg.eigh((scatter + prior) / units)
    # A descent stops short of the minimum, and the step that is left is an error too.
    pushes = np.column_stack([axes * np.sqrt(variances.clip(min=0)), gradient @ along / scales])
    changes = (scipy.linalg.pinvh((curvature + prior) / units) @ pushes).T / scales
    changes = fewer(changes, _MOST_DIRECTIONS) @ along.T
    each = [_by_name(problem, taps, change) for change in changes]
    return {name: np.array([change[name] for change in each]) for name in each[0]}


def _normal_equations(
    fitter: Fitter, simulation: Simulation, taps: list[Tap]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the curvature, the gradient's covariance, and the gradient, at unit noise."""
    problem = simulation.problem
    windows, errors = problem.windows, simulation.errors + _TINY
    floor = _QUIETEST * simulation.loss / windows.importance[:, None]
    emphasis = np.sqrt(problem.shares / (problem.counts * np.maximum(errors, floor + _TINY)))
    count = problem.counted.sum()
    emphasis /= np.sqrt(np.sum(problem.counts * (emphasis * errors) ** 2) / count)
    standardised = np.where(problem.counted, simulation.residuals / errors[:, None], np.nan)
    noise = Autoregression.of(standardised)
    chosen = np.arange(len(windows))[:: math.ceil(problem.seconds_to_linearise() / _SECONDS)]
    sums: list[np.ndarray] = []
    for window, jacobian in zip(
        chosen, _jacobians(fitter, simulation, taps, emphasis, chosen), strict=True
    ):
        rows = jacobian.reshape(-1, jacobian.shape[2])
        sized = jacobian * (emphasis * errors)[window, :, None]
        news = noise.reversed_filter(np.pad(sized, ((_LEAD_IN, 0), (0, 0), (0, 0))))
        news = news.reshape(-1, rows.shape[1])
        residuals = simulation.residuals[window, : len(jacobian)] * emphasis[window]
        parts = [rows.T @ rows, news.T @ news, residuals.ravel() @ rows]
        sums = list(map(np.add, sums, parts)) if sums else parts
    curvature, scatter, gradient = sums
    share = problem.counted[chosen].sum() / count
    # The weights have absorbed part of the noise. Only all windows show the gradient.
    absorbed = count / max(count - len(gradient), 1)
    return curvature / share, absorbed * scatter / share, gradient * (len(chosen) == len(windows))


def _jacobians(
    fitter: Fitter,
    simulation: Simulation,
    taps: list[Tap],
    emphasis: np.ndarray,
    chosen: np.ndarray,
) -> Iterator[Float[np.ndarray, "time output unknown"]]:
    """Yield some windows' derivatives by the weights, any shared start, and the taps' delays."""
    problem, size = simulation.problem, simulation.model.size
    windows = problem.windows
    along = problem.model.directions(windows.step, problem.blocks, problem.free)
    by_delay = [_by_delay(fitter, simulation, tap) for tap in taps]
    for window in chosen:
        times = windows.lengths[window]
        shared, own = np.split(simulation.jacobian(window, along, emphasis[window]), [-size], 1)
        delays = [(x[window, :times] * emphasis[window]).reshape(-1, 1) for x in by_delay]
        if problem.starts is None:
            rows = np.hstack([shared, np.kron(own, windows.initial[window]), *delays])
        else:  # The window's own start takes up what it can of every change.
            rows = np.hstack([shared, *delays])
            if np.isfinite(own).all():
                basis = scipy.linalg.orth(own)
                rows -= basis @ (basis.T @ rows)
        yield rows.reshape(times, len(emphasis[window]), -1)


def _by_delay(fitter: Fitter, simulation: Simulation, tap: Tap) -> np.ndarray:
    """Return the residuals' derivative by one tap's delay."""
    problem, sampling = simulation.problem, simulation.model.sampling
    # The windows begin at the next whole sample past the delay, which has to stay the same.
    nudge = -_DELAY_NUDGE if dead_steps([tap], 1.0) - tap.delay < 0.5 else _DELAY_NUDGE
    moved = sampling.with_delays(sampling.delays + nudge * _pairs_of(problem, tap))
    windows = fitter.windows(moved, problem.windows.stride).until(problem.windows.lengths)
    later = replace(problem, model=replace(problem.model, sampling=moved), windows=windows)
    return (later.simulate().residuals - simulation.residuals) / nudge


def _pairs_of(problem: Problem, tap: Tap) -> Float[np.ndarray, "output input"]:
    """Return 1 for the pairs whose delay is this tap's."""
    delays = np.array(problem.model.sampling.delays)
    return 1.0 * ((delays == tap.delay) & (np.arange(delays.shape[1]) == tap.input))


def _by_name(problem: Problem, taps: list[Tap], change: np.ndarray) -> dict[str, np.ndarray]:
    """Return what a change in the unknowns does to the model's matrices and delays."""
    values, model = problem.pack(), problem.model
    of_weights, of_delays = np.split(change, [len(change) - len(taps)])
    nudge = _WEIGHT_NUDGE / (np.abs(of_weights).max() + _TINY)
    values[: len(of_weights)] += nudge * of_weights
    moved, _ = problem.unpack(values)
    before, after = ([*each.matrices(), each.start] for each in (model, moved))
    names = "dynamics", "hidden", "readout", "start"
    found = {name: (b - a) / nudge for name, a, b in zip(names, before, after, strict=True)}
    found["delays"] = np.zeros(np.shape(model.sampling.delays))
    for tap, later in zip(taps, of_delays, strict=True):
        found["delays"] += later * _pairs_of(problem, tap)
    return found
