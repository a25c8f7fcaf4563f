"""Going on with a descent that was cut short."""

from collections.abc import Iterator

from lfno.identify.evidence import LEAST_GAIN
from lfno.identify.rigs.fitter import Fit, Fitter
from lfno.identify.rigs.move import move


@move(rank=10)
def descend_further(fitter: Fitter, fit: Fit) -> Iterator[Fit]:
    """Without this, a larger model would take the credit for steps that any could have taken."""
    yield fitter.refit(fit, fit.model, gain=LEAST_GAIN / 3, damping=fit.damping)
