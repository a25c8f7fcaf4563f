"""Fractional diffusion."""

from collections.abc import Iterator

from lfno.dynamics.factors import Derivative
from lfno.identify.fields.fitter import Fitter
from lfno.identify.fields.model import Model
from lfno.identify.fields.move import FieldMove


class FreeSpectrum(FieldMove):
    """Replace ∇² and ∇⁴ by a power of the Laplacian that is learned."""

    rank, changes = 27, ("power", "free_spectrum", "diffusion", "terms")

    def propose(self, fitter: Fitter, model: Model) -> Iterator[Model]:
        operator = model.operator
        diffuses = any(entry.term.order == 2 for entry in model.equation)
        if operator.free_spectrum or operator.vocabulary.is_complex:
            return
        if not (diffuses or operator.form.has_power_law):
            return
        # Profiles and products with high derivatives may have been standing in for the fraction.
        plain = {
            entry: value
            for entry, value in model.equation.items()
            if isinstance(entry.term, Derivative) or not (entry.term.shape or entry.term.order > 1)
        }
        yield fitter.fit(fitter.changed(model, plain, power=1.0, free_spectrum=True))
