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
from lfno.dynamics.threads import in_threads

_JOBS = 16  # Parts that a batch is cut into, for threads to share.


def march(
    model: Stepper, starts: np.ndarray, drive: np.ndarray, lengths: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the states and the outputs as (sample, step, channel), zero past a sample's length."""
    samples, steps = drive.shape[:2]
    states = np.zeros((samples, steps, starts.shape[1]))
    outputs = np.zeros((samples, steps, len(model.readout)))
    states[:, 0] = starts
    counts = np.full(samples, steps) if lengths is None else lengths
    drive, size = np.require(drive, requirements=["C", "W"]), max(-(-samples // _JOBS), 1)

    def job(index: int) -> None:
        part = slice(index * size, (index + 1) * size)
        _march(model, drive[part], counts[part], states[part], outputs[part])

    in_threads(job, -(-samples // size), seconds_a_step(model) * int(counts.sum()))
    return states, outputs


def seconds_a_step(model: Stepper) -> float:
    """Return about how long a step takes on one core."""
    size, width = model.dynamics.shape
    products = size * (width - size) + model.hidden.size + model.readout.size / 4
    products += float(np.diff(model.spans).sum())
    return 6e-8 + 2e-8 * size + 6e-8 * len(model.functions) + 2e-9 * products


@kernel()
def _march(
    model: Stepper, drive: np.ndarray, lengths: np.ndarray, states: np.ndarray, outputs: np.ndarray
) -> None:
    stages = new_stages(model)
    for s in range(len(drive)):
        _march_one(model, drive[s, : lengths[s]], states[s], outputs[s], stages)


def march_adjoint(
    model: Stepper, drive: np.ndarray, states: np.ndarray, gradient: np.ndarray
) -> None:
    """Add to each state's `gradient` what reaches it from the later states."""

    def job(sample: int) -> None:
        room = new_stages(model), new_derivatives(model)
        _adjoint_one(model, drive[sample], states[sample], gradient[sample], *room)

    in_threads(job, len(drive), seconds_a_step(model) * drive.shape[0] * drive.shape[1])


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
