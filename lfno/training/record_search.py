"""Choosing a Picard operator for measured records, whose noise sets a floor under the error."""

import logging
import math
import statistics
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from lfno.data import DataSpec, Trajectories
from lfno.errors import DivergenceError
from lfno.inference.blueprint import Blueprint
from lfno.inference.surrogate import Surrogate
from lfno.training.growth import limit_reach
from lfno.training.least_squares import LeastSquares
from lfno.training.metrics import sample_losses
from lfno.training.search import Candidate, Search

log = logging.getLogger(__name__)

_SCARCE, _MEMBERS, _FOLDS = 4096, 31, 5  # Fewer steps than this are fitted by an ensemble.
_ROWS_A_WEIGHT, _FEWEST_ROWS, _MOST_ROWS = 100, 8192, 2**17
_GAIN = 0.97  # A larger model must bring the error down to this share.
_MOST_STATES, _MOST_UNITS, _PATIENCE = 12, 30, 2


def ridge_for(train: Trajectories) -> float:
    """Return the pull to small weights that a standard normal prior has, beside so much data."""
    return 1 / int(train.counted.any(1).sum())


class RecordSearch(Search):
    """Grows the best linear model by units and states, for as long as validation gains.

    No one model of a scarce record can be trusted, so that gets the median of many small ones.
    """

    as_good = 1 / _GAIN

    def __init__(
        self,
        blueprint: Blueprint,
        spec: DataSpec,
        train: Trajectories,
        validation: Trajectories,
        **limits: Any,
    ) -> None:
        super().__init__(blueprint, spec, train, validation, **limits)
        self.members = self.given.pop("members", None)
        # A window's warm-up hides the learned start, so the data says nothing about it.
        start = self.given.setdefault("start", "rest")
        self.blueprint = blueprint.with_options(members=None, start=start)
        self.held_out = validation[:8].in_time(slice(_MOST_ROWS // min(len(validation), 8)))
        self.train = self.whole = train[
            torch.randperm(len(train))[: _MOST_ROWS * self.stride // spec.shape[0] + 1]
        ]
        self.fitter.ridge = ridge_for(train)
        self.scarce = self.fitter.ridge > 1 / _SCARCE

    def run(self) -> tuple[Surrogate, Surrogate]:
        linear = self._fit_linear()
        if self.members or (self.scarce and linear.error > self.tolerance):
            return self._ensemble(linear), linear.surrogate
        for start in self._first_units(linear):
            self._finish(start, 60)
        failures, sampled_at = 0, math.inf
        while failures < _PATIENCE and self.best and not self.done:
            if self.best.error < sampled_at / 3:
                sampled_at = self.best.error
                self._vary_sampling()
            failures = 0 if self._grow(self.best) else failures + 1
        if (best := self.best) is None:
            raise DivergenceError("No model stayed finite on the validation data.")
        limit_reach(best.operator, self._laid_out(best)[0])
        return best.surrogate, linear.surrogate

    def _first_units(self, linear: Candidate) -> Iterator[Candidate]:
        """Yield the linear model with a polynomial in the simple form, then with tanh units."""
        for units, general in ((0, 1, 1), False), ((4, 0, 0), True):
            options = {"units": units, "general": general} | self.given
            if general:
                yield self._enlarged(linear, **options)
            else:  # This form has no feedthrough, so its linear part is fitted afresh.
                bare = self._new(**linear.options | options | {"units": (0, 0, 0)})
                yield self._enlarged(self._finish(bare, 20), **options)

    def _grow(self, best: Candidate) -> bool:
        """Try more units or states until one of them gains."""
        states, (tanh, square, cube) = best.options["states"], best.operator.units
        changes: list[dict[str, Any]] = []
        if tanh + square + cube < _MOST_UNITS:
            changes += [{"units": (tanh, square + 1, cube + 1)}] * bool(cube)
            changes += [{"units": (tanh + 3, square, cube), "general": True}]
        if states < _MOST_STATES:
            changes.insert(len(changes) * (tanh < 2 * states), {"states": states + 2})
        trials = (
            self._finish(self._enlarged(best, **change), 60)
            for change in changes
            if not change.keys() & self.given.keys() and not self.done
        )
        return any(trial.error < _GAIN * best.error for trial in trials)

    def _vary_sampling(self) -> None:
        """Try the other interpolations, and shorter steps, against as much more fitting."""
        if self.stride > 1 or (best := self.best) is None or self.done:
            return
        rules = sorted({"sinc", "cubic", "linear", "hold"} - {best.options["interpolation"]})
        changes: list[dict[str, Any]] = [{"interpolation": rule} for rule in rules]
        if best.operator.substeps(self.spec.spacing[0]) < 8:
            changes.append({"max_step": best.options["max_step"] / 2})
        unchanged = self._finish(self._enlarged(best), 5)
        for change in changes:
            if not change.keys() & self.given.keys():
                trial = self._finish(self._enlarged(best, **change), 5)
                if trial.error > _GAIN * unchanged.error:
                    self.candidates.remove(trial)

    def _finish(self, candidate: Candidate, steps: int) -> Candidate:
        """Descend on as many windows as the weights need, and enter the candidate."""
        train, operator = self._laid_out(candidate)[0], candidate.operator
        rows = max(_FEWEST_ROWS, _ROWS_A_WEIGHT * candidate.size)
        count = int(((train.weights > 0).sum(1).cumsum(0) < rows).sum()) + 1
        part = train[torch.arange(min(count, len(train.lengths)))]
        self.fitter.descend(operator, part.before_blow_up(operator), steps, gain=0.01)
        with torch.no_grad():
            prediction = candidate.surrogate.respond(self.held_out)
        errors = sample_losses(candidate.surrogate, prediction, self.held_out)
        return self._enter(candidate, float(errors.nan_to_num(2, 2).clamp(max=2).mean()))

    def _ensemble(self, linear: Candidate) -> Surrogate:
        """Choose a size by cross-validation in time, and fit every member on the training part."""
        data = self.whole
        sizes = [self.given["states"]] if "states" in self.given else range(1, _MOST_STATES)
        chosen, least = sizes[0], math.inf
        for states in sizes if len(sizes) > 1 else ():
            error = statistics.median(self._member(states, data, fold)[1] for fold in range(_FOLDS))
            log.info("search: %d states: cross-validation error %.3g", states, error)
            if error < 0.7 * least:
                chosen, least = states, error
            elif states > chosen + (states < linear.options["states"]) or self.done:
                break
        members: list[Candidate] = []
        while len(members) < (self.members or _MEMBERS) and (
            self.members or len(members) % 2 == 0 or not self.done
        ):
            members.append(self._member(chosen, data)[0])
        options = members[0].options | {"members": len(members)}
        ensemble = Candidate(Surrogate(self.blueprint.with_options(**options), self.spec))
        for ours, member in zip(ensemble.operator.members, members, strict=True):
            ours.load_state_dict(member.operator.state_dict(), strict=False)
        return ensemble.surrogate

    def _member(
        self, states: int, data: Trajectories, fold: int | None = None
    ) -> tuple[Candidate, float]:
        """Fit one small model. With a `fold`, leave that part out, and return its error too."""
        options = {"states": states, "general": True} | self.given
        linear = self._new(**options | {"units": (0, 0, 0)})
        whole = LeastSquares.of(linear.surrogate, data, self.spec.spacing[0], self.stride)
        counted = (whole.weights > 0).flatten().cumsum(0).view_as(whole.weights) - 1
        held = counted * _FOLDS // (counted.max() + 1) == (-1 if fold is None else fold)
        fitted = replace(whole, weights=whole.weights * ~held)
        self.fitter.descend(linear.operator, fitted, 30, gain=0.002, damping=1e-2)
        member = self._enlarged(linear, **{"units": (2 + 2 * states, 0, 0)} | options)
        self.fitter.descend(member.operator, fitted, 120, gain=0.002, damping=1e-2)
        return member, replace(whole, weights=whole.weights * held).simulate(member.operator).loss
