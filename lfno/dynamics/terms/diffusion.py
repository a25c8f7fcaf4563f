"""Diffusion whose coefficient varies."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lfno.dynamics.factors import Derivative, Product, Shape, Variable
from lfno.dynamics.term import Fields, Notation, Term, Values, Vocabulary


@dataclass(frozen=True)
class Diffusion(Term):
    """∇·(a ∇u), where a is a species or its square, an input, or a shape."""

    coefficient: Term
    laplacian: Derivative

    @classmethod
    def candidates(cls, vocabulary: Vocabulary, species: int) -> Iterator[Term | Sequence[Term]]:
        own, laplacian = Variable(species), Derivative.across(vocabulary, species, 2)
        for index in range(len(vocabulary.origins)):
            yield cls(Variable(index), laplacian)
        yield cls(Product.of(own, own), laplacian)
        for other in range(vocabulary.species):
            if other != species:
                yield cls(own, Derivative.across(vocabulary, other, 2))  # Chemotaxis.
        for shapes in Shape.profiles(vocabulary):
            yield [cls(shape, laplacian) for shape in shapes]

    def value(self, fields: Fields) -> Values:
        # By the product rule, since only the species' own derivatives know the boundary condition.
        total = fields[self.coefficient] * fields[self.laplacian]
        for axis in range(len(fields.calculus.shape)):
            slope = fields[Derivative(self.laplacian.species, axis, 1)]
            total = total.addcmul(fields[_Slope(self.coefficient, axis)], slope)
        return total

    def text(self, notation: Notation) -> str:
        coefficient = self.coefficient.text(notation)
        name = notation.variables[self.laplacian.species]
        if notation.plain:
            return f"div({coefficient}*grad({name}))"
        return f"∇·({coefficient} ∇{name})"

    @property
    def degree(self) -> float:
        return 1 + self.coefficient.degree

    @property
    def order(self) -> int:
        return 2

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
