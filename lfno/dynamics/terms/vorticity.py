"""The advection of vorticity in a plane flow."""

from collections.abc import Iterator
from dataclasses import dataclass

from lfno.dynamics.factors import Derivative
from lfno.dynamics.term import Fields, Notation, Term, Values, Vocabulary


@dataclass(frozen=True)
class Advection(Term):
    """v·∇u, where v = (∂ψ/∂y, -∂ψ/∂x) and the stream function has -∇²ψ = the vorticity."""

    vorticity: int
    carried: int

    @classmethod
    def candidates(cls, vocabulary: Vocabulary, species: int) -> Iterator[Term]:
        if vocabulary.periodic == (True, True):
            yield from (cls(vorticity, species) for vorticity in range(vocabulary.species))

    def value(self, fields: Fields) -> Values:
        calculus = fields.calculus
        stream = calculus.invert_laplacian(fields.free[self.vorticity])
        along_x = calculus.derivative(stream, 1, 1) * fields[Derivative(self.carried, 0, 1)]
        return along_x - calculus.derivative(stream, 0, 1) * fields[Derivative(self.carried, 1, 1)]

    def text(self, notation: Notation) -> str:
        vorticity, carried = (notation.variables[k] for k in (self.vorticity, self.carried))
        if notation.plain:
            return f"velocity({vorticity})*grad({carried})"
        return f"velocity({vorticity})·∇{carried}"

    @property
    def degree(self) -> float:
        return 2

    @property
    def order(self) -> int:
        return 1
