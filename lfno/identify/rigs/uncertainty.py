"""All that is measured of a finished rig model's errors."""

from dataclasses import replace

import torch

from lfno.data import Trajectories
from lfno.identify.method import Experiments
from lfno.identify.rigs import covariance
from lfno.identify.rigs.disturbances import disturbances
from lfno.identify.rigs.records import records_of, without_spikes
from lfno.identify.rigs.refinement import RigRefinement
from lfno.inference.calibration import Calibration
from lfno.inference.rigs.plant import Plant
from lfno.inference.surrogate import Surrogate
from lfno.inference.uncertainty import Uncertainty, errors_on

_MOST_VALUES = 2**16  # Of the outputs of either split, that the noise is measured on.
_MOST_RECORDS = 8


def uncertainty_of(surrogate: Surrogate, data: Experiments) -> Uncertainty:
    """Return the calibration and the observer's noise model, for any state-space model."""
    fitted, held_out = _training(data), data.validation.spread(_MOST_VALUES)
    errors = [each for part in fitted for each in errors_on(surrogate, part)]
    calibration = Calibration.of(surrogate.spec, errors_on(surrogate, held_out), errors)
    records = [x for part in (held_out, *fitted) for x in records_of(surrogate, part)]
    noise = disturbances(Plant(surrogate, data.spacing[0]), list(map(without_spikes, records)))
    return Uncertainty(calibration, disturbances=noise._asdict())


def with_covariance(
    uncertainty: Uncertainty, refinement: RigRefinement, *, with_delays: bool
) -> Uncertainty:
    """Add the covariance of the weights, and of the delays if those were estimated too."""
    found = covariance.directions(refinement.fitter, refinement.problem(), with_delays=with_delays)
    if found is None:
        return uncertainty
    step, rate = refinement.sample_step, refinement.operator.rate
    physical = {"dynamics": found["dynamics"] / (step * rate), "delays": found["delays"] * step}
    return replace(uncertainty, directions=found | physical)


def _training(data: Experiments) -> list[Trajectories]:
    """Return some of the training data. A record begins with a lead-in, as a held-out one does."""
    if not data.records:
        return [data.train.spread(_MOST_VALUES)]
    records, parts = data.records[:: -(-len(data.records) // _MOST_RECORDS)], []
    for record in records:
        part = record.in_time(slice(_MOST_VALUES // (len(records) * record.response.shape[1])))
        length = part.response.shape[2]
        known = min(data.validation.known, length // 2)
        lead_in = known or min(data.spec.warm_up or 0, length // 2)
        mask = (torch.arange(length) >= lead_in)[None]
        parts.append(
            replace(part, mask=mask if part.mask is None else mask & part.mask, known=known)
        )
    return parts
