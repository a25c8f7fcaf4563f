"""A species that was not measured."""

from collections.abc import Iterator

from lfno.identify.fields.fitter import Fitter
from lfno.identify.fields.hidden import with_hidden_species
from lfno.identify.fields.model import Model
from lfno.identify.fields.move import FieldMove
from lfno.identify.fields.moves.terms import reselect
from lfno.identify.fields.resolution import resolved

_WORTH_EXPLAINING = 2e-3  # Less can be a reference solver's error, which a species would absorb.


class AddSpecies(FieldMove):
    """Start again with one hidden species. It comes last, since it can mimic what was observed."""

    rank, changes = 90, ("species", "terms", "known", "forbid", "reaction", "diffusion")

    def propose(self, fitter: Fitter, model: Model) -> Iterator[Model]:
        # A piece of a sample does not say where a hidden species starts.
        if model.operator.species != fitter.outputs or fitter.piece:
            return
        if model.operator.vocabulary.is_complex:
            return
        # It would only learn to filter the noise in a second-order start's rate of change.
        if model.operator.order == 2 and model.train.amplitudes is not None:
            return
        if model.evidence.validation > _WORTH_EXPLAINING:
            options = model.options | {"species": fitter.outputs + 1, "order": 1}
            full = resolved(fitter, with_hidden_species(fitter, options, model.equation))
            yield full
            yield from reselect(fitter, full, [])
