"""Terms with no derivative: monomials, inputs, and sources and rates that vary in space."""

from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement

from lfno.dynamics.factors import Product, Shape, Variable
from lfno.dynamics.term import Term, Vocabulary

_DEGREE_WITH_AN_INPUT = 3  # Of the monomial that an input may multiply.


class Reaction(Term):
    """Products of the species, the inputs and a profile."""

    @classmethod
    def candidates(cls, vocabulary: Vocabulary, species: int) -> Iterator[Term | Sequence[Term]]:
        states = [Variable.of(vocabulary, index) for index in range(vocabulary.species)]
        inputs = [Variable.of(vocabulary, index) for index in vocabulary.inputs]
        yield from inputs
        for degree in range(vocabulary.degree + 1):
            for factors in combinations_with_replacement(states, degree):
                yield Product.of(*factors)
                if 0 < degree <= _DEGREE_WITH_AN_INPUT:
                    yield from (Product.of(*factors, given) for given in inputs)
        yield from map(Product, combinations_with_replacement(inputs, 2))
        for shapes in Shape.profiles(vocabulary):
            yield shapes
            for variable in [states[species], *inputs]:
                yield [Product.of(shape, variable) for shape in shapes]
