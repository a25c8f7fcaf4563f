"""Derivatives up to the fourth: alone, or times a species, an input or a profile."""

from collections.abc import Iterator, Sequence

from lfno.dynamics.factors import Derivative, Product, Shape, Variable
from lfno.dynamics.term import Term, Vocabulary


class Derivatives(Term):
    """Advection, diffusion, dispersion and bending."""

    @classmethod
    def candidates(cls, vocabulary: Vocabulary, species: int) -> Iterator[Term | Sequence[Term]]:
        # From zero, however far that is: a depth or a density carries a flux with all of its size.
        states = [Variable(index) for index in range(vocabulary.species)]
        inputs = [Variable(index) for index in vocabulary.inputs]
        own, slopes = _derivatives(vocabulary, species), _slopes(vocabulary, species)
        yield from own
        for variable in [states[species], *inputs]:
            yield from (Product.of(variable, derivative) for derivative in own)
        for slope in slopes:
            yield Product.of(states[species], states[species], slope)
            yield Product.of(slope, slope)
            yield Product.of(slope, Derivative(species, slope.axis, 2))
            yield Product.of(slope, slope, Derivative(species, slope.axis, 2))
        for shapes in Shape.profiles(vocabulary):
            for derivative in [*slopes, Derivative.across(vocabulary, species, 2)]:
                yield [Product.of(shape, derivative) for shape in shapes]
        for other in range(vocabulary.species):
            if other != species:
                yield Derivative.across(vocabulary, other, 2)
                yield from (Product.of(states[other], slope) for slope in slopes)
                for slope in _slopes(vocabulary, other):
                    yield slope
                    yield from (Product.of(state, slope) for state in states)


def _slopes(vocabulary: Vocabulary, species: int) -> list[Derivative]:
    return [Derivative(species, axis, 1) for axis in vocabulary.axes]


def _derivatives(vocabulary: Vocabulary, species: int) -> list[Derivative]:
    even = [Derivative.across(vocabulary, species, order) for order in (2, 4)]
    along = [Derivative(species, axis, order) for order in (1, 2, 3) for axis in vocabulary.axes]
    return list(dict.fromkeys(even + along))
