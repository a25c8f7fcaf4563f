"""Adding a mode, fixing a pole at zero, and letting A go free."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scipy.linalg

from lfno.identify.rigs.blocks import Block, Free, Integrator, Lag, Oscillator
from lfno.identify.rigs.fitter import Fit, Fitter
from lfno.identify.rigs.jobs import refits
from lfno.identify.rigs.linear_start import ORDERS
from lfno.identify.rigs.model import Model
from lfno.identify.rigs.modes import Series, parts_of
from lfno.identify.rigs.move import move
from lfno.identify.rigs.screening import Screen
from lfno.identify.rigs.vector_fitting import VectorFit

_RESIDUAL_ORDER = 6  # Of the vector fit that looks for modes in the residual.
_SPREAD = 5  # Lags, and damped oscillators, spread over the time scales that the data shows.
_BROAD = 0.4  # Their damping ratio.
_TRIALS = 2
_SLOW = 4.0  # A pole may be an integrator if it takes over 1 / this of a window to decay.
LARGEST_FREE = 6
"""States in an A that is not modal, whose weights grow with the square of its size."""


@move(rank=45)
def add_a_mode(fitter: Fitter, fit: Fit) -> Iterator[Fit]:
    """Add a pole or a pair, where the residual answers the inputs or the units."""
    model = fit.model
    if "states" in fitter.given or model.size >= ORDERS[-1] or np.isinf(fit.evidence.training):
        return
    guesses, everything = list(_guesses(fitter, fit)), model
    for guess in guesses:
        everything = everything.with_block(*guess)
    problem = fitter.problem(everything, fit.starts, fit.stride)
    free = problem.free.copy()
    free[model.size : everything.size] = False  # They move nothing yet.
    problem = replace(problem, blocks=tuple(range(len(model.blocks))), free=free)
    if not fitter.can_afford(problem):
        return
    features, added = np.arange(free.shape[1]), range(len(model.blocks), len(everything.blocks))
    screen = Screen(problem, [free & np.isin(features, everything.states_of(x)) for x in added])
    left, grown = list(range(len(guesses))), []
    for _ in range(_TRIALS):
        ((index, _),) = chosen = screen.choose(left, 1)
        if screen.is_promising(chosen):
            grown.append(model.with_block(*guesses[index]))
        left = [other for other in left if guesses[other][0].size != guesses[index][0].size]
    yield from refits(fitter, fit, grown)


def _guesses(fitter: Fitter, fit: Fit) -> Iterator[tuple[Block, np.ndarray, float]]:
    """Yield blocks, each with the rows that drive it to about unit size, and its rate."""
    model, simulation = fit.model, fitter.simulate(fit)
    windows, taps = simulation.problem.windows, len(fit.model.sampling.taps)
    columns = taps + 1 + len(model.units)
    if taps:
        drives, misfit = windows.drive[:, :: windows.substeps, 0], np.nan_to_num(simulation.misfit)
        longest = np.argsort(-windows.lengths)[:8]
        series = [
            Series(drives[k, : windows.lengths[k]], misfit[k, : windows.lengths[k]])
            for k in longest
        ]
        vector_fit = VectorFit.of(series, fitter.effort)
        modes = vector_fit.modes(vector_fit.grown(np.zeros(0, complex), _RESIDUAL_ORDER))
        for block, drive, _, rate in parts_of(modes, fit.stride):
            rows = np.pad(drive / (np.linalg.norm(drive) + 1e-100), ((0, 0), (0, columns - taps)))
            yield block, rows * np.sqrt(-block.poles().real.mean() / rate), rate
    for rate in np.geomspace(_SLOW / windows.lengths.max(), 2, _SPREAD) / fit.stride:
        rate *= np.exp(fitter.random.uniform(-0.5, 0.5))
        for block in (Lag.of(rate), Oscillator.at(rate, _BROAD)):
            rows = fitter.random.normal(size=(block.size, columns)) / np.sqrt(columns)
            yield block, rows, rate


@move(rank=30, simplifies=True)
def fix_an_integrator(fitter: Fitter, fit: Fit) -> Iterator[Fit]:
    """Put the slowest pole at zero, if the windows are too short to tell it from that."""
    if "integrators" in fitter.given or not fit.model.is_modal:
        return
    duration = fitter.windows(fit.model.sampling, fit.stride).duration
    if _slowest(fit.model)[1] * duration < _SLOW:
        model, to_new = with_an_integrator(fit.model)
        yield fitter.fit(model, None if fit.starts is None else fit.starts @ to_new.T, fit.stride)


def with_given_integrators(fitter: Fitter, fit: Fit) -> Fit:
    """Put as many poles at zero as the user declared."""
    while fit.model.integrators < fitter.given["integrators"]:
        model = fit.model
        if model.integrators == model.size:
            model = model.with_block(Lag.of(model.rates.min()), np.ones((1, 1)), model.rates.min())
        starts = fitter.problem(model, fit.starts, fit.stride).starts
        model, to_new = with_an_integrator(model)
        fit = fitter.fit(model, None if starts is None else starts @ to_new.T, fit.stride)
    return fit


def with_an_integrator(model: Model) -> tuple[Model, np.ndarray]:
    """Return the model with its slowest pole at zero, and the map to its new states."""
    index = _slowest(model)[0]
    block, states = model.blocks[index], model.states_of(index)
    to_new, rates = np.eye(model.size), model.rates.copy()
    replacement: list[Block] = [Integrator.of()]
    if block.size == 2:
        frequency = block.matrix()[0, 1]
        # With no spring, the first state integrates the second, which decays alone.
        decay = max(-block.matrix()[1, 1], frequency)
        to_new[np.ix_(states, states)] = [[1, frequency / decay], [0, 1]]
        replacement.append(Lag.of(decay))
        rates[states[1]] = decay
    blocks = [*model.blocks[:index], *replacement, *model.blocks[index + 1 :]]
    return model.in_coordinates(to_new, blocks, rates), to_new


def _slowest(model: Model) -> tuple[int, float]:
    """Return the block that has the slowest moving pole, and that pole's size."""
    sizes = [np.abs(x.poles()).min() if len(x.weights) else np.inf for x in model.blocks]
    return int(np.argmin(sizes)), min(sizes)


@move(rank=60)
def free_the_linear_part(fitter: Fitter, fit: Fit) -> Iterator[Fit]:
    """Let A be any matrix. A self-excited or a bistable system is unstable near its centre."""
    model = fit.model
    if len(model.blocks) == 1 and not model.is_modal:
        return
    if model.size <= LARGEST_FREE and model.units and not fitter.given.get("integrators"):
        matrix = scipy.linalg.block_diag(*(block.matrix() for block in model.blocks))
        rate = float(np.median(model.rates))
        blocks, rates = [Free(matrix.ravel() / rate, rate)], np.full(model.size, rate)
        yield fitter.refit(fit, model.in_coordinates(np.eye(model.size), blocks, rates))
