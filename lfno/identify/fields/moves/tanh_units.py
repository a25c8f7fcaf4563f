"""A reaction that no term of the library writes."""

from collections.abc import Iterator

import torch

from lfno.identify.fields.fitter import STEPS, Fitter
from lfno.identify.fields.model import Model
from lfno.identify.fields.move import FieldMove

_AT_A_TIME, _MOST = 4, 12
_STEEPNESS = 2.0  # A gentler unit is nearly a polynomial over the data, and so adds nothing.
_REACH = 1.2  # New units bend at points spread over so many deviations either way.
_GAIN = 0.005  # Units gain little at first, while their gains are still near zero.


class AddUnits(FieldMove):
    """Add tanh units, which make the equation an approximation."""

    rank, changes = 70, ("units", "reaction")

    def propose(self, fitter: Fitter, model: Model) -> Iterator[Model]:
        if (units := len(model.operator.reaction.hidden) + _AT_A_TIME) > _MOST:
            return
        larger = fitter.changed(model, units=units)
        new = larger.operator.reaction.hidden.data[-_AT_A_TIME:]
        new[:, :-1] *= _STEEPNESS / new[:, :-1].norm(dim=1, keepdim=True)
        bends = torch.linspace(-_REACH, _REACH, _AT_A_TIME) * _AT_A_TIME / units
        new[:, -1] = -_STEEPNESS * bends * new[:, 0].sign()
        yield fitter.fit(larger, 2 * STEPS, _GAIN)
