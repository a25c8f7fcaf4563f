"""From the options of a field operator to the terms that they name."""

import difflib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

from lfno.dynamics.factors import Derivative, Product, Variable
from lfno.dynamics.term import AXES, Entry, Fields, Notation, Term, Values, Vocabulary, library
from lfno.errors import InputError


@dataclass(frozen=True)
class Scales:
    """What turns an operator's unit scale into physical units."""

    centres: Sequence[float]
    deviations: Sequence[float]
    """Both are for each variable: the species, then the inputs."""
    lengths: Sequence[float]
    time: float
    """The duration, to the power of the equation's order in time."""

    def rate(self, species: int) -> float:
        """Return the physical right-hand side that is 1 on the unit scale."""
        return self.deviations[species] / self.time


def squeezed(name: str) -> str:
    """Drop the spaces from a term's name, which do not count."""
    return name.replace(" ", "")


def by_name(names: Sequence[str], vocabulary: Vocabulary) -> list[Entry]:
    """Look terms up in the library."""
    if not names:
        return []
    known = {entry.name(vocabulary): entry for group in library(vocabulary) for entry in group}
    entries = {squeezed(name): entry for name, entry in known.items()}
    for name in names:
        if squeezed(name) not in entries:
            close = ", ".join(map(repr, difflib.get_close_matches(name, known, 5, cutoff=0)))
            raise InputError(
                f"There is no term {name!r} for this data and boundary. The closest are {close}. "
                "For a term of your own, first import the module that defines it."
            )
    return [entries[squeezed(name)] for name in names]


def by_numbers(numbers: Sequence[int], species: int, scales: Scales) -> Entry:
    """Read a monomial on the unit scale, given as its species and then its factors.

    Factors are numbered through the variables, the species' slopes along each axis, and positions.
    """
    pairs = enumerate(zip(scales.centres, scales.deviations, strict=True))
    factors: list[tuple[Term, float]] = [(Variable(k, centre), size) for k, (centre, size) in pairs]
    for axis in range(len(scales.lengths)):
        slopes = [size / max(scales.lengths) for size in scales.deviations[:species]]
        factors += [(Derivative(index, axis, 1), size) for index, size in enumerate(slopes)]
    factors += [(_FromMiddle(k, length / 2), length / 2) for k, length in enumerate(scales.lengths)]
    if not numbers or min(numbers) < 0 or numbers[0] >= species or max(numbers) >= len(factors):
        raise InputError(
            f"The term {list(numbers)} must be a species below {species}, and then factors below "
            f"{len(factors)}."
        )
    chosen = [factors[number] for number in numbers[1:]]
    unit = scales.rate(numbers[0]) / math.prod(size for _, size in chosen)
    return Entry(numbers[0], Product.of(*(factor for factor, _ in chosen)), unit)


def monomials(species: int, inputs: int, degree: int) -> list[list[int]]:
    """Number every monomial in the species up to a degree, and each input alone."""
    factors = [
        list(monomial)
        for count in range(degree + 1)
        for monomial in combinations_with_replacement(range(species), count)
    ]
    factors += [[species + index] for index in range(inputs)]
    return [[target, *monomial] for target in range(species) for monomial in factors]


@dataclass(frozen=True)
class _FromMiddle(Term):
    axis: int
    middle: float

    def value(self, fields: Fields) -> Values:
        positions = fields.calculus.coordinates[self.axis] - self.middle
        return fields.calculus.across(positions, self.axis).view(1, 1, -1)

    def text(self, notation: Notation) -> str:
        return f"({AXES[self.axis]} - {self.middle:.5g})"

    @property
    def degree(self) -> float:
        return 0
