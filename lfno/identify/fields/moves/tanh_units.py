"""A reaction that no term of the library writes."""

from collections.abc import Iterator

from lfno.identify.fields.fitter import STEPS, Fitter
from lfno.identify.fields.model import Model
from lfno.identify.fields.move import FieldMove

_AT_A_TIME, _MOST = 2, 12


class AddUnits(FieldMove):
    """Add tanh units, which make the equation an approximation."""

    rank, changes = 70, ("units", "reaction")

    def propose(self, fitter: Fitter, model: Model) -> Iterator[Model]:
        if (units := len(model.operator.reaction.hidden) + _AT_A_TIME) <= _MOST:
            yield fitter.fit(fitter.changed(model, units=units), 2 * STEPS)
