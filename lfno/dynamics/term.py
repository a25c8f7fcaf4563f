"""What a term of a field's equation has to say about itself. The rest of lfno follows from that."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from jaxtyping import Float
from torch import Tensor

from lfno.dynamics.calculus import Calculus
from lfno.plugins import import_all

Values = Float[Tensor, "... 1 time point"]
"""One field, or whatever broadcasts to that."""

AXES = "xyz"
_RAISED = {1: "", 2: "²", 3: "³", 4: "⁴"}
_kinds: dict[str, type["Term"]] = {}


@dataclass(frozen=True)
class Vocabulary:
    """What terms can be made of. Variables are numbered through the species, then the inputs."""

    species: int
    origins: tuple[float, ...]
    """What each variable is measured from: zero, unless it varies little about a large value."""
    periodic: tuple[bool, ...]
    """For each space axis."""
    degree: int
    """The highest degree of a monomial."""
    is_complex: bool = False
    """Whether the species are real and imaginary parts, in turn."""

    @property
    def inputs(self) -> range:
        """The inputs' numbers."""
        return range(self.species, len(self.origins))

    @property
    def axes(self) -> range:
        """The space axes' numbers."""
        return range(len(self.periodic))


@dataclass(frozen=True)
class Notation:
    """How to write terms: for people, or `plain`, as options name them."""

    variables: Sequence[str]
    axes: int
    plain: bool = False
    profile: str | None = None
    """If given, every shape in space is written as this one function."""

    @classmethod
    def of_options(cls, vocabulary: Vocabulary) -> "Notation":
        """Call the species u, v, w, u4 and so on, and the inputs f, or f1, f2 and so on."""
        species = [*"uvw", *(f"u{number}" for number in range(4, vocabulary.species + 1))]
        if vocabulary.is_complex:
            species = [name for name in species for _ in ("real", "imag")]
        count = len(vocabulary.inputs)
        inputs = ["f"] if count == 1 else [f"f{number + 1}" for number in range(count)]
        return cls(species[: vocabulary.species] + inputs, len(vocabulary.axes), plain=True)

    def product(self, factors: Iterable[str]) -> str:
        """Join factors."""
        return ("*" if self.plain else " ").join(factors)

    def derivative(self, name: str, axis: int | None, order: int) -> str:
        """Write a derivative along an axis, or with None a power of the Laplacian."""
        if axis is None and self.plain:
            return f"{'laplacian' if order == 2 else 'bilaplacian'}({name})"
        if axis is None:
            return f"∇{_RAISED[order]}{name}"
        if self.plain:
            return f"{name}_{AXES[axis] * order}"
        return f"∂{_RAISED[order]}{name}/∂{AXES[axis]}{_RAISED[order]}"


@dataclass
class Fields:
    """The variables at some points and times, in physical units. `fields[term]` evaluates one."""

    variables: Sequence[Values]
    calculus: Calculus
    free: Sequence[Values]
    """Each species less a part that is straight along each axis, and holds its boundary values."""
    tilts: Sequence[Sequence[Values]] = ()
    """That part's slopes, by axis and species, if it has any."""
    fixed: dict["Term", Values] = field(default_factory=dict)
    """The values of terms that depend on position alone, which the caller may keep and share."""
    _values: dict["Term", Values] = field(default_factory=dict)

    def __getitem__(self, term: "Term") -> Values:
        known = self.fixed if term.degree == 0 else self._values
        if (values := known.get(term)) is None:
            values = known[term] = term.value(self)
        return values


class Piece(NamedTuple):
    """What a term adds to one species' rate, for a coefficient of 1."""

    species: int
    term: "Term"
    gain: float = 1.0


@dataclass(frozen=True)
class Term(ABC):
    """A function of the fields, which a coefficient multiplies on an equation's right-hand side.

    Defining a frozen dataclass that subclasses it is all it takes for the search to try its
    `candidates`, and for a checkpoint that names one to load.
    """

    for_complex_fields: ClassVar[bool] = False
    """Whether its candidates are for complex fields, which have no others."""

    def __init_subclass__(cls) -> None:
        _kinds[f"{cls.__module__}.{cls.__qualname__}"] = cls

    @classmethod
    def candidates(cls, vocabulary: Vocabulary, species: int) -> Iterable["Term | Sequence[Term]"]:
        """Yield the terms to try in a species' equation. Those in a sequence come and go as one."""
        return ()

    @abstractmethod
    def value(self, fields: Fields) -> Values:
        """Return the term, in physical units."""

    @abstractmethod
    def text(self, notation: Notation) -> str:
        """Write the term. In plain notation this is its name, which no other term may have."""

    @property
    def degree(self) -> float:
        """Its degree in the variables: 0 if it depends on position alone, and 1 if it is linear."""
        return float("inf")

    @property
    def order(self) -> int:
        """The order of its highest derivative in space."""
        return 0

    @property
    def shape(self) -> "Term | None":
        """Its factor that is one of the shapes which add up to a profile in space, if any."""
        return None

    def stiff_part(self, fields: Fields) -> "tuple[Term, Values] | None":
        """Return its highest `Derivative` and the factor on that, so that steps can be long."""
        return None

    def pieces(self, species: int) -> list[Piece]:
        """Return what it adds to each rate, when it stands in one species' equation."""
        return [Piece(species, self)]


class Entry(NamedTuple):
    """A term in one species' equation. Its physical coefficient is a weight times `unit`."""

    species: int
    term: Term
    unit: float = 1.0

    def name(self, vocabulary: Vocabulary) -> str:
        """Return what options call it, such as `u*u_x`, or with several species `v: u*u_x`."""
        notation = Notation.of_options(vocabulary)
        text = self.term.text(notation)
        is_alone = vocabulary.species == (2 if vocabulary.is_complex else 1)
        return text if is_alone else f"{notation.variables[self.species]}: {text}"


Group = tuple[Entry, ...]
"""Entries that a search adds or drops together."""


def library(vocabulary: Vocabulary) -> list[Group]:
    """Return every candidate: those in `lfno.dynamics.terms`, and the user's own."""
    import_all("lfno.dynamics.terms")
    kinds = [_kinds[name] for name in sorted(_kinds)]  # In one order, however they were imported.
    kinds = [kind for kind in kinds if kind.for_complex_fields == vocabulary.is_complex]
    groups = []
    for species in range(vocabulary.species):
        for kind in kinds:
            for candidate in kind.candidates(vocabulary, species):
                terms = [candidate] if isinstance(candidate, Term) else candidate
                groups.append(tuple(Entry(species, term) for term in terms))
    return list(dict.fromkeys(groups))
