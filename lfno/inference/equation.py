"""The equation that a field surrogate has learned, in physical units."""

import math
from collections import defaultdict
from typing import cast

from lfno.inference.surrogate import Surrogate
from lfno.operators.field_picard import FieldPicard

Polynomial = dict[tuple[str, ...], float]
"""Coefficients, by the names of a monomial's factors."""

_FAINT = 1e-4  # A term this much smaller than the largest, on the data's scale, is not shown.


def learned_terms(surrogate: Surrogate) -> dict[str, Polynomial]:
    """Return each species' right-hand side, by name. Its spectrum's terms have one factor each."""
    operator = cast(FieldPicard, surrogate.operator)
    variables, time = _variables(surrogate), operator.duration**operator.order
    sides: list[Polynomial] = [defaultdict(float) for _ in range(operator.species)]
    terms = [*operator.reaction.terms, *((0,) * (k + 1) for k in range(len(operator.known)))]
    coefficients = operator.reaction.coefficients.tolist() + operator.known.tolist()
    for (species, *factors), coefficient in zip(terms, coefficients, strict=True):
        expanded = [((), coefficient * variables[species][2] / time)]
        for name, centre, scale in (variables[index] for index in factors):
            parts = ((name,), 1 / scale), ((), -centre / scale)
            expanded = [(a + b, x * y) for a, x in expanded for b, y in parts]  # type: ignore[misc]
        for monomial, value in expanded:
            sides[species][monomial] += value
    sizes = {name: abs(centre) + scale for name, centre, scale in variables}
    equations = {}
    for index, side in enumerate(sides):
        name = variables[index][0]
        effects = {m: abs(x) * math.prod(sizes[f] for f in m) for m, x in side.items()}
        kept = {m: x for m, x in side.items() if effects[m] > _FAINT * max(effects.values())}
        equations[name] = _spectrum(operator, index, name) | kept
    return equations


def describe(surrogate: Surrogate) -> list[str]:
    """Return the equations as text."""
    operator = cast(FieldPicard, surrogate.operator)
    units = len(operator.reaction.hidden)
    lines = []
    for name, side in learned_terms(surrogate).items():
        terms = [
            f"{'-' if value < 0 else '+'} {abs(value):.5g} {' '.join(monomial)}".rstrip()
            for monomial, value in side.items()
        ]
        terms += [f"+ {units} tanh units"] * bool(units)
        rate = f"∂{name}/∂t" if operator.order == 1 else f"∂²{name}/∂t²"
        lines.append(f"{rate} = {' '.join(terms).removeprefix('+ ')}")
    return lines


def _spectrum(operator: FieldPicard, species: int, name: str) -> Polynomial:
    log_rate, power, bend, damping = operator.spectrum[species].tolist()
    unit, base = float(operator.rate_unit()[species]), operator.duration**-operator.order
    leading = math.exp(log_rate) * unit
    terms: Polynomial = (
        {(f"∇²{name}",): leading} if power == 1 else {(f"(-∇²)^{power:.4g} {name}",): -leading}
    )
    terms[(f"(-∇²)^{power / 2:.4g} {name}",)] = -leading * bend * math.sqrt(base / unit)
    terms[(f"∂{name}/∂t",)] = -damping / operator.duration
    return {monomial: value for monomial, value in terms.items() if value}


def _variables(surrogate: Surrogate) -> list[tuple[str, float, float]]:
    """Return the name, centre and scale of each variable, in the order of the terms' numbers."""
    operator, spec = cast(FieldPicard, surrogate.operator), surrogate.spec

    def channels(role: str) -> list[tuple[str, float, float]]:
        if (units := spec.statistics.get(role)) is None:
            return []
        return list(zip(spec.names[role], units.centre, units.deviation, strict=True))

    hidden = [(f"z{index + 1}", 0.0, 1.0) for index in range(operator.species)]
    species = (channels("response") + hidden)[: operator.species]
    axes = list(zip("xyz", operator.lines, strict=False))
    slopes = [
        (f"∂{name}/∂{axis}", 0.0, scale / operator.length)
        for axis, _ in axes
        for name, _, scale in species
    ]
    halves = [(axis, side.length * operator.length / 2) for axis, side in axes]
    positions = [(axis, half, half) for axis, half in halves]
    return species + channels("forcing") + channels("parameters") + slopes + positions
