"""From rough guesses to the constants, by multiple shooting on ever longer windows.

Over a long window, a model whose frequency is wrong drifts out of step, and its error has a minimum
for every period. Over a short one, which starts afresh, it has few.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from lfno.dynamics.expressions import argument
from lfno.dynamics.grey_box import GreyBox
from lfno.errors import DivergenceError
from lfno.identify.grey import sampling
from lfno.identify.grey.constants import Constant, sized, with_value
from lfno.identify.grey.fitter import GreyFitter
from lfno.identify.rigs.fitter import Fit
from lfno.identify.rigs.model import Model
from lfno.identify.rigs.residuals import Problem
from lfno.identify.rigs.windows import Stretch

_WINDOWS = 64  # About so many short ones, spread over the data.
_LONGER = 4  # Each round's windows, over the last one's.
_TIMES_A_STATE = 6  # In the shortest window, so that its start cannot explain all of it.
_LOST, _JUMP = 0.5, 3.0  # An error that passes the first, and by the second factor, has met chaos.
_RESCALINGS = 4  # Each changes a state's scale by up to a thousand.
_ATTEMPTS, _THEIR_SHARE = 10, 0.15  # From other guesses, and the share of the budget that they get.
_OTHER_GUESS = 3.0  # The greatest factor by which such a guess differs from the user's.
_SAME = 1.01  # Two attempts that end within this factor in error have found one minimum.
_BEHIND = 1.5  # An attempt is given up once its error is this many times the best one's.
_ROUGHLY = {"steps": 40, "gain": 1e-2}
_CAUTIOUSLY = 1.0  # A first damping, under which no constant leaps by decades.


class _Attempt(NamedTuple):
    """Where one run through the rounds ended."""

    losses: list[float]
    fitter: GreyFitter
    problem: Problem

    @property
    def rounds(self) -> int:
        return len(self.losses)

    @property
    def loss(self) -> float:
        return self.losses[-1] if self.losses else math.inf


def estimate(
    fitter: GreyFitter, model: Model, operator: GreyBox, *, is_close: bool = False
) -> tuple[GreyFitter, Fit]:
    """Fit a model that has an operator's states. Return the fitter of the windows that it took.

    Other guesses are tried until two end alike. A model that `is_close` needs only its starts.
    """
    reserve, rounds = (1 - _THEIR_SHARE) * fitter.effort.left, _rounds(fitter, model.size)
    first = _first_problem(rounds[0], model, operator)
    fitter.constants.update(sized(fitter.constants, first))
    best = _climb(rounds, first, [], is_close=is_close)
    for _ in range(0 if is_close else _ATTEMPTS):
        if best.loss < fitter.tolerance or (best.rounds and fitter.effort.left < reserve):
            break
        guessed = _guessed(model, list(fitter.constants.values()), fitter.random)
        other = _climb(rounds, _first_problem(rounds[0], guessed, operator), best.losses)
        best, other = _ranked(best, other)
        if best.rounds == other.rounds and other.loss < min(_SAME * best.loss, _LOST):
            break
    if not best.rounds:
        raise DivergenceError(
            "The physics is not finite, or blows up at once, with any constants near its guesses. "
            "Check `--operator.guesses`, and give the hidden states' `--operator.initial`."
        )
    own, problem = best.fitter, best.problem
    if not fitter.own_starts:
        problem = _with_a_shared_start(own, problem)
        if best.rounds == len(rounds):
            own, problem = fitter, fitter.problem(problem.model, None, 1)
    return own, sampling.finished(own, problem)


def _ranked(*attempts: _Attempt) -> tuple[_Attempt, _Attempt]:
    """Put the better one first: that which got further, unless it was far behind on the way."""
    further, other = sorted(attempts, key=lambda attempt: (-attempt.rounds, attempt.loss))
    is_behind = other.rounds and further.losses[other.rounds - 1] > _BEHIND * other.loss
    return (other, further) if is_behind else (further, other)


def _climb(
    rounds: list[GreyFitter], problem: Problem, rival: list[float], *, is_close: bool = False
) -> _Attempt:
    """Descend in each round from where the last one ended, until far behind a rival's losses."""
    reached = _Attempt([], rounds[0], problem)
    for fitter, to_beat in zip_longest(rounds, rival):
        assert reached.problem.starts is not None
        known = dict(
            zip(map(_place, reached.fitter.stretches), reached.problem.starts, strict=True)
        )
        starts = np.array([known[_place(stretch)] for stretch in fitter.stretches])
        problem = fitter.problem(reached.problem.model, starts, 1)
        if is_close:
            problem = fitter.settled(problem)
            loss = problem.simulate().loss
        else:
            problem = sampling.resolved(fitter, problem)
            problem, solution = fitter.descend(problem, damping=_CAUTIOUSLY, **_ROUGHLY)
            loss = solution.loss
        if not loss < max(_LOST, _JUMP * reached.loss):
            break
        reached = _Attempt([*reached.losses, loss], fitter, problem.balanced(problem.simulate()))
        if to_beat is not None and loss > _BEHIND * to_beat:
            break
    return reached


def _guessed(model: Model, constants: list[Constant], random: np.random.Generator) -> Model:
    for constant in constants:
        value = constant.value_in(model) * _OTHER_GUESS ** random.uniform(-1, 1)
        model = with_value(model, constant, min(max(value, constant.low), constant.high))
    return model


def _place(stretch: Stretch) -> tuple[int, int]:
    return id(stretch.record), stretch.begin


def _rounds(fitter: GreyFitter, states: int) -> list[GreyFitter]:
    """Return fitters whose windows are ever longer, and begin where some of the last ones did."""
    lengths = [end - begin for _, begin, end in fitter.stretches]
    length = max(_TIMES_A_STATE * states, round(math.pi / fitter.band))
    sparseness = round(math.log(sum(lengths) / (_WINDOWS * length), _LONGER))
    spacing, rounds = length * _LONGER ** max(sparseness, 0), list[GreyFitter]()
    while not rounds or length < _LONGER * max(lengths):
        windows = list(_windows(fitter.stretches, length, max(length, spacing)))
        rounds.append(replace(fitter.on(windows), own_starts=True))
        length *= _LONGER
    return rounds


def _windows(stretches: list[Stretch], length: int, spacing: int) -> Iterator[Stretch]:
    for record, begin, end in stretches:
        for first in range(begin, max(end - _TIMES_A_STATE, begin + 1), spacing):
            yield Stretch(record, first, min(first + length, end))


def _first_problem(fitter: GreyFitter, model: Model, operator: GreyBox) -> Problem:
    """Put the states on the unit scale, and fit the windows' starts to the present constants."""
    scales = fitter.step / model.matrices()[0][:, model.reads :].diagonal()
    starts = _first_states(fitter, model, operator) / scales
    problem = sampling.resolved(fitter, fitter.problem(model, starts, 1))
    for _ in range(_RESCALINGS):
        problem = problem.balanced(problem.simulate())
    problem = fitter.settled(problem)
    return problem.balanced(problem.simulate())


def _first_states(fitter: GreyFitter, model: Model, operator: GreyBox) -> np.ndarray:
    """Return each window's state as far as it is measured, in the units of the physics."""
    physics, stretches = operator.physics, fitter.stretches
    states = np.tile([*operator.first_state, *[0.0] * physics.has_clock], (len(stretches), 1))
    outputs = {record: record.bridged() for record in {stretch.record for stretch in stretches}}
    readings = np.array([outputs[record][begin] for record, begin, _ in stretches])
    gains = model.readout[:, model.reads + model.size :].diagonal()
    readings = (readings - model.readout[:, model.reads - 1]) / gains
    for formula, reading in zip(physics.outputs, readings.T, strict=True):
        for state in range(model.size):
            if formula is argument(state):
                states[:, state] = reading
    if physics.has_clock:
        states[:, -1] = [stretch.begin * fitter.step for stretch in stretches]
    return states


def _with_a_shared_start(fitter: GreyFitter, problem: Problem) -> Problem:
    """Samples start alike, or as their initial values say."""
    first = [index for index, stretch in enumerate(fitter.stretches) if not stretch.begin]
    assert problem.starts is not None
    start = np.linalg.lstsq(problem.windows.initial[first], problem.starts[first])[0].T
    return replace(problem, model=replace(problem.model, start=start))
