"""Choosing a Picard operator's size and starting weights, before the fit proper."""

import logging
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, cast

import torch

from lfno.data import DataSpec, Trajectories
from lfno.errors import DivergenceError, InputError
from lfno.inference.blueprint import Blueprint
from lfno.inference.surrogate import Surrogate
from lfno.operators.picard import Picard
from lfno.training.growth import Fitter, balance, embed, limit_reach
from lfno.training.least_squares import LeastSquares
from lfno.training.resolution import coarsest_stride
from lfno.training.selection import Variety, calmest, steps_until_lively
from lfno.verdict import Stop

log = logging.getLogger(__name__)

_FITTED_STEPS, _FEWEST_FITTED = 6144, 12  # How much of the data a candidate starts on.
_CHECKED_STEPS, _LONGEST = 2**16, 4096  # How much it is checked on, and of any one sample.
_MOST_STATES, _MOST_UNITS = 10, 30
_WORST = 2.0  # The most that one sample's relative error counts.
_NEARLY_LINEAR = 0.3
# The simple form has this share of the budget, or all once within this factor of the tolerance.
_SIMPLE_SHARE, _SIMPLE_MARGIN = 0.55, 100
_PATIENCE = 3  # Rounds of refinement that may fail in a row.
Units = tuple[int, ...]


@dataclass(eq=False)
class Candidate:
    """A fitted surrogate and its validation error."""

    surrogate: Surrogate
    error: float = math.inf

    @property
    def operator(self) -> Picard:
        """The surrogate's operator."""
        return cast(Picard, self.surrogate.operator)

    @property
    def options(self) -> dict[str, Any]:
        """Its states, units, interpolation and longest step."""
        return self.surrogate.blueprint.options

    @property
    def size(self) -> int:
        """The number of weights in use."""
        return int(self.operator.weight_scales().count_nonzero())


class Search:
    """Finds the smallest operator that validates, on a coarse sample of the data.

    Linear models come first. Then cold starts of several shapes, smallest first, take turns with
    attempts to enlarge the best so far. It ends at the `tolerance`, when nothing helps any more,
    or when the `budget` of work or the `seconds` run out. The blueprint's own options are kept.
    """

    as_good = 1.02
    """A smaller model within this factor of the best validation error is preferred."""

    def __init__(
        self,
        blueprint: Blueprint,
        spec: DataSpec,
        train: Trajectories,
        validation: Trajectories,
        *,
        tolerance: float,
        budget: float,
        seconds: float = math.inf,
    ) -> None:
        self.blueprint, self.spec, self.tolerance = blueprint, spec, tolerance
        self.budget, self.deadline = budget, time.monotonic() + seconds
        self.given = {name: value for name, value in blueprint.options.items() if value is not None}
        if "units" in self.given:
            self.given["units"] = list(self.given["units"])
        self.stride = stride_for(self.given, spec.spacing[0], train)
        longest = max(_LONGEST, steps_until_lively(train) // self.stride)
        steps = min(train.response.shape[2] // self.stride, longest)
        checked, start = max(_CHECKED_STEPS // steps, 32), slice(steps * self.stride)
        self.whole = train[torch.randperm(len(train))[:checked]]
        self.train = self.whole.in_time(start)
        self.validation = validation[:checked].in_time(start)
        self.few = max(_FITTED_STEPS // steps, _FEWEST_FITTED)
        self.variety = Variety(self.train.masked(self.train.response))
        self.fitted = self.variety.pick(self.few)
        self.fitter = Fitter()
        self.candidates: list[Candidate] = []
        self._problems: dict[tuple[str, int], tuple[LeastSquares, LeastSquares]] = {}

    def run(self) -> tuple[Surrogate, Surrogate]:
        """Return the chosen surrogate, and the best linear one."""
        if self.given.get("members", 1) > 1:
            raise InputError("An ensemble of `members` is for long records.")
        linear = self._fit_linear()
        self._vary_sampling()
        if sum(self.given.get("units", [1])):
            for general in [self.given["general"]] if "general" in self.given else [False, True]:
                self._fit_nonlinear(linear, general)
                if self._good_enough_to_stay_simple():
                    break
        self._vary_sampling()
        if (best := self.best) is None:
            raise DivergenceError(
                "No model stayed finite on the validation data. Try another `--seed_everything`."
            )
        limit_reach(
            best.operator,
            LeastSquares.of(best.surrogate, self.whole, self.spec.spacing[0], self.stride),
        )
        return best.surrogate, linear.surrogate

    @property
    def best(self) -> Candidate | None:
        """The smallest candidate that is as good as any, among those of the size asked for."""
        fixed = {
            name: self.given[name] for name in ("states", "units", "general") if name in self.given
        }
        allowed = [
            c for c in self.candidates if c.error < math.inf and fixed.items() <= c.options.items()
        ]
        return self._smallest_good(allowed) if allowed else None

    @property
    def done(self) -> bool:
        """Whether the tolerance is met, or the budget spent with something to show."""
        if (best := self.best) is None:
            return self.fitter.work > 3 * self.budget
        return (
            best.error <= self.tolerance
            or self.fitter.work > self.budget
            or time.monotonic() > self.deadline
        )

    @property
    def stopped(self) -> Stop:
        """Why a search that has run stopped."""
        met = self.best is not None and self.best.error <= self.tolerance
        return why_stopped(met, self.fitter.work > self.budget, self.deadline)

    def _fit_linear(self) -> Candidate:
        """Add one state after another, until two more have gained little."""
        fitted: list[Candidate] = []
        for states in range(1, self.given.get("states", _MOST_STATES) + 1):
            starts = [
                self._new(states=states, units=(0, 0, 0), general=self.given.get("general", True))
            ]
            starts += [self._enlarged(last, states=states) for last in fitted[-1:]]
            fitted.append(min((self._finish(start, 20) for start in starts), key=lambda c: c.error))
            stalled = len(fitted) > 2 and fitted[-1].error > 0.8 * fitted[-3].error
            if "states" not in self.given and (stalled or self.done):
                break
        return self._smallest_good(fitted)

    def _fit_nonlinear(self, linear: Candidate, general: bool) -> None:
        """Alternate rounds of cold starts with enlarging, in one of the operator's two forms."""
        last_form, failures = general or "general" in self.given, 0

        def more() -> bool:
            share = 1 if last_form or self._good_enough_to_stay_simple() else _SIMPLE_SHARE
            return not self.done and (self.fitter.work < share * self.budget or not self.best)

        for round_number in count():
            before = self.best.error if self.best else math.inf
            for states, units in self._shapes(round_number, linear, general):
                if more():
                    self._cold_start(states=states, units=units, general=general)
            self._vary_sampling()
            while more() and self._enlarge_best(general):
                pass
            failures = 0 if self.best and self.best.error < 0.9 * before else failures + 1
            if not more() or (failures >= _PATIENCE and self.best):
                return

    def _good_enough_to_stay_simple(self) -> bool:
        return self.best is not None and self.best.error <= _SIMPLE_MARGIN * self.tolerance

    def _shapes(
        self, round_number: int, linear: Candidate, general: bool
    ) -> Iterator[tuple[int, Units]]:
        """Yield cold starts: a spread of small shapes, and later generous ones."""
        fewest = max(2, len(linear.operator.readout), self.spec.channels("initial"))
        sizes = [fewest + 1, max(fewest + 2, (self.best or linear).options["states"])]
        if round_number == 0:
            sizes = sorted({min(linear.options["states"], fewest), *range(fewest, fewest + 3)})
        elif linear.error < _NEARLY_LINEAR and (self.best or linear).error > 0.1 * linear.error:
            sizes = [linear.options["states"]]  # Small models gained little, so the order matters.
        for n in sizes:
            shapes = [(0, 0, n)] * (round_number == 0) + [(0, 2 * n, 0), (n, n, n)]
            for units in (
                [self.given["units"]]
                if "units" in self.given
                else shapes[-1:]
                if general
                else shapes
            ):
                yield self.given.get("states", n), tuple(units)

    def _cold_start(self, **options: Any) -> None:
        candidate = self._new(**options)
        give_up = max(2 * self.best.error, 0.03) if self.best else math.inf
        if self.fitter.grow_horizon(
            candidate.operator, self._laid_out(candidate)[0][self.fitted], give_up
        ):
            self._finish(candidate, 80)

    def _enlarge_best(self, general: bool) -> bool:
        """Try more steps in this form, more units, more states. Return whether any gained 30%."""
        if (best := self.best) is None:
            return False
        self._fit_worst_sample_too(best)
        states, units = best.options["states"], best.operator.units
        changes: list[dict[str, Any]] = [{"general": general or best.options["general"]}]
        if "units" not in self.given and sum(units) < _MOST_UNITS:
            changes.append({"units": (units[0] + 2, units[1] + 1, units[2] + 1)})
        if "states" not in self.given and states < _MOST_STATES:
            changes += [{"states": states + 1}, {"states": states + 2}]
        trials = (
            self._finish(self._enlarged(best, **changes[0] | change), 60)
            for change in changes
            if not self.done
        )
        return any(trial.error < 0.7 * best.error for trial in trials)

    def _vary_sampling(self) -> None:
        """On data that needs every sample, try the other interpolations, and shorter steps."""
        if self.stride > 1 or (best := self.best) is None or best.error <= self.tolerance:
            return
        rules = {"cubic", "linear", "hold"} - {best.options["interpolation"]}
        changes: list[dict[str, Any]] = [{"interpolation": rule} for rule in sorted(rules)]
        if best.operator.substeps(self.spec.spacing[0]) < 8:
            changes.append({"max_step": best.options["max_step"] / 2})
        for change in changes:
            if not change.keys() & self.given.keys() and time.monotonic() < self.deadline:
                trial = self._finish(self._enlarged(self.best or best, **change), 10)
                if trial.error > 0.9 * best.error:
                    self.candidates.remove(trial)

    def _fit_worst_sample_too(self, candidate: Candidate) -> None:
        errors = self._laid_out(candidate)[0].simulate(candidate.operator).errors
        if errors.max() > 2 * errors[self.fitted].max():
            self.fitted = torch.cat([self.fitted, errors.argmax()[None]])

    def _new(self, **options: Any) -> Candidate:
        sampling = {"interpolation": "cubic", "max_step": self.stride * self.spec.spacing[0]}
        inherited = self.best.options if self.best else sampling | self.given
        options = dict[str, Any](inherited) | options
        options["units"] = list(options["units"])
        return Candidate(Surrogate(self.blueprint.with_options(**options), self.spec))

    def _enlarged(self, small: Candidate, **options: Any) -> Candidate:
        balance(small.operator, self._laid_out(small)[0][self.fitted])
        large = self._new(**small.options | options)
        embed(small.operator, large.operator)
        return large

    def _finish(self, candidate: Candidate, steps: int) -> Candidate:
        """Descend on calm samples, then briefly on all kinds, and enter the candidate."""
        train, validation = self._laid_out(candidate)
        operator = candidate.operator
        stages = [(self.fitted, steps)]
        if any(operator.units):
            calm = self.variety.pick(self.few, among=calmest(operator, train))
            stages = [(calm, steps), (torch.cat([calm, self.fitted]).unique(), min(steps // 5, 10))]
            self.fitter.work += 1e-6 * int(train.lengths.sum())
        for samples, limit in stages:
            self.fitter.descend(operator, train[samples].before_blow_up(operator), limit, gain=0.03)
        # One sample that blows up must not hide a candidate that more fitting would cure.
        errors = validation.simulate(operator).errors
        return self._enter(candidate, float(errors.clamp(max=_WORST).mean()))

    def _smallest_good(self, candidates: list[Candidate]) -> Candidate:
        good = max(self.tolerance, self.as_good * min(c.error for c in candidates))
        return min((c for c in candidates if c.error <= good), key=lambda c: (c.size, c.error))

    def _enter(self, candidate: Candidate, error: float) -> Candidate:
        candidate.error, operator = error, candidate.operator
        self.candidates.append(candidate)
        log.debug("%s: %.2g after %.1f work", candidate.options, candidate.error, self.fitter.work)
        if self.best is candidate:
            log.info(
                "search: %d states, units %s: validation error %.3g",
                len(operator.dynamics),
                operator.units,
                candidate.error,
            )
        return candidate

    def _laid_out(self, candidate: Candidate) -> tuple[LeastSquares, LeastSquares]:
        """Return the training and validation samples as this candidate steps through them."""
        step, operator = self.spec.spacing[0], candidate.operator
        key = operator.interpolation, operator.substeps(step)
        if key not in self._problems:
            train, validation = (
                LeastSquares.of(candidate.surrogate, data, step, self.stride)
                for data in (self.train, self.validation)
            )
            self._problems[key] = train, validation
        return self._problems[key]


def why_stopped(met_tolerance: bool, spent_budget: bool, deadline: float) -> Stop:
    """Name the reason for which a search has just ended."""
    if met_tolerance:
        return "tolerance"
    if spent_budget:
        return "budget"
    return "time" if time.monotonic() > deadline else "no gain"


def stride_for(options: dict[str, Any], step: float, train: Trajectories) -> int:
    """Return how many samples a training step may span, given an operator's options."""
    stride = coarsest_stride(train) if options.get("interpolation", "cubic") == "cubic" else 1
    while stride > 1 and stride * step > options.get("max_step", math.inf) * (1 + 1e-9):
        stride //= 2
    return stride
