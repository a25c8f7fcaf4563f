"""Choosing a field operator's form and starting weights, before the fit proper."""

import logging
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any, cast

from lfno.data import DataSpec, Trajectories
from lfno.inference.blueprint import Blueprint
from lfno.inference.surrogate import Surrogate
from lfno.operators.field_picard import MAX_NODES, FieldPicard, simple_terms
from lfno.training.fields import geometry, terms
from lfno.training.fields.least_squares import FieldProblem
from lfno.training.marquardt import descend
from lfno.training.search import why_stopped
from lfno.training.selection import Variety

log = logging.getLogger(__name__)

_LONGEST = 128  # Steps of each sample that the search looks at.
_FITTED_POINTS, _FEWEST, _MOST = 400, 3, 8  # Grid points, and samples, that it fits on.
_WORTH_IT = 0.75  # A larger model must bring the error down to this share.
_UNRESOLVED = 0.25  # A finer grid is taken if it moves the response by this share of the error.
_FINEST_STEP = 16
_NEAR = 0.02  # A model with a smaller error has the right form.
_error = attrgetter("error")


@dataclass(eq=False)
class Candidate:
    """A fitted surrogate, and its validation error less the data's noise."""

    surrogate: Surrogate
    error: float = math.inf

    @property
    def operator(self) -> FieldPicard:
        """The surrogate's operator."""
        return cast(FieldPicard, self.surrogate.operator)

    @property
    def options(self) -> dict[str, Any]:
        """The operator's options."""
        return self.surrogate.blueprint.options


class FieldSearch:
    """Finds the simplest equation that validates, on a few samples.

    Linear equations of each kind come first, then polynomial terms. Finer grids, and further
    families of terms, are kept only while they gain, and terms that do nothing are then dropped.
    The blueprint's own options are kept.
    """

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
        self.degree = 0 if "reaction" in self.given else self.given.get("degree", 3)
        count = min(max(_FITTED_POINTS // math.prod(spec.shape[1:]), _FEWEST), _MOST)
        train, validation = (x[: 8 * count].in_time(slice(_LONGEST)) for x in (train, validation))
        bare = Surrogate(blueprint, spec)
        picks = Variety(train.masked(train.response)).pick(count)
        self.train = FieldProblem.of(bare, train[picks], spec.spacing)
        self.validation = FieldProblem.of(bare, validation[:count], spec.spacing)
        self.inputs, self.outputs = self.train.signal.shape[1], spec.channels("response")

    def run(self) -> tuple[Surrogate, Surrogate]:
        """Return the chosen surrogate, and the best linear one."""
        base = self._read_off()
        linear: list[Candidate] = []
        for form in self._forms():
            if not linear or min(candidate.error for candidate in linear) > _NEAR:
                linear.append(self._cold_start(base | form, min(1, self.degree)))
        # A nonlinear system can suit a wrong linear form best, so diffusion is slow to give way.
        linear = sorted(linear, key=lambda c: c.error * (1 if c is linear[0] else 5))
        best = self._cold_start(linear[0].options, self.degree)
        for other in linear[1:3]:
            if best.error > _NEAR and other.error < 2 * linear[0].error and not self.spent:
                best = min(best, self._cold_start(other.options, self.degree), key=_error)
        best = self._resolved(best)
        while better := next(self._improvements(best), None):
            best = self._resolved(better)
        spent = self.train.work.done + self.validation.work.done > self.budget
        self.stopped = why_stopped(best.error <= self.tolerance, spent, self.deadline)
        return self._pruned(best).surrogate, min(linear, key=_error).surrogate

    @property
    def spent(self) -> bool:
        """Whether the work or the time has run out."""
        work = self.train.work.done + self.validation.work.done
        return work > self.budget or time.monotonic() > self.deadline

    def _read_off(self) -> dict[str, Any]:
        """Return the boundary, and the coarsest eigenfunctions that hold the data well."""
        step, points = self.spec.spacing[0], self.spec.shape[1:]
        window = step * (1 if self.inputs else max(1, self.spec.shape[0] // 12))
        options = geometry.read_boundary(self.train.target) | {
            "max_step": window,
            "residual": min(1e-4, self.tolerance / 30) or 1e-9,
        }

        def error(**more: Any) -> float:
            return geometry.representation_error(self._new(options | more).operator, self.train)

        half = [min(max(n // 2, 3), 64) for n in points]
        kinds = "trigonometric", "polynomial"
        options["kind"] = min(kinds, key=lambda kind: error(kind=kind, size=half))
        # A nonlinearity makes detail that a coarse grid does not show, and few nodes cost little.
        most = [max(n, min(3 * p // 2, 24)) for n, p in zip(half, points, strict=True)]
        size, enough = [min(n, 8) for n in most], max(1e-3, 2 * error(size=most))
        while size != most and error(size=size) > enough:
            size = [min(n + n // 4, top) for n, top in zip(size, most, strict=True)]
        return options | {"size": size}

    def _forms(self) -> Iterator[dict[str, Any]]:
        """Yield the linear equations: diffusion first, then waves, beams and hyperdiffusion."""
        seen = []
        for order, power in (1, 1.0), (2, 1.0), (2, 2.0), (1, 2.0):
            paired = [self.outputs // 2] if order == 2 and self.outputs % 2 == 0 else []
            for species in [*paired, self.outputs]:
                form = {"order": order, "power": power, "species": species}
                form |= {name: self.given[name] for name in form if name in self.given}
                if form not in seen and form["species"] * form["order"] >= self.outputs:
                    seen.append(form)
                    yield form

    def _improvements(self, best: Candidate) -> Iterator[Candidate]:
        """Yield the changes that gain, trying the likeliest first."""
        options, operator = best.options, best.operator
        own = [list(term) for term in operator.reaction.terms]
        more = list(terms.families(operator, self.degree).values()) * ("reaction" not in self.given)
        if not {"degree", "reaction"} & self.given.keys():
            more.append(simple_terms(operator.species, 0, 5 if operator.species < 3 else 4))
        changes: list[dict[str, Any]] = [
            {"free_spectrum": "power" not in self.given and "diffusion" not in self.given}
        ]
        changes += [{"terms": own + [term for term in new if term not in own]} for new in more]
        if isinstance(faces := options["boundary"], list) and "neumann" in faces:
            changes.insert(1, {"boundary": [{"neumann": "robin"}.get(end, end) for end in faces]})
        if (units := options.get("units") or 0) < 12 and "reaction" not in self.given:
            changes.append({"units": units + 4})
        changes += [x for x in self._finer(best) if "size" in x]  # Diffusion may have hidden it.
        trials = [
            partial(self._changed, best, change)
            for change in changes
            if not change.keys() & self.given.keys()
            and any((options.get(name) or 0) != (value or 0) for name, value in change.items())
        ]
        fixed = {"species", "terms", "reaction", "diffusion"} & self.given.keys()
        if best.error > _NEAR / 10 and not fixed and operator.species == self.outputs:
            trials.insert(
                2 if best.error > _NEAR else len(trials), partial(self._with_hidden_species, best)
            )
        for trial in trials:
            if best.error <= self.tolerance or self.spent:
                return
            if (candidate := trial()).error < _WORTH_IT * best.error:
                yield candidate

    def _resolved(self, best: Candidate) -> Candidate:
        """Refine space and time for as long as they account for much of the error."""
        self._report(best)
        while best.error > self.tolerance and not self.spent:
            here, change = self.validation.misfit(best.operator), dict[str, Any]()
            for finer in self._finer(best):
                moved = self.validation.misfit(self._copy(best, finer).operator) - here
                if moved.flatten(1).norm(dim=1).mean() > _UNRESOLVED * best.error:
                    change |= finer
            if not change:
                break
            refined = self._changed(best, change)
            waves = best.options["kind"] == "trigonometric" and "kind" not in self.given
            if waves and "size" in change and refined.error > best.error / 3:  # A boundary layer?
                refined = min(
                    refined, self._changed(best, change | {"kind": "polynomial"}), key=_error
                )
            if refined.error > 0.9 * best.error:
                break
            best = self._report(refined)
        return best

    def _finer(self, best: Candidate) -> Iterator[dict[str, Any]]:
        size, step = best.options["size"], self.spec.spacing[0]
        larger = [
            min(math.ceil(1.35 * n), 3 * points)
            for n, points in zip(size, self.spec.shape[1:], strict=True)
        ]
        if "size" not in self.given and larger != size and math.prod(larger) <= MAX_NODES:
            yield {"size": larger}
        if (
            "max_step" not in self.given
            and (window := best.options["max_step"]) > step / _FINEST_STEP
        ):
            yield {
                "max_step": step * (round(window / step) // 2)
                if window > 1.5 * step
                else window / 2
            }

    def _pruned(self, best: Candidate) -> Candidate:
        if "terms" in self.given or best.operator.species > self.outputs:  # Those can trade places.
            return best
        simulation, tried = self.train.simulate(best.operator), len(best.operator.reaction.terms)
        for share in (1.0, 0.1):
            if len(needed := terms.needed_terms(simulation, share)) == len(
                best.operator.reaction.terms
            ):
                break
            if len(needed) != tried:
                trial, tried = self._changed(best, {"terms": needed}, anyway=True), len(needed)
                if trial.error <= max(1.5 * best.error, self.tolerance):
                    return self._report(trial)
        return best

    def _cold_start(self, options: dict[str, Any], degree: int) -> Candidate:
        """Fit ever longer starts of the samples."""
        candidate = self._new(
            options | {"terms": simple_terms(options["species"], self.inputs, degree)}
        )
        geometry.read_start(candidate.operator, self.train)
        return self._grown(candidate, 20 if degree > 1 else 6)

    def _with_hidden_species(self, best: Candidate) -> Candidate:
        """Start again, with one more species that follows the others."""
        count = best.operator.species
        options = best.options | {"species": count + 1, "units": 0}
        candidate = self._new(
            options | {"terms": simple_terms(count + 1, self.inputs, min(self.degree, 3))}
        )
        geometry.read_start(candidate.operator, self.train)
        reaction = candidate.operator.reaction
        for index, term in enumerate(reaction.terms):
            if term[0] == count and len(term) == 2 and term[1] <= count:
                reaction.coefficients.data[index] = -2.0 if term[1] == count else 2.0
        candidate.operator.spectrum.data[:] = best.operator.spectrum.data[0]
        return self._grown(candidate, 40)

    def _grown(self, candidate: Candidate, steps: int) -> Candidate:
        for share in (8, 3):
            part = self.train.until(max(4, self.train.target.shape[2] // share))
            self._descend(candidate, part, min(steps, 5), anyway=True)
        return self._finish(candidate, steps, anyway=True)

    def _changed(
        self, old: Candidate, change: dict[str, Any], *, anyway: bool = False
    ) -> Candidate:
        return self._finish(self._copy(old, change), 25, anyway=anyway)

    def _copy(self, old: Candidate, change: dict[str, Any]) -> Candidate:
        """Return a candidate with other options, and as far as they allow the same weights."""
        new = self._new(old.options | change)
        source, target = old.operator, new.operator
        shared = {
            name: x for name, x in source.state_dict().items() if not name.startswith("reaction.")
        }
        target.load_state_dict(shared, strict=False)
        coefficients = dict(
            zip(source.reaction.terms, source.reaction.coefficients.tolist(), strict=True)
        )
        for index, term in enumerate(target.reaction.terms):
            target.reaction.coefficients.data[index] = coefficients.get(term, 0.0)
        units = len(source.reaction.hidden)
        target.reaction.hidden.data[:units] = source.reaction.hidden.data
        target.reaction.gains.data[:, :units] = source.reaction.gains.data
        return new

    def _new(self, options: dict[str, Any]) -> Candidate:
        return Candidate(Surrogate(self.blueprint.with_options(**options | self.given), self.spec))

    def _descend(
        self, candidate: Candidate, problem: FieldProblem, steps: int, *, anyway: bool
    ) -> None:
        operator = candidate.operator
        evaluate = partial(problem.simulate, operator)
        for index, _ in enumerate(
            descend(list(operator.parameters()), evaluate, gain=0.05, patience=2), 1
        ):
            if index >= steps or (self.spent and (index > 3 or not anyway)):
                return

    def _finish(self, candidate: Candidate, steps: int, *, anyway: bool) -> Candidate:
        self._descend(candidate, self.train, steps, anyway=anyway)
        candidate.error = self.validation.simulate(candidate.operator).systematic_error()
        log.debug(
            "%s: %.2g after %.1f work", candidate.options, candidate.error, self.train.work.done
        )
        return candidate

    def _report(self, candidate: Candidate) -> Candidate:
        operator = candidate.operator
        log.info(
            "search: %d species, %d terms, %s modes: validation error %.3g",
            operator.species,
            len(operator.reaction.terms),
            " x ".join(map(str, candidate.options["size"])),
            candidate.error,
        )
        return candidate
