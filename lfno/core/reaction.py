"""A learned pointwise nonlinearity of several fields: chosen monomials, and tanh units."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

Term = tuple[int, ...]
"""The species that a monomial acts on, then its factors, by their number among the variables."""


class Reaction(nn.Module):
    """N = Σ coefficient · monomial + gains · tanh(hidden (variables, 1)), which starts at zero.

    The units read the first `reads` variables. The weights may carry leading batch axes.
    """

    def __init__(self, species: int, terms: Sequence[Term], units: int, reads: int) -> None:
        super().__init__()
        self.species, self.terms, self.reads = species, list(terms), reads
        self.monomials = sorted({term[1:] for term in terms})
        self.variables = {*(index for term in terms for index in term[1:])}
        self._places = [
            term[0] * len(self.monomials) + self.monomials.index(term[1:]) for term in terms
        ]
        self.coefficients = nn.Parameter(torch.zeros(len(terms), dtype=torch.float64))
        self.hidden = nn.Parameter(0.7 * torch.randn(units, reads + 1, dtype=torch.float64))
        self.gains = nn.Parameter(torch.zeros(species, units, dtype=torch.float64))

    def table(self) -> tuple[Tensor, ...]:
        """Return each monomial's coefficients, as (..., species, 1, 1)."""
        lead = self.coefficients.shape[:-1]
        table = self.coefficients.new_zeros(*lead, self.species * len(self.monomials))
        table[..., self._places] = self.coefficients
        return table.view(*lead, self.species, 1, 1, -1).unbind(-1) if self.terms else ()

    def forward(self, variables: Sequence[Tensor], table: Sequence[Tensor]) -> Tensor:
        """Map variables shaped (..., 1, time, node) to (..., species, time, node)."""
        products: dict[Term, Tensor] = {}
        total = variables[0].new_zeros(())
        for monomial, coefficient in zip(self.monomials, table, strict=True):
            if monomial:
                total = torch.addcmul(total, coefficient, _product(monomial, variables, products))
            else:
                total = coefficient
        if self.gains.shape[-1]:
            read = torch.cat(torch.broadcast_tensors(*variables[: self.reads]), dim=-3)
            hidden = self.hidden[..., :-1] @ read.flatten(-2) + self.hidden[..., -1:]
            total = total + (self.gains @ hidden.tanh()).unflatten(-1, read.shape[-2:])
        return total.expand(*variables[0].shape[:-3], self.species, *variables[0].shape[-2:])


def _product(monomial: Term, variables: Sequence[Tensor], known: dict[Term, Tensor]) -> Tensor:
    if monomial not in known:
        last = variables[monomial[-1]]
        known[monomial] = last * _product(monomial[:-1], variables, known) if monomial[1:] else last
    return known[monomial]
