"""Dropping a mode or a unit, and the weights of the general form."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from lfno.identify.rigs.blocks import Integrator
from lfno.identify.rigs.fitter import Fit, Fitter
from lfno.identify.rigs.jobs import each
from lfno.identify.rigs.model import Model
from lfno.identify.rigs.move import move
from lfno.identify.rigs.residuals import Problem, Starts
from lfno.identify.rigs.screening import removals

_TRIALS, _STEPS = 2, 12
_EXACT = 1e-300  # Stands for an error of zero.
_MENDABLE = 0.1  # An error from which a few steps can bring a nonlinear model back.
_SPARE = 0.05  # A part whose loss is foretold to raise the error by more than this is needed.


@move(rank=20, simplifies=True)
def drop_a_part(fitter: Fitter, fit: Fit) -> Iterator[Fit]:
    """Remove the mode or the unit that the rest of the model can best make up for."""
    problem, model = fitter.problem(fit.model, fit.starts, fit.stride), fit.model
    blocks = [] if "states" in fitter.given or len(model.blocks) < 2 else range(len(model.blocks))
    if "integrators" in fitter.given:
        blocks = [index for index in blocks if not isinstance(model.blocks[index], Integrator)]
    units = [] if "units" in fitter.given else range(len(model.units))
    parts = [_block_places(problem, index) for index in blocks]
    parts += [_places(problem, [model.reads + x], model.arguments_of(x)) for x in units]
    if not parts or not fitter.can_afford(problem):
        return
    forecasts = removals(problem, parts)
    allowed = _SPARE + np.log(max(fitter.tolerance / max(fit.evidence.validation, _EXACT), 1))
    jobs = []
    for index in np.argsort([rise for rise, _ in forecasts])[:_TRIALS]:
        rise, mended = forecasts[index]
        if rise > allowed + len(np.concatenate(parts[index])) / fit.evidence.observations:
            break
        # Where the forecast's linear step is too bold, it is better to leave the rest as it was.
        trials = []
        for source in (mended, problem):
            if index < len(blocks):
                smaller = _without_block(source, blocks[index])
            else:
                smaller = source.model.without_unit(units[index - len(blocks)]), source.starts
            trials.append(fitter.problem(*smaller, fit.stride))
        best = min(trials, key=lambda trial: trial.simulate().loss)
        begin = replace(fit, starts=best.starts)
        jobs.append(partial(Fitter.refit, fit=begin, model=best.model, steps=_STEPS))
    yield from each(fitter, jobs)


@move(rank=25, simplifies=True)
def simplify_the_form(fitter: Fitter, fit: Fit) -> Iterator[Fit]:
    """Let the input only add to dz/dt, and the outputs read the states alone."""
    model = fit.model
    if not model.general or "general" in fitter.given:
        return
    simple = model.in_form(general=False)
    if (
        not simple.units
        or fitter.problem(simple, fit.starts, fit.stride).simulate().loss < _MENDABLE
    ):
        yield fitter.refit(fit, simple, steps=_STEPS)
    # A feedthrough can stand for the last sample of a delay that is one too long.
    if model.sampling.dead_steps and not model.units and "delay" not in fitter.given:
        delays = np.array(model.sampling.delays)
        sooner = model.sampling.with_delays(
            np.where(delays > fit.stride, delays - fit.stride, delays)
        )
        if len(sooner.taps) == len(model.sampling.taps):
            yield fitter.refit(fit, replace(simple, sampling=sooner), steps=_STEPS)


@move(rank=55)
def generalise_the_form(fitter: Fitter, fit: Fit) -> Iterator[Fit]:
    """Let the units read the inputs, and the outputs read everything."""
    if not fit.model.general and "general" not in fitter.given:
        yield fitter.refit(fit, fit.model.in_form(general=True))


def _places(
    problem: Problem, features: list[int], rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the unknowns that read some features, and those of the rows that drive them."""
    effect, drive = np.zeros_like(problem.free), np.zeros_like(problem.free)
    effect[:, features], drive[rows] = True, True
    return problem.places(effect & ~drive), problem.places(drive)


def _block_places(problem: Problem, index: int) -> tuple[np.ndarray, np.ndarray]:
    model = problem.model
    effect, drive = _places(problem, list(model.states_of(index)), model.states_of(index))
    first = sum(len(block.weights) for block in model.blocks[:index])
    return effect, np.concatenate([first + np.arange(len(model.blocks[index].weights)), drive])


def _without_block(problem: Problem, index: int) -> tuple[Model, Starts]:
    states, starts = problem.model.states_of(index), problem.starts
    return problem.model.without_block(index), None if starts is None else np.delete(
        starts, states, 1
    )
