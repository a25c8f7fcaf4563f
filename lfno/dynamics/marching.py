"""The compiled step repeated over time, and its adjoint.

`drive` holds the stage inputs as (sample, step, 3, input).
"""

import numpy as np

from lfno.core.dispatch import kernel
from lfno.dynamics.step import (
    Derivatives,
    Stages,
    Stepper,
    advance,
    differentiate,
    dot,
    loop,
    new_derivatives,
    new_stages,
    set_scaled,
)


@kernel()
def march(
    model: Stepper, drive: np.ndarray, lengths: np.ndarray, states: np.ndarray, outputs: np.ndarray
) -> None:
    """From `states[:, 0]`, fill in each sample's first `lengths` states and outputs."""
    stages = new_stages(model)
    for s in range(len(drive)):
        _march_one(model, drive[s, : lengths[s]], states[s], outputs[s], stages)


@kernel()
def march_adjoint(
    model: Stepper, drive: np.ndarray, states: np.ndarray, gradient: np.ndarray
) -> None:
    """Add to each state's `gradient` what reaches it from the later states."""
    stages, derivatives = new_stages(model), new_derivatives(model)
    for s in range(len(drive)):
        _adjoint_one(model, drive[s], states[s], gradient[s], stages, derivatives)


@loop
def _march_one(
    model: Stepper, drive: np.ndarray, states: np.ndarray, outputs: np.ndarray, stages: Stages
) -> None:
    readout, features = model.readout, stages.features
    for k in range(len(drive)):
        advance(model, states[k], drive[k], stages)
        for o in range(len(readout)):
            outputs[k, o] = dot(readout[o], features[0], readout.shape[1])
        if k + 1 < len(drive):
            set_scaled(states[k + 1], 1.0, features[4])


@loop
def _adjoint_one(
    model: Stepper,
    drive: np.ndarray,
    states: np.ndarray,
    gradient: np.ndarray,
    stages: Stages,
    derivatives: Derivatives,
) -> None:
    size = states.shape[1]
    for k in range(len(states) - 2, -1, -1):
        advance(model, states[k], drive[k], stages)
        differentiate(model, stages, derivatives)
        for a in range(size):
            gradient[k, a] += dot(derivatives.by_state[a], gradient[k + 1], size)
