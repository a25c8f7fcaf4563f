"""A flux through the boundary."""

from collections.abc import Iterator
from dataclasses import dataclass

from lfno.dynamics.factors import Product, Variable
from lfno.dynamics.term import AXES, Fields, Notation, Term, Values, Vocabulary


@dataclass(frozen=True)
class Face(Term):
    """Dirac's delta on one face. Times an input it is a flux, or a Robin end's surroundings."""

    axis: int
    end: int

    @classmethod
    def candidates(cls, vocabulary: Vocabulary, species: int) -> Iterator[Term]:
        walls = [axis for axis in vocabulary.axes if not vocabulary.periodic[axis]]
        for face in (cls(axis, end) for axis in walls for end in (0, 1)):
            yield face
            yield from (Product.of(Variable.of(vocabulary, k), face) for k in vocabulary.inputs)

    def value(self, fields: Fields) -> Values:
        return fields.calculus.face(self.axis, self.end).view(1, 1, -1)

    def text(self, notation: Notation) -> str:
        if notation.plain:
            return f"face({AXES[self.axis]}{self.end})"
        return f"δ({AXES[self.axis]}{' - L' if self.end else ''})"

    @property
    def degree(self) -> float:
        return 0
