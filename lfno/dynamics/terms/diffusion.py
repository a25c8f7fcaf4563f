"""Diffusion whose coefficient varies."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from lfno.dynamics.factors import Derivative, Product, Shape, Variable
from lfno.dynamics.term import Fields, Notation, Term, Values, Vocabulary


@dataclass(frozen=True)
class Diffusion(Term):
    """∇·(a ∇u), where a is a species or a power of it, an input, or a shape.

    If `laplacian` is of the fourth order, it is ∇·(a ∇∇²u): a thin film's surface tension.
    """

    coefficient: Term
    laplacian: Derivative

    @classmethod
    def candidates(cls, vocabulary: Vocabulary, species: int) -> Iterator[Term | Sequence[Term]]:
        own, laplacian = Variable(species), Derivative.across(vocabulary, species, 2)
        for index in range(len(vocabulary.origins)):
            yield cls(Variable(index), laplacian)
        powers = [Product.of(*[own] * power) for power in (1, 2, 3)]
        yield from (cls(power, laplacian) for power in powers[1:])
        yield from (cls(power, Derivative.across(vocabulary, species, 4)) for power in powers)
        for other in range(vocabulary.species):
            if other != species:
                yield cls(own, Derivative.across(vocabulary, other, 2))  # Chemotaxis.
        for shapes in Shape.profiles(vocabulary):
            yield [cls(shape, laplacian) for shape in shapes]

    def value(self, fields: Fields) -> Values:
        # By the product rule, since only the species' own derivatives know the boundary condition.
        total = fields[self.coefficient] * fields[self.laplacian]
        for axis in range(len(fields.calculus.shape)):
            slope: Term = Derivative(self.laplacian.species, axis, 1)
            if self.order == 4:
                slope = _Slope(replace(self.laplacian, times=2), axis)
            total = total.addcmul(fields[_Slope(self.coefficient, axis)], fields[slope])
        return total

    def text(self, notation: Notation) -> str:
        coefficient = self.coefficient.text(notation)
        name = notation.variables[self.laplacian.species]
        if self.order == 4:
            name = replace(self.laplacian, times=2).text(notation)
        if notation.plain:
            return f"div({coefficient}*grad({name}))"
        return f"∇·({coefficient} ∇{name})"

    @property
    def degree(self) -> float:
        return 1 + self.coefficient.degree

    @property
    def order(self) -> int:
        return self.laplacian.order

    @property
    def shape(self) -> Term | None:
        return self.coefficient.shape

    def stiff_part(self, fields: Fields) -> tuple[Term, Values]:
        return self.laplacian, fields[self.coefficient]


@dataclass(frozen=True)
class _Slope(Term):
    of: Term
    axis: int

    def value(self, fields: Fields) -> Values:
        return fields.calculus.slope(fields[self.of], self.axis)

    def text(self, notation: Notation) -> str:
        return notation.derivative(f"({self.of.text(notation)})", self.axis, 1)

    @property
    def degree(self) -> float:
        return self.of.degree
