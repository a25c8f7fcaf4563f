"""The terms that others are built from: variables, their derivatives, shapes, and products."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lfno.core.space.families import functions
from lfno.dynamics.term import AXES, Fields, Notation, Term, Values, Vocabulary

# The numbers of shapes along each axis that a profile may have, by the box's axes. Each is odd, so
# that a sine comes with its cosine, and about doubles the last.
_PROFILE_SIZES = {1: (3, 5, 9, 17, 33), 2: (3, 5, 9), 3: (3,)}


@dataclass(frozen=True)
class Variable(Term):
    """A species or an input, less an origin."""

    index: int
    origin: float = 0.0

    @classmethod
    def of(cls, vocabulary: Vocabulary, index: int) -> "Variable":
        """Measure a variable from its usual origin."""
        return cls(index, vocabulary.origins[index])

    def value(self, fields: Fields) -> Values:
        values = fields.variables[self.index]
        return values - self.origin if self.origin else values

    def text(self, notation: Notation) -> str:
        name = notation.variables[self.index]
        if notation.plain or not self.origin:
            return name
        return f"({name} {'-' if self.origin > 0 else '+'} {abs(self.origin):.10g})"

    @property
    def degree(self) -> float:
        return 1


@dataclass(frozen=True)
class Derivative(Term):
    """Of a species along one axis, or with no `axis` the Laplacian to the power of `times` / 2."""

    species: int
    axis: int | None
    times: int

    @classmethod
    def across(cls, vocabulary: Vocabulary, species: int, order: int) -> "Derivative":
        """Return ∇² or ∇⁴, which on a line are derivatives along it."""
        return cls(species, 0 if len(vocabulary.axes) == 1 else None, order)

    def value(self, fields: Fields) -> Values:
        values = fields.calculus.derivative(fields.free[self.species], self.axis, self.order)
        if self.order == 1 and self.axis is not None and fields.tilts:
            return values + fields.tilts[self.axis][self.species]
        return values

    def text(self, notation: Notation) -> str:
        is_laplacian = self.order % 2 == 0 and notation.axes == 1 and not notation.plain
        axis = None if is_laplacian else self.axis
        return notation.derivative(notation.variables[self.species], axis, self.order)

    @property
    def order(self) -> int:
        return self.times

    @property
    def degree(self) -> float:
        return 1


@dataclass(frozen=True)
class Shape(Term):
    """A product over the axes of waves, where they are periodic, or else Legendre's polynomials."""

    indices: tuple[int, ...]

    @classmethod
    def profiles(cls, vocabulary: Vocabulary) -> list[list["Shape"]]:
        """Return the sets of shapes that a profile may be a sum of, from smooth to detailed."""
        axes = len(vocabulary.axes)
        return [list(map(cls, np.ndindex((size,) * axes))) for size in _PROFILE_SIZES[axes]]

    def value(self, fields: Fields) -> Values:
        calculus, factors = fields.calculus, []
        for axis, index in enumerate(self.indices):
            shares = calculus.coordinates[axis] / calculus.lengths[axis]
            family = functions(
                "fourier" if calculus.periodic[axis] else "legendre", index + 1, shares
            )
            factors.append(calculus.across(family[index], axis))
        return math.prod(factors[1:], start=factors[0]).view(1, 1, -1)

    def text(self, notation: Notation) -> str:
        if notation.profile:
            return f"{notation.profile}({', '.join(AXES[: len(self.indices)])})"
        return notation.product(
            f"p{index}({AXES[axis]})" for axis, index in enumerate(self.indices)
        )

    @property
    def degree(self) -> float:
        return 0

    @property
    def shape(self) -> "Shape":
        return self


@dataclass(frozen=True)
class Product(Term):
    """Factors multiplied. With none it is the constant 1."""

    factors: tuple[Term, ...]

    @classmethod
    def of(cls, *factors: Term) -> Term:
        """Return the product, or its one factor."""
        return factors[0] if len(factors) == 1 else cls(factors)

    def value(self, fields: Fields) -> Values:
        if not self.factors:
            return fields.calculus.like.new_ones(1, 1, math.prod(fields.calculus.shape))
        return fields[self._all_but_last] * fields[self.factors[-1]]

    def text(self, notation: Notation) -> str:
        return notation.product(factor.text(notation) for factor in self.factors) or "1"

    @cached_property
    def degree(self) -> float:
        return sum(factor.degree for factor in self.factors)

    @property
    def order(self) -> int:
        return max((factor.order for factor in self.factors), default=0)

    @property
    def shape(self) -> Term | None:
        return next((factor for factor in self.factors if factor.shape), None)

    def stiff_part(self, fields: Fields) -> tuple[Term, Values] | None:
        last = self.factors[-1] if self.factors else None
        if isinstance(last, Derivative) and last.order > 1:
            return last, fields[self._all_but_last]
        return None

    @cached_property
    def _all_but_last(self) -> Term:
        """Monomials share these, so each costs one multiplication."""
        return Product.of(*self.factors[:-1])
