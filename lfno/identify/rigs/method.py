"""Identifying `lfno.Picard`: from trajectories to a surrogate."""

import math
from dataclasses import replace
from typing import Any

import torch

from lfno.identify.effort import Effort
from lfno.identify.method import Found, Method
from lfno.identify.rigs import conversion, planning, stages
from lfno.identify.rigs.colour import slow_blocks
from lfno.identify.rigs.fitter import Fitter
from lfno.identify.rigs.records import Record, records_of
from lfno.identify.rigs.refinement import RigRefinement
from lfno.identify.rigs.uncertainty import uncertainty_of, with_covariance
from lfno.identify.rigs.validation import without_repeats
from lfno.inference.blueprint import Blueprint
from lfno.inference.surrogate import Surrogate
from lfno.inference.uncertainty import Uncertainty
from lfno.resolution import coarsest_stride

# A long record can pin down a large model, whose search takes longer.
_LEAST_BUDGET, _MOST_BUDGET, _VALUES_A_UNIT_OF_WORK = 60.0, 300.0, 600
_SAMPLES_BUDGET = 180.0  # Data with no noise rewards every further step, up to the tolerance.
# The work of one step of the refinement: on records as a share of the default budget.
_A_REFINING_STEP, _A_STEP_ON_SAMPLES = 0.04, 2.0


class RigMethod(Method):
    """Systems with no space axis."""

    tolerance = 1e-5

    def budget(self) -> float:
        data = self.experiments
        if not data.records:
            return _SAMPLES_BUDGET
        values = sum(record.response.numel() for record in data.records)
        return min(max(values / _VALUES_A_UNIT_OF_WORK, _LEAST_BUDGET), _MOST_BUDGET)

    def search(self, blueprint: Blueprint, effort: Effort, tolerance: float, seed: int) -> Found:
        spec, step = self.experiments.spec, self.experiments.spacing[0]
        with torch.random.fork_rng(devices=[]):
            bare = Surrogate(blueprint, spec)
        given = conversion.given_options(blueprint, bare.operator, step)
        train, validation = without_repeats(self._training(bare), self._validation(bare))
        fitter, stride = self._plan(train, validation, effort, tolerance, seed, given)
        result = stages.identify(fitter, stride)
        members = [fitter.simulate(fit) for fit in result.members]
        sampling_only = blueprint.with_options(units=None, members=None, general=None)
        return Found(
            conversion.surrogate_of(members, blueprint, spec, step),
            conversion.surrogate_of([fitter.simulate(result.linear)], sampling_only, spec, step),
            result.stop,
            {
                # What comes back in every period is not noise, and all of the data can be trusted.
                "whitened": result.whitened and not all(record.periodic for record in train),
                "stride": result.members[0].stride,
                "remembers": bool(slow_blocks(fitter, result.members[0])),
            },
        )

    def refinement(self, surrogate: Surrogate, notes: dict[str, Any]) -> RigRefinement:
        operator, step = surrogate.operator, self.experiments.spacing[0]
        # What an integrator gains in each period shows only in the whole record.
        remembers = notes.get("remembers", False)
        records = self._training(surrogate, averaged=not remembers)
        given = {"max_step": operator.max_step / step * (1 + 1e-9)}  # Allows for rounding.
        fitter, stride = self._plan(records, self._validation(surrogate), Effort(), 0.0, 0, given)
        work = _A_REFINING_STEP * self.budget() if self.experiments.records else _A_STEP_ON_SAMPLES
        return RigRefinement(operator, fitter, records, step, stride, work, notes)

    def uncertainty(
        self, surrogate: Surrogate, blueprint: Blueprint, notes: dict[str, Any]
    ) -> Uncertainty:
        return with_covariance(
            uncertainty_of(surrogate, self.experiments),
            self.refinement(surrogate, notes),
            with_delays=blueprint.options.get("delay") is None,
        )

    def _training(self, surrogate: Surrogate, *, averaged: bool = True) -> list[Record]:
        data = self.experiments
        records = [x for part in data.records or [data.train] for x in records_of(surrogate, part)]
        records = [replace(record, periodic=data.periodic) for record in records]
        return planning.cleaned(records, averaged=averaged and data.spec.warm_up is not None)

    def _validation(self, surrogate: Surrogate) -> list[Record]:
        return records_of(surrogate, self.experiments.validation)

    def _plan(
        self,
        train: list[Record],
        validation: list[Record],
        effort: Effort,
        tolerance: float,
        seed: int,
        given: dict[str, Any],
    ) -> tuple[Fitter, int]:
        data = self.experiments
        return planning.plan(
            train,
            validation,
            own_starts=data.spec.warm_up is not None,
            effort=effort,
            seed=seed,
            tolerance=tolerance,
            band=data.spec.band * data.spacing[0],
            given=given,
            # A spectrum hides a quick transient at the start of every sample.
            longest_stride=math.inf if data.records else coarsest_stride(data.train),
        )
