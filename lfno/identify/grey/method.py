"""Identifying `lfno.GreyBox`: from trajectories and a function to a surrogate."""

import math
from dataclasses import fields, replace
from typing import Any

import numpy as np
import torch

from lfno.dynamics import expressions
from lfno.dynamics.grey_box import GreyBox
from lfno.identify.effort import Effort
from lfno.identify.evidence import CLEARLY_WORSE
from lfno.identify.grey import shooting
from lfno.identify.grey.constants import constants_of
from lfno.identify.grey.correction import corrected
from lfno.identify.grey.fitter import GreyFitter, GreyModel, correction_of, held
from lfno.identify.grey.reading import with_equations
from lfno.identify.method import Found, Refinement
from lfno.identify.rigs import conversion, covariance
from lfno.identify.rigs.fitter import Fit
from lfno.identify.rigs.method import RigMethod
from lfno.identify.rigs.model import Model
from lfno.identify.rigs.uncertainty import uncertainty_of
from lfno.identify.rigs.windows import cut
from lfno.identify.search import Stop
from lfno.inference.blueprint import Blueprint
from lfno.inference.surrogate import Surrogate
from lfno.inference.uncertainty import Uncertainty

_BUDGET = 60.0
_MOST_TIMES = 2**17  # That the constants are finally estimated on.
_MOST_UNITS = 12  # Of a correction,
_TEST_UNITS = 2  # and of one that only serves to test the physics.


class GreyMethod(RigMethod):
    """Estimates the constants, and then tries whether a correction does better."""

    def budget(self) -> float:
        return _BUDGET

    def search(self, blueprint: Blueprint, effort: Effort, tolerance: float, seed: int) -> Found:
        blueprint = with_equations(blueprint, self.experiments.spec)
        bare = self._built(blueprint)
        given = conversion.given_options(blueprint, bare.operator, self.experiments.spacing[0])
        planned = self._fitter(bare, effort, tolerance, seed, given)
        fitter, alone = shooting.estimate(planned, self._model(bare.operator), bare.operator)
        wanted = bare.operator.corrects
        better, stop = corrected(fitter, alone, _MOST_UNITS if wanted else _TEST_UNITS)
        fit = better if wanted else alone
        fitter, fit = self._on_all_data(planned, fitter, fit, bare)
        surrogate = self._built(self._with_the_form(blueprint, fit.model))
        errors, was_cut_short = (
            surrogate.operator.validation_errors,
            stop in (Stop.BUDGET, Stop.TIME),
        )
        if better is not alone:
            errors[0], errors[1] = alone.simulated_error, better.simulated_error
        elif not was_cut_short:
            errors[0] = alone.simulated_error
        notes = self._write(fitter, fit, surrogate.operator)
        return Found(surrogate, None, stop if wanted or was_cut_short else None, notes)

    def refinement(self, surrogate: Surrogate, notes: dict[str, Any]) -> Refinement:  # type: ignore[override]
        return _Refit(self, surrogate, notes)

    def refit(self, surrogate: Surrogate) -> dict[str, Any]:
        """Estimate the weights of a model that was found on other data, and return the notes."""
        operator: GreyBox = surrogate.operator
        given = {"interpolation": operator.interpolation, "max_step": math.inf}
        planned = self._fitter(surrogate, Effort(_BUDGET), self.tolerance, 0, given)
        fitter, fit = shooting.estimate(planned, self._model(operator), operator)
        operator.validation_errors.fill_(math.nan)  # They spoke of the other data.
        return self._write(*self._on_all_data(planned, fitter, fit, surrogate), operator)

    def uncertainty(
        self, surrogate: Surrogate, blueprint: Blueprint, notes: dict[str, Any]
    ) -> Uncertainty:
        found = uncertainty_of(surrogate, self.experiments)
        directions = {name: x.numpy() for name, x in notes.get("directions", {}).items()}
        return replace(found, directions=directions) if directions else found

    def _built(self, blueprint: Blueprint) -> Surrogate:
        with torch.random.fork_rng(devices=[]):
            return Surrogate(blueprint, self.experiments.spec)

    def _model(self, operator: GreyBox) -> Model:
        """Return an operator as a model, whose correction acts at the pace of the data."""
        step = self.experiments.spacing[0]
        model = GreyModel(**_fields_of(conversion.read(operator, step)))
        rates = np.full(model.size, operator.rate * step)
        return model.in_coordinates(np.eye(model.size), model.blocks, rates)

    def _fitter(
        self, surrogate: Surrogate, effort: Effort, tolerance: float, seed: int, given: dict
    ) -> GreyFitter:
        operator: GreyBox = surrogate.operator
        train, validation = self._training(surrogate), self._validation(surrogate)
        # Shooting sets each window's state from its first outputs, so a lead-in would mislead it.
        train = [replace(record, periodic=False) for record in train]
        plain, _ = self._plan(train, validation, effort, tolerance, seed, given)
        # A rate with no constant in it, as in dx/dt = v, is a definition.
        first = len(operator.dynamics) + operator.in_channels
        reads = [expressions.arguments_of([rate]) for rate in operator.physics.rates]
        uncertain = [k for k, indices in enumerate(reads) if max(indices, default=0) >= first]
        return GreyFitter(
            **_fields_of(plain),
            step=self.experiments.spacing[0],
            constants=constants_of(operator),
            corrected=uncertain or list(range(len(reads) - operator.physics.has_clock)),
        )

    def _on_all_data(
        self, planned: GreyFitter, fitter: GreyFitter, fit: Fit, surrogate: Surrogate
    ) -> tuple[GreyFitter, Fit]:
        """Estimate once more, if the search has left data out."""
        records = self._training(surrogate)
        lengths = [end - begin for _, begin, end in planned.stretches]
        if sum(lengths) >= min(sum(map(len, records)), _MOST_TIMES) or not planned.effort.left:
            return fitter, fit
        length = max(lengths) if planned.own_starts else max(map(len, records))
        given = planned.given | {"interpolation": fit.model.sampling.interpolation}
        everything = replace(planned.on(cut(records, length, _MOST_TIMES)), given=given)
        wider, again = shooting.estimate(everything, fit.model, surrogate.operator, is_close=True)
        is_sound = again.simulated_error < CLEARLY_WORSE * fit.simulated_error
        return (wider, again) if is_sound else (fitter, fit)

    def _with_the_form(self, blueprint: Blueprint, model: Model) -> Blueprint:
        spec, sampling = self.experiments.spec, model.sampling
        chosen = {
            "units": correction_of(model),
            "errors": model.errors,
            "interpolation": sampling.interpolation,
            "max_step": self.experiments.spacing[0] / sampling.substeps,
            "start": "learned" if spec.warm_up is None else "rest",
        }
        given = {name: value for name, value in blueprint.options.items() if value is not None}
        return blueprint.with_options(**chosen | given)

    def _write(self, fitter: GreyFitter, fit: Fit, operator: GreyBox) -> dict[str, Any]:
        """Give an operator a fit's weights and its constants' deviations. Return the notes."""
        step = self.experiments.spacing[0]
        conversion.write(fitter.simulate(fit), operator, step)
        problem = fitter.problem(self._model(operator), fit.starts, 1)
        values = {name: x.value_in(problem.model) for name, x in fitter.constants.items()}
        free = {name: x for name, x in fitter.constants.items() if x.low < values[name] < x.high}
        problem = held(problem, [x for name, x in fitter.constants.items() if name not in free])
        along = fitter.tied(problem).slopes(problem.model)
        found: dict[str, np.ndarray] = {}
        if along.size:  # Else every constant was given.
            found = covariance.directions(fitter, problem, with_delays=False, along=along) or {}
        operator.deviations.fill_(math.nan)
        if found:
            found["dynamics"] /= step * operator.rate
            for index, (name, rows) in enumerate(operator.rows.items()):
                if name in free:
                    changes = found["hidden"][:, rows[0], -1]
                    operator.deviations[index] = operator.sizes[name] * np.linalg.norm(changes)
        directions = {name: torch.from_numpy(x) for name, x in found.items()}
        return {"loss": fit.evidence.training, "directions": directions}


class _Refit(Refinement):
    """A search leaves nothing to refine. A model that was found on other data is fitted anew."""

    def __init__(self, method: GreyMethod, surrogate: Surrogate, notes: dict[str, Any]) -> None:
        self._method, self._surrogate, self._notes = method, surrogate, notes

    def step(self) -> tuple[float, bool]:
        self._notes = self._notes or self._method.refit(self._surrogate)
        return self._notes["loss"], False

    def notes(self) -> dict[str, Any]:
        return self._notes


def _fields_of(instance: Any) -> dict[str, Any]:
    return {field.name: getattr(instance, field.name) for field in fields(instance)}
