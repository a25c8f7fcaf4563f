"""Building, fitting and judging the models that a search compares."""

import math
import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from lfno.core.space.box import Box
from lfno.data import DataSpec
from lfno.dynamics.factors import Derivative, Product, Shape, Variable
from lfno.dynamics.field_picard import FieldPicard
from lfno.dynamics.naming import squeezed
from lfno.dynamics.term import Entry, Group, library
from lfno.errors import InputError
from lfno.identify.effort import Effort
from lfno.identify.evidence import LEAST_GAIN, Evidence
from lfno.identify.fields import geometry
from lfno.identify.fields.geometry import Options
from lfno.identify.fields.model import Model, natural_sizes, observations
from lfno.identify.fields.noise import shared_power
from lfno.identify.fields.observed import LONGEST, Observed
from lfno.identify.fields.shots import Shots
from lfno.identify.fields.simulation import Problem, Simulation
from lfno.identify.fields.weak_form import WeakForm
from lfno.identify.marquardt import Solution
from lfno.inference.blueprint import Blueprint
from lfno.inference.surrogate import Surrogate

STEPS = 12
"""Enough for a descent that starts near its end."""

_GAIN = 0.05  # A descent has converged once three steps gain less. Refinement finishes it.
# Models are compared on about so many values, past which a run costs more than its overhead.
_SEARCHED_VALUES, _FEWEST_SHOTS, _MOST_SHOTS = 2**15, 3, 8
_WEAK_VALUES = 2**18  # The weak form is cheap, so it sees more.
_MOST_WEAK_SHAPES = 27  # Its bumps blur finer profiles, which a later move offers.
_SHAPES_A_POINT = 0.75  # With more, a profile could be anything between the points of the grid.
# Within this factor of the tolerance, what is left is mostly the error of the data's own solver.
_NEARLY, _SHARE_FOR_THE_LAST_DIGIT = 5.0, 0.1
# A term that moves the response by less would mostly be fitting that solver's error.
_FAINT, _FAINT_IN_TOLERANCES = 2e-4, 10.0
_GROWING = 8, 3  # A cold start is fitted to one part in so many of each shot, before the whole.
_STEPS_A_HORIZON = 5  # Each only has to bring the next within reach.


class Fitter:
    """Knows the data and the user's options, which every model that it builds keeps."""

    def __init__(
        self, blueprint: Blueprint, spec: DataSpec, data: Observed, effort: Effort, tolerance: float
    ) -> None:
        self.blueprint, self.spec, self.data = blueprint, spec, data
        self.effort, self.tolerance = effort, tolerance
        self.given = {name: value for name, value in blueprint.options.items() if value is not None}
        self.outputs = data.train.target.shape[1]
        pieces = data.train.cut(LONGEST)
        self.samples = pieces.varied(max(_WEAK_VALUES // pieces.size, _FEWEST_SHOTS))
        self.smooth = data.smoothed(self.samples)
        self._weak_forms: dict[Any, WeakForm] = {}
        self.boundaries = self._allowed_boundaries()
        self.lay_out(None)

    def _allowed_boundaries(self) -> list[Options]:
        """Return those that the data allows. The user's own keeps what the data adds to it."""
        allowed = geometry.boundaries(self.data.train.until(LONGEST), self.data.noise)
        if "boundary" not in self.given:
            return [options for options in allowed if self._has_the_terms(options)] or allowed
        box = Box.of(self.given["boundary"], len(self.spec.shape) - 1, closed=False)
        faces = [end for side in box.ends for end in side]
        matching = [options for options in allowed if options["boundary"] == faces]
        return matching or [{"boundary": faces, "closed": False, "driven": []}]

    def _has_the_terms(self, boundary: Options) -> bool:
        """Whether the terms that the user named exist on a boundary."""
        try:
            self.blueprint.with_options(**boundary | self.given).build(self.spec)
        except InputError:
            return False
        return True

    def lay_out(self, piece: int | None, found: FieldPicard | None = None) -> None:
        """Choose the few shots that models are compared on: pieces so long, or whole samples."""
        self.piece = piece
        train, validation = (
            self.data.shots(x, piece, found) for x in (self.data.train, self.data.validation)
        )
        count = min(max(_SEARCHED_VALUES // train.size, _FEWEST_SHOTS), _MOST_SHOTS)
        self.shots = train.varied(count), validation.varied(-(-count // 2))

    def is_content(self, model: Model) -> bool:
        """Whether a model meets the tolerance, or so nearly that more work would be wasted."""
        has_tried = self.effort.spent > _SHARE_FOR_THE_LAST_DIGIT * self.effort.budget
        return model.evidence.validation <= self.tolerance * (_NEARLY if has_tried else 1)

    def least_gain(self, error: float) -> float:
        """Return the share of an error that more terms must gain, however sure that gain is."""
        faint = min(_FAINT, _FAINT_IN_TOLERANCES * self.tolerance)
        return max(
            self.data.least_gain, math.log(math.hypot(1, faint / (error + sys.float_info.min)))
        )

    def build(self, options: Options, equation: Mapping[Entry, float] | None = None) -> Model:
        """Return a model with this equation, and with the start that the data shows."""
        options = options | {"terms": []} | self.given
        surrogate = Surrogate(self.blueprint.with_options(**options), self.spec)
        if equation and "terms" not in self.given:
            operator = surrogate.operator
            allowed = {entry for group in self.library(operator) for entry in group}
            kept = [entry for entry in equation if entry in allowed]
            options["terms"] = [entry.name(operator.vocabulary) for entry in kept]
            if "size" not in self.given:  # At fewer nodes, a profile's shapes would look alike.
                pairs = zip(operator.lines, _shapes_by_axis(kept, operator), strict=True)
                options["size"] = [max(len(line.nodes), int(shapes)) for line, shapes in pairs]
            surrogate = Surrogate(self.blueprint.with_options(**options), self.spec)
        _set_equation(surrogate.operator, equation or {})
        self.data.read_start(surrogate.operator)
        return Model(surrogate, *self.shots)

    def changed(
        self, model: Model, equation: Mapping[Entry, float] | None = None, **options: Any
    ) -> Model:
        """Return a model with other terms or options, and as far as they allow the same weights."""
        new = self.build(model.options | options, model.equation if equation is None else equation)
        source, target = model.operator, new.operator
        for name, mask in target.learned().items():
            old, weight = source.get_parameter(name).data, target.get_parameter(name).data
            if name == "reaction.hidden":
                weight[: len(old)] = old[: len(weight)]
            elif name == "reaction.gains":
                weight[:, : old.shape[1]] = old[:, : weight.shape[1]]
            elif name != "reaction.coefficients":
                mask &= source.learned()[name]
                weight[mask] = old[mask]
        return replace(new, train=model.train, validation=model.validation)

    def library(self, operator: FieldPicard) -> list[Group]:
        """Return the groups of terms that the user's options leave to the search."""
        if "terms" in self.given:
            return []
        vocabulary, required = operator.vocabulary, set(self.required(operator))
        groups = [group for group in library(vocabulary) if required.isdisjoint(group)]
        finest = _SHAPES_A_POINT * np.array(self.spec.shape[1:])
        groups = [group for group in groups if (_shapes_by_axis(group, operator) <= finest).all()]
        if forbidden := {squeezed(name) for name in self.given.get("forbid", [])}:
            names = [{squeezed(entry.name(vocabulary)) for entry in group} for group in groups]
            groups = [x for x, own in zip(groups, names, strict=True) if own.isdisjoint(forbidden)]
        if "reaction" in self.given:
            groups = [group for group in groups if not _is_reaction(group[0])]
        if operator.form.has_power_law:
            even = {
                _laplacian(operator, k, order) for k in range(operator.species) for order in (2, 4)
            }
            groups = [group for group in groups if even.isdisjoint(group)]
        return groups

    def required(self, operator: FieldPicard) -> list[Entry]:
        """Return what a regression must include: given terms, and a stand-in for any power law."""
        entries = list(operator.reaction.known)
        if "terms" in self.given:
            entries += operator.reaction.terms
        return entries + _stand_ins(operator)

    def weak_form(self, operator: FieldPicard) -> WeakForm:
        """Return the regression on the library of an operator whose species are all observed."""
        key = operator.vocabulary, operator.order, operator.box.closed, *_stand_ins(operator)
        if key not in self._weak_forms:
            groups = [x for x in self.library(operator) if len(x) <= _MOST_WEAK_SHAPES]
            required = self.required(operator)
            self._weak_forms[key] = WeakForm(
                operator, self.smooth, groups, required, self.data.noise, self.effort
            )
        return self._weak_forms[key]

    def fluxes(self, model: Model) -> list[Group]:
        """Return the terms that a model lacks, and that act only at faces which let a flux in."""
        if not {"neumann", "robin"} & {end for side in model.operator.box.ends for end in side}:
            return []
        return [x for x in self.weak_form(model.operator).unseen if x[0] not in model.equation]

    def problem(self, model: Model, shots: Shots | None = None) -> Problem:
        """Return the least squares of a model on its training shots, or on others."""
        shots = model.train if shots is None else shots
        sizes = natural_sizes(model.operator, self.smooth[:_FEWEST_SHOTS].until(model.train.steps))
        return Problem(model.operator, shots, sizes, self.effort)

    def simulate(self, model: Model, shots: Shots | None = None) -> Simulation:
        """Run a model as it is."""
        problem = Problem(
            model.operator, model.train if shots is None else shots, None, self.effort
        )
        return problem(problem.vector())

    def as_it_is(self, model: Model) -> Model:
        """Judge a model with no fit, by its training shots alone."""
        simulation = self.simulate(model)
        error, count = simulation.loss, observations(simulation)
        evidence = Evidence(error, error, len(model.equation), count, 1.0)
        evidence = replace(evidence, least_gain=self.least_gain(error))
        return Model(model.surrogate, model.train, model.validation, evidence)

    def fit(self, model: Model, steps: int = STEPS, gain: float = _GAIN) -> Model:
        """Descend from a model's weights, which change, and judge the result."""
        problem = self.problem(model)
        solution = self._descend(problem, steps, gain)
        train, validation = problem.store(solution.weights), model.validation
        if validation.amplitudes is not None:
            starts = Problem(model.operator, validation, None, self.effort)
            validation = starts.store(self._descend(starts, 1).weights)
        simulation = problem(solution.weights)
        checked, count = self.simulate(model, validation), observations(simulation)
        held_out = checked.problem.counted / problem.counted
        evidence = Evidence(simulation.loss, checked.loss, len(problem.names), count, held_out)
        evidence = replace(evidence, least_gain=self.least_gain(simulation.loss))
        return Model(model.surrogate, train, validation, evidence, shared_power(simulation.misfit))

    def fit_from_afar(self, model: Model, steps: int = STEPS) -> Model:
        """Fit ever longer starts of the shots, since a poor model soon leaves the data behind."""
        for share in _GROWING:
            problem = self.problem(model, model.train.until(max(4, model.train.steps // share)))
            problem.store(self._descend(problem, _STEPS_A_HORIZON).weights)
        return self.fit(model, steps)

    def fit_briefly(self, model: Model, steps: int) -> Model:
        """Take a few steps with the starts held, and leave the result unjudged."""
        held = replace(model.train, first=model.train.starts(), amplitudes=None)
        problem = self.problem(model, held)
        problem.store(self._descend(problem, steps).weights)
        return model

    def _descend(self, problem: Problem, steps: int, gain: float = _GAIN) -> Solution:
        return self.effort.minimise(
            problem,
            problem.vector(),
            prior=problem.prior(),
            steps=steps,
            gain=gain * self.data.least_gain / LEAST_GAIN,
            enough=self.tolerance / 2,
        )


def _laplacian(operator: FieldPicard, species: int, order: int = 2) -> Entry:
    return Entry(species, Derivative.across(operator.vocabulary, species, order))


def _shapes_by_axis(entries: Iterable[Entry], operator: FieldPicard) -> np.ndarray:
    """Return how many shapes the finest profile has along each axis."""
    shapes = [x.term.shape.indices for x in entries if isinstance(x.term.shape, Shape)]
    return 1 + np.max(shapes, axis=0) if shapes else np.zeros(len(operator.lines), int)


def _stand_ins(operator: FieldPicard) -> list[Entry]:
    """Return, for each species, the derivative that is nearest to its power law."""
    if not operator.form.has_power_law:
        return []
    powers = enumerate(operator.spectrum[:, 1].tolist())
    return [_laplacian(operator, species, 4 if power > 1.5 else 2) for species, power in powers]


def _is_reaction(entry: Entry) -> bool:
    """Whether a term is a power of the first species."""
    factors = entry.term.factors if isinstance(entry.term, Product) else [entry.term]
    return all(isinstance(factor, Variable) and factor.index == 0 for factor in factors)


@torch.no_grad()
def _set_equation(operator: FieldPicard, equation: Mapping[Entry, float]) -> None:
    for index, entry in enumerate(operator.reaction.terms):
        operator.reaction.coefficients[index] = equation.get(entry, 0.0) / entry.unit
    for species, entry in enumerate(_stand_ins(operator)):
        if equation.get(entry) and not operator.knows_diffusion:
            operator.spectrum[species, 0] = (
                abs(equation[entry]) / operator.rate_unit()[species]
            ).log()
