"""The right-hand side of a field's equation, and its split into an exact and an iterated part."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from lfno.dynamics.factors import Derivative
from lfno.dynamics.modes import Modes
from lfno.dynamics.naming import Scales
from lfno.dynamics.term import Entry, Fields, Term

Weights = Mapping[str, Tensor]
"""An operator's parameters by name. They may have leading axes, for copies that run together."""

_UNIT_GAIN = 0.7  # A new tanh unit's weights, at which it bends within the data's range.


class Equation(nn.Module):
    """Σ coefficient · term + gains · tanh(hidden (variables, 1)), which starts at zero.

    The coefficients of the `known` terms are not learned.
    """

    def __init__(
        self,
        species: int,
        terms: Sequence[Entry],
        known: Mapping[Entry, float],
        units: int,
        scales: Scales,
    ) -> None:
        super().__init__()
        self.species, self.terms, self.known, self.scales = (
            species,
            list(terms),
            dict(known),
            scales,
        )
        reads = len(scales.centres) + 1
        self.coefficients = nn.Parameter(torch.zeros(len(terms), dtype=torch.float64))
        self.hidden = nn.Parameter(_UNIT_GAIN * torch.randn(units, reads, dtype=torch.float64))
        self.gains = nn.Parameter(torch.zeros(species, units, dtype=torch.float64))

    def physical(self) -> dict[Entry, float]:
        """Return the learned terms' coefficients, in physical units."""
        pairs = zip(self.terms, self.coefficients.tolist(), strict=True)
        return {entry: weight * entry.unit for entry, weight in pairs}


class Split:
    """An equation at some weights, as `rates` for each mode and a `source` at the nodes.

    A derivative with a constant coefficient joins the rates, which are integrated exactly. Where
    its coefficient varies, the middle of that one's range at the `start` does, and the source keeps
    the difference. Both parts are on the unit scale.
    """

    def __init__(self, equation: Equation, weights: Weights, modes: Modes, start: Fields) -> None:
        self._scales, self._modes = equation.scales, modes
        self._hidden, self._gains = weights["reaction.hidden"], weights["reaction.gains"]
        self._rows = torch.eye(equation.species).to(self._gains)[..., None, None]
        self.rates: Tensor = self._gains.new_zeros(
            equation.species // (1 + modes.paired), len(modes.eigenvalues)
        )
        self._table: dict[Term, Tensor] = {}
        self._varying: dict[Derivative, Tensor] = {}

        learned = weights["reaction.coefficients"][..., None, None, None].unbind(-4)
        known = [self._gains.new_full((1, 1, 1), value) for value in equation.known.values()]
        for entry, weight in zip(
            [*equation.terms, *equation.known], [*learned, *known], strict=True
        ):
            for species, term, gain in entry.term.pieces(entry.species):
                self._add(species, term, weight * (gain * entry.unit), start)
        for derivative, factor in self._varying.items():
            middle = (factor.amax(-1, keepdim=True) + factor.amin(-1, keepdim=True)) / 2
            self._integrate_exactly(derivative.species, derivative, middle)
            self._iterate(derivative.species, derivative, -middle)

        self._fixed: Any = self._gains.new_zeros(())
        for term in [term for term in self._table if term.degree == 0]:
            self._fixed = self._fixed + self._table.pop(term) * start[term]

    def source(self, fields: Fields) -> Float[Tensor, "... species time node"]:
        """Return all that is not in the rates."""
        total = self._fixed
        for term, coefficients in self._table.items():
            total = torch.addcmul(total, coefficients, fields[term])
        if self._gains.shape[-1]:
            total = total + self._tanh_units(fields)
        *lead, _, times, nodes = fields.free[0].shape
        return total.expand(*lead, len(self._rows), times, nodes)

    def _add(self, species: int, term: Term, coefficient: Tensor, start: Fields) -> None:
        if isinstance(term, Derivative) and self._is_diagonal(species, term):
            self._integrate_exactly(species, term, coefficient)
            return
        self._iterate(species, term, coefficient)
        if (stiff := term.stiff_part(start)) is None:
            return
        derivative, factor = stiff
        if isinstance(derivative, Derivative) and self._is_diagonal(species, derivative):
            self._varying[derivative] = self._varying.get(derivative, 0) + coefficient * factor

    def _is_diagonal(self, species: int, derivative: Derivative) -> bool:
        is_own = derivative.species == species
        if self._modes.paired:
            is_own = derivative.species // 2 == species // 2
        return is_own and self._modes.symbol(derivative) is not None

    def _integrate_exactly(self, species: int, derivative: Derivative, coefficient: Tensor) -> None:
        by_species = (coefficient * self._rows[species])[..., 0]
        if self._modes.paired:
            # A complex term comes as two pieces, each of which stands for half of it.
            turn = 1j ** (species - derivative.species)
            by_species = by_species.unflatten(-2, (-1, 2)).sum(-2) * (turn / 2)
        symbol = self._modes.symbol(derivative)
        assert symbol is not None
        self.rates = self.rates - self._scales.time * by_species * symbol

    def _iterate(self, species: int, term: Term, coefficient: Tensor) -> None:
        by_species = coefficient * self._rows[species] / self._scales.rate(species)
        self._table[term] = self._table.get(term, 0) + by_species

    def _tanh_units(self, fields: Fields) -> Tensor:
        scales = zip(fields.variables, self._scales.centres, self._scales.deviations, strict=True)
        scaled = [(values - centre) / deviation for values, centre, deviation in scales]
        read = torch.cat(torch.broadcast_tensors(*scaled), dim=-3)
        hidden = self._hidden[..., :-1] @ read.flatten(-2) + self._hidden[..., -1:]
        return (self._gains @ hidden.tanh()).unflatten(-1, read.shape[-2:])
