"""The equation that a field surrogate has learned, in the data's names and units."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import replace
from itertools import cycle
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from jaxtyping import Float

from lfno.dynamics.calculus import OnGrid
from lfno.dynamics.field_picard import FieldPicard
from lfno.dynamics.term import Entry, Fields, Notation
from lfno.estimates import Estimate

if TYPE_CHECKING:
    from lfno.inference.surrogate import Surrogate

_PROFILE_LETTERS = "abcdegh"
_FAINT = 1e-4  # On the unit scale, a smaller part of the spectrum changes no visible digit.
_BY_CHANCE = 3.0  # Standard deviations.
_EXACT = 2e-3  # A right equation misses less than this, given the errors of grids and solvers.
_USUAL_DEGREE = 3  # Higher powers are seldom physics, and often the series of another function.


class Profile(NamedTuple):
    """A coefficient that varies in space."""

    name: str
    species: str
    term: str
    values: Float[np.ndarray, "*grid"]


def coefficients(surrogate: Surrogate) -> dict[str, dict[str, Estimate]]:
    """Return each species' terms by their text, but for those that have a profile."""
    operator, notation = surrogate.operator, _notation(surrogate)
    names = notation.variables[: operator.species]
    sides = {name: _power_law(operator, index, name) for index, name in enumerate(names)}
    for entry, coefficient in _entries(operator).items():
        if not entry.term.shape:
            sides[names[entry.species]][entry.term.text(notation)] = coefficient
    return sides


def learned_terms(surrogate: Surrogate) -> dict[str, dict[str, float]]:
    """Return the values of `coefficients`."""
    sides = coefficients(surrogate).items()
    return {name: {term: x.value for term, x in side.items()} for name, side in sides}


def profiles(surrogate: Surrogate) -> list[Profile]:
    """Return the coefficients that vary in space, on the training grid."""
    operator, notation = surrogate.operator, _notation(surrogate)
    by_term = defaultdict(list)
    for entry, coefficient in _entries(operator).items():
        if shape := entry.term.shape:
            term = entry.term.text(replace(notation, profile="?"))
            by_term[entry.species, term].append((entry, shape, coefficient.value))
    sides = list(zip(surrogate.spec.shape[1:], surrogate.spec.spacing[1:], strict=True))
    calculus = OnGrid(
        [step * np.arange(points) for points, step in sides],
        operator.reaction.scales.lengths,
        operator.vocabulary.periodic,
        torch.zeros((), dtype=torch.float64),
    )
    fields, found = Fields((), calculus, ()), []
    letters = [letter for letter in _PROFILE_LETTERS if letter not in notation.variables]
    for letter, shapes in zip(cycle(letters), by_term.values()):
        values = np.sum([x * fields[shape].numpy() for _, shape, x in shapes], axis=0)
        (first, shape, _), named = shapes[0], replace(notation, profile=letter)
        name, term = shape.text(named), first.term.text(named)
        found.append(
            Profile(name, notation.variables[first.species], term, values.reshape(calculus.shape))
        )
    return found


def describe(surrogate: Surrogate) -> list[str]:
    """Return the equations as text."""
    operator, varying, lines = surrogate.operator, profiles(surrogate), []
    for name, side in coefficients(surrogate).items():
        terms = [
            f"{'-' if x.value < 0 else '+'} {abs(x.value):.5g}{'' if term == '1' else f' {term}'}"
            for term, x in side.items()
        ]
        terms += [f"+ {profile.term}" for profile in varying if profile.species == name]
        if units := len(operator.reaction.hidden):
            terms.append(f"+ {units} tanh units")
        rate = f"∂{name}/∂t" if operator.order == 1 else f"∂²{name}/∂t²"
        lines.append(f"{rate} = {' '.join(terms).removeprefix('+ ') or '0'}")
    return lines


def describe_boundary(surrogate: Surrogate) -> str:
    """Return the condition on each face, with any input that it follows."""
    operator, names = surrogate.operator, _notation(surrogate).variables
    faces, sizes = [end for side in operator.box.ends for end in side], operator.reaction.scales
    for species, face, given, gain in operator.form.driven:
        source = operator.species + given
        physical = gain * sizes.deviations[species] / sizes.deviations[source]
        faces[face] += f" ({names[species]} follows {physical:.5g} {names[source]})"
    for face, coefficient in enumerate(operator.robin.flatten().tolist()):
        if faces[face] == "robin":
            faces[face] += f" ({abs(coefficient) / operator.length:.5g})"
    return ", ".join(faces)


def why_approximate(surrogate: Surrogate) -> str | None:
    """Say why the terms may only imitate the system's own, if there is a sign of that."""
    operator = surrogate.operator
    if len(operator.reaction.hidden):
        return "it needs tanh units"
    if operator.species > surrogate.spec.channels("response"):
        return "it needs a hidden species, whose scale and terms the data cannot fix"
    if not operator.has_named_terms:
        return None
    degrees = [entry.term.degree for entry in operator.reaction.terms if not entry.term.order]
    if any(_USUAL_DEGREE < degree < math.inf for degree in degrees):
        return "its high powers may be the series of another function"
    if operator.unexplained > _EXACT:
        return f"it leaves an error of {float(operator.unexplained):.2g} that is not noise"
    return None


def explains_its_data(surrogate: Surrogate) -> bool:
    """Whether plain terms left nothing but noise in the training data, from estimated starts."""
    operator = surrogate.operator
    is_measured = operator.has_named_terms and not operator.unexplained.isnan()
    return is_measured and why_approximate(surrogate) is None


def _entries(operator: FieldPicard) -> dict[Entry, Estimate]:
    learned = operator.reaction.physical()
    deviations = (
        operator.deviations.tolist() if operator.has_named_terms else [math.nan] * len(learned)
    )
    pairs = zip(learned.items(), deviations, strict=True)
    fitted = {entry: Estimate(value, deviation) for (entry, value), deviation in pairs}
    return {entry: Estimate(value) for entry, value in operator.reaction.known.items()} | fitted


def _power_law(operator: FieldPicard, species: int, name: str) -> dict[str, Estimate]:
    log_rate, power, bend, damping = operator.spectrum[species].tolist()
    of_rate = of_damping = math.nan
    if operator.has_named_terms:
        of_rate, _, _, of_damping = operator.spectrum_deviations[species].tolist()
    terms = {}
    if operator.form.has_power_law:
        unit = float(operator.rate_unit()[species])
        leading = math.exp(log_rate) * unit
        # Under a learned power, even the coefficient's unit is uncertain.
        deviation = math.nan if operator.free_spectrum else leading * of_rate
        text, sign = (f"∇²{name}", 1) if power == 1 else (f"(-∇²)^{power:.4g} {name}", -1)
        terms[text] = Estimate(sign * leading, deviation)
        if abs(bend) > _FAINT:
            root = math.sqrt(operator.reaction.scales.time * unit)
            terms[f"(-∇²)^{power / 2:.4g} {name}"] = Estimate(-leading * bend / root)
    # Every second-order equation is fitted with damping, which may be no more than chance.
    if abs(damping) > np.fmax(_FAINT, _BY_CHANCE * of_damping):
        duration = operator.duration
        terms[f"∂{name}/∂t"] = Estimate(-damping / duration, of_damping / duration)
    return terms


def _notation(surrogate: Surrogate) -> Notation:
    operator, names = surrogate.operator, surrogate.spec.names
    hidden = [f"z{index + 1}" for index in range(operator.species)]
    species = (names["response"] + hidden)[: operator.species]
    if operator.vocabulary.is_complex and operator.has_named_terms:
        species = [name.removesuffix(".real") for name in species[::2] for _ in ("real", "imag")]
    inputs = [*names.get("forcing", ()), *names.get("parameters", ())]
    return Notation(species + inputs, len(operator.lines))
