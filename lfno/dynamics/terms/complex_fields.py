"""The terms of a complex field z, whose real and imaginary parts are two species."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from lfno.dynamics.factors import Derivative, Product, Shape, Variable
from lfno.dynamics.term import Fields, Notation, Piece, Term, Values, Vocabulary


@dataclass(frozen=True)
class ComplexTerm(Term):
    """Real `factors` times z or a derivative of it, and times i if it is `turned`.

    `of_real` is that last factor for the real part of z. With none, the term is a source.
    """

    factors: tuple[Term, ...]
    of_real: Variable | Derivative | None
    turned: bool

    for_complex_fields = True

    @classmethod
    def candidates(cls, vocabulary: Vocabulary, species: int) -> Iterator[Term | Sequence[Term]]:
        if species % 2:
            return
        own, parts = Variable(species), range(0, vocabulary.species, 2)
        inputs = [Variable.of(vocabulary, index) for index in vocabulary.inputs]
        modulus = _SquaredModulus(species)
        slopes = [Derivative(species, axis, 1) for axis in vocabulary.axes]
        linear = [Derivative.across(vocabulary, species, order) for order in (2, 4)]
        linear += [*slopes, *(Derivative(species, axis, 3) for axis in vocabulary.axes)]
        for turned in (False, True):
            yield from (cls((), last, turned) for last in [*linear, *map(Variable, parts), None])
            for factor in [*map(_SquaredModulus, parts), *inputs]:
                yield cls((factor,), own, turned)
            yield cls((modulus, modulus), own, turned)
            yield from (cls((modulus,), slope, turned) for slope in slopes)
            yield from (cls((given,), None, turned) for given in inputs)
            for shapes in Shape.profiles(vocabulary):
                yield [cls((shape,), own, turned) for shape in shapes]

    def pieces(self, species: int) -> list[Piece]:
        if self.of_real is None:
            return [Piece(species + self.turned, Product.of(*self.factors))]
        if isinstance(self.of_real, Variable):
            of_imaginary: Term = Variable(self.of_real.index + 1)
        else:
            of_imaginary = replace(self.of_real, species=self.of_real.species + 1)
        real, imaginary = (Product.of(*self.factors, x) for x in (self.of_real, of_imaginary))
        if self.turned:
            return [Piece(species, imaginary, -1.0), Piece(species + 1, real)]
        return [Piece(species, real), Piece(species + 1, imaginary)]

    def value(self, fields: Fields) -> Values:
        return fields[self._real_part]

    def text(self, notation: Notation) -> str:
        text = self._real_part.text(notation)
        if not self.turned:
            return text
        return "i" if text == "1" else notation.product(["i", text])

    @property
    def degree(self) -> float:
        return self._real_part.degree

    @property
    def order(self) -> int:
        return self._real_part.order

    @property
    def shape(self) -> Term | None:
        return self._real_part.shape

    @property
    def _real_part(self) -> Term:
        """The term for a real z, before it is turned."""
        return Product.of(*self.factors, *([self.of_real] if self.of_real else []))


@dataclass(frozen=True)
class _SquaredModulus(Term):
    real: int

    def value(self, fields: Fields) -> Values:
        real, imaginary = fields.variables[self.real : self.real + 2]
        return (real * real).addcmul(imaginary, imaginary)

    def text(self, notation: Notation) -> str:
        name = notation.variables[self.real]
        return f"abs({name})^2" if notation.plain else f"|{name}|²"

    @property
    def degree(self) -> float:
        return 2
