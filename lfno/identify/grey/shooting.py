"""From rough guesses to the constants, by multiple shooting on ever longer windows.

Over a long window, a model whose frequency is wrong drifts out of step, and its error has a minimum
for every period. Over a short one, which starts afresh, it has a single minimum.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lfno.dynamics.expressions import argument
from lfno.dynamics.grey_box import GreyBox
from lfno.errors import DivergenceError
from lfno.identify.evidence import is_better
from lfno.identify.grey.constants import entries
from lfno.identify.grey.fitter import GreyFitter
from lfno.identify.marquardt import Status
from lfno.identify.rigs import weighing
from lfno.identify.rigs.fitter import Fit
from lfno.identify.rigs.model import Model
from lfno.identify.rigs.residuals import Problem
from lfno.identify.rigs.windows import Stretch

_WINDOWS = 64  # Short ones, spread over the data.
_LONGER = 4  # Each round's windows, over the last one's.
_TIMES_A_STATE = 6  # In the shortest window, so that its start cannot explain all of it.
_LOST, _JUMP = 0.5, 3.0  # An error that passes the one by this factor has met chaos.
_MOST_SUBSTEPS = 64
_SMOOTH = 4.0  # Halving the step cuts the integrator's error by more than this, but for a jump.
_MINOR = 0.1  # The share of the error that the integrator may then account for.
_RESCALINGS = 4  # Each changes a state's scale by up to a thousand.
_NOTICEABLE = 0.01  # A constant with no guess has the size that moves the outputs by this much.
_DECISIVE = 3.0  # A gain in log likelihood, which makes a model twenty times as likely.
_ROUGHLY = {"steps": 40, "gain": 1e-2}
EXACTLY = {"steps": 60, "gain": 1e-6}


def estimate(fitter: GreyFitter, model: Model, operator: GreyBox) -> tuple[GreyFitter, Fit]:
    """Fit a model that has an operator's states. Return the fitter of the windows that it took."""
    rounds = _rounds(fitter, model.size)
    fitter.constants, problem = _first_problem(rounds[0], model, operator)
    own, loss = replace(rounds[0], constants=fitter.constants), math.inf
    for longer in rounds:
        longer = replace(longer, constants=fitter.constants)
        known = dict(zip(map(_place, own.stretches), problem.starts, strict=True))  # type: ignore[arg-type]
        starts = np.array([known[_place(stretch)] for stretch in longer.stretches])
        trial = _resolved(longer, longer.problem(problem.model, starts, 1))
        trial, solution = longer.descend(trial, **_ROUGHLY)
        if solution.status is Status.BLEW_UP and loss == math.inf:
            raise DivergenceError(
                "The physics is not finite, or blows up at once, with its constants as guessed. "
                "Check `--operator.guesses`, and give the hidden states' `--operator.initial`."
            )
        if solution.loss > max(_LOST, _JUMP * loss):
            break
        own, problem, loss = longer, trial.balanced(trial.simulate()), solution.loss
    if not fitter.own_starts:
        problem = _with_a_shared_start(own, problem)
        if len(own.stretches) == len(fitter.stretches):
            own, problem = fitter, fitter.problem(problem.model, None, 1)
    return own, _finished(own, problem)


def _place(stretch: Stretch) -> tuple[int, int]:
    return id(stretch.record), stretch.begin


def _rounds(fitter: GreyFitter, states: int) -> list[GreyFitter]:
    """Return fitters whose windows are ever longer, and begin where some of the last ones did."""
    lengths = [end - begin for _, begin, end in fitter.stretches]
    length = max(_TIMES_A_STATE * states, round(math.pi / fitter.band))
    spacing = length * _LONGER ** max(
        0, math.ceil(math.log(sum(lengths) / (_WINDOWS * length), _LONGER) - 0.5)
    )
    rounds = []
    while not rounds or length < _LONGER * max(lengths):
        windows = list(_windows(fitter.stretches, length, max(length, spacing)))
        rounds.append(replace(fitter, stretches=windows, own_starts=True, _layouts={}))
        length *= _LONGER
    return rounds


def _windows(stretches: list[Stretch], length: int, spacing: int) -> Iterator[Stretch]:
    for record, begin, end in stretches:
        for first in range(begin, max(end - _TIMES_A_STATE, begin + 1), spacing):
            yield Stretch(record, first, min(first + length, end))


def _first_problem(fitter: GreyFitter, model: Model, operator: GreyBox) -> tuple[dict, Problem]:
    """Start each window from its measured states, and put all states on the unit scale."""
    physics = operator.physics
    scales = fitter.step / model.matrices()[0][:, model.reads :].diagonal()
    starts = np.tile(
        [*operator.first_state, *[0.0] * physics.has_clock], (len(fitter.stretches), 1)
    )
    bridged = {id(x.record): x.record for x in fitter.stretches}
    outputs = {key: record.bridged() for key, record in bridged.items()}
    readings = np.array([outputs[id(record)][begin] for record, begin, _ in fitter.stretches])
    offsets, gains = model.readout[:, model.reads - 1], model.readout[:, model.reads + model.size :]
    for output, formula in enumerate(physics.outputs):
        for state in range(model.size):
            if formula is argument(state):
                starts[:, state] = (readings[:, output] - offsets[output]) / gains[output, output]
    if physics.has_clock:
        starts[:, -1] = [stretch.begin * fitter.step for stretch in fitter.stretches]
    problem = _resolved(fitter, fitter.problem(model, starts / scales, 1))
    for _ in range(_RESCALINGS):
        problem = problem.balanced(problem.simulate())
    return _sized(fitter, problem), problem


def _sized(fitter: GreyFitter, problem: Problem) -> dict:
    """Give the constants that are guessed to be zero a size, by their effect."""
    constants, simulation = dict(fitter.constants), problem.simulate()
    if simulation.blew_up or all(x.guess for x in constants.values()):
        return constants
    curvature = simulation.linearise().curvature.weights
    for name, constant in constants.items():
        places = problem.places(entries(problem.model, [constant]))
        effect = simulation.loss * np.sqrt(curvature[np.ix_(places, places)].sum())
        if not constant.guess and effect > 0:
            constants[name] = replace(constant, size=_NOTICEABLE / effect)
    return constants


def _resolved(fitter: GreyFitter, problem: Problem) -> Problem:
    """Split the step until the integrator's error is one that the data could not show."""
    coarse, before = problem.simulate(), math.inf
    while "max_step" not in fitter.given and problem.model.sampling.substeps < _MOST_SUBSTEPS:
        finer = _resampled(fitter, problem, substeps=2 * problem.model.sampling.substeps)
        fine = finer.simulate()
        if not (coarse.blew_up or fine.blew_up):
            changes = np.nan_to_num(
                fine.misfit[:, : coarse.misfit.shape[1]] - coarse.misfit[:, : fine.misfit.shape[1]]
            )
            # The typical window decides, since a chaotic one is moved by anything.
            change = float(np.median(np.sqrt((changes**2).mean((1, 2)))))
            unseen = max(fine.loss / math.sqrt(weighing.observations(fine)), fitter.tolerance)
            if change < unseen or before / _SMOOTH < change < _MINOR * fine.loss:
                break
            before = change
        problem, coarse = finer, fine
    return problem


def _resampled(fitter: GreyFitter, problem: Problem, **changes: object) -> Problem:
    sampling = replace(problem.model.sampling, **changes)  # type: ignore[arg-type]
    return fitter.problem(replace(problem.model, sampling=sampling), problem.starts, 1)


def _with_a_shared_start(fitter: GreyFitter, problem: Problem) -> Problem:
    """Samples start alike, or as their initial values say."""
    first = [index for index, stretch in enumerate(fitter.stretches) if not stretch.begin]
    assert problem.starts is not None
    start = np.linalg.lstsq(problem.windows.initial[first], problem.starts[first])[0].T
    return replace(problem, model=replace(problem.model, start=start))


def _finished(fitter: GreyFitter, problem: Problem) -> Fit:
    """Descend to the end, under whichever interpolation of the input fits best."""

    def fitted(problem: Problem) -> Fit:
        problem, solution = fitter.descend(problem, **EXACTLY)
        return fitter.weigh(problem, solution.freedom)

    best = fitted(_resolved(fitter, problem))
    problem = fitter.problem(best.model, best.starts, 1)
    if "interpolation" in fitter.given or not best.model.sampling.taps:
        return best
    for rule in ("hold", "linear", "sinc"):
        other = fitted(_resampled(fitter, problem, interpolation=rule))
        ours, theirs = best.evidence, other.evidence
        # Where the data cannot tell, a rougher rule would bias the constants for nothing.
        is_likelier = theirs.training < ours.training * math.exp(-_DECISIVE / ours.observations)
        # Looking ahead costs the user something, so it has to lower the error too.
        if is_better(theirs, ours) if rule == "sinc" else is_likelier:
            best = other
    return best
