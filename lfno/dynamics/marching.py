"""The compiled step repeated over time, and its adjoint.

`drive` holds the stage inputs as (sample, step, 3, input).
"""

from typing import NamedTuple

import numpy as np

from lfno.core.arrays import reshaped, zeros
from lfno.core.dispatch import kernel
from lfno.dynamics.lanes import LANES, as_floats, gather, inlined, lanes, loop
from lfno.dynamics.step import (
    Derivatives,
    Stages,
    Stepper,
    advance,
    at,
    differentiate,
    dot,
    new_derivatives,
    new_stages,
    set_scaled,
)
from lfno.dynamics.threads import in_threads

_JOBS = 16  # Parts that a batch is cut into, for threads to share.
_COST_OF_LANES = 1.8  # Of a step in lanes, over that of one sample's.


def march(
    model: Stepper, starts: np.ndarray, drive: np.ndarray, lengths: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the states and the outputs as (sample, step, channel), zero past a sample's length."""
    samples, steps = drive.shape[:2]
    states = np.zeros((samples, steps, starts.shape[1]))
    outputs = np.zeros((samples, steps, len(model.readout)))
    states[:, 0] = starts
    counts = np.full(samples, steps) if lengths is None else lengths
    drive = drive if drive.flags.carray else drive.copy()
    if samples == 1:
        _march_one(model, drive[0, : counts[0]], states[0], outputs[0])
        return states, outputs
    size = LANES * max(-(-samples // (LANES * _JOBS)), 1)

    def job(index: int) -> None:
        part = slice(index * size, (index + 1) * size)
        _march_many(model, drive[part], counts[part], states[part], outputs[part])

    in_threads(job, -(-samples // size), seconds_to_march(model, samples, steps))
    return states, outputs


def seconds_a_step(model: Stepper) -> float:
    """Return about how long one sample's step takes on one core."""
    size, width = model.dynamics.shape
    products = size * (width - size) + model.hidden.size + model.readout.size / 4
    return 6e-8 + 2.2e-8 * size + 3e-8 * len(model.functions) + 1.2e-9 * products


def seconds_to_march(model: Stepper, samples: int, steps: int) -> float:
    """Return about how long `march` takes on one core."""
    marches = 1 if samples == 1 else _COST_OF_LANES * -(-samples // LANES)
    return marches * steps * seconds_a_step(model)


@kernel()
def _march_one(model: Stepper, drive: np.ndarray, states: np.ndarray, outputs: np.ndarray) -> None:
    _march_floats(model, drive, states, outputs, new_stages(model, np.float64))


@loop
def _march_floats(
    model: Stepper, drive: np.ndarray, states: np.ndarray, outputs: np.ndarray, stages: Stages
) -> None:
    readout, features = model.readout, stages.features
    for k in range(len(drive)):
        advance(model, states[k], drive[k], stages)
        for o in range(len(readout)):
            outputs[k, o] = dot(readout[o], features[0], readout.shape[1])
        if k + 1 < len(drive):
            set_scaled(states[k + 1], 1.0, features[4])


class Lockstep(NamedTuple):
    """Room for `LANES` steps that are taken at once."""

    state: np.ndarray
    drive: np.ndarray
    flat_drive: np.ndarray
    """The same memory, with one axis."""
    stages: Stages


@kernel()
def new_lockstep(model: Stepper, inputs: int) -> Lockstep:
    """Allocate what `advance_rows` writes."""
    state, drive = zeros((len(model.dynamics),), lanes), zeros((3, inputs), lanes)
    return Lockstep(state, drive, reshaped(drive, (3 * inputs,)), new_stages(model, lanes))


@inlined
def advance_rows(
    model: Stepper,
    states: np.ndarray,
    drive: np.ndarray,
    first: int,
    apart: int,
    count: int,
    room: Lockstep,
) -> None:
    """Take a step from `count` rows of the states, with the same rows of the flattened drive."""
    gather(states, first, apart, count, room.state)
    gather(drive, first, apart, count, room.flat_drive)
    advance(model, room.state, room.drive, room.stages)


@kernel()
def _march_many(
    model: Stepper, drive: np.ndarray, lengths: np.ndarray, states: np.ndarray, outputs: np.ndarray
) -> None:
    samples, steps, _, inputs = drive.shape
    rows, size, count = samples * steps, states.shape[2], outputs.shape[2]
    room, readings = new_lockstep(model, inputs), zeros((count,), lanes)
    drive_rows = reshaped(drive, (rows, 3 * inputs))
    state_rows, output_rows = reshaped(states, (rows, size)), reshaped(outputs, (rows, count))
    for first in range(0, samples, LANES):
        own = lengths[first : first + LANES]
        _march_lanes(
            model, drive_rows, state_rows, output_rows, first * steps, steps, own, room, readings
        )


@loop
def _march_lanes(
    model: Stepper,
    drive: np.ndarray,
    states: np.ndarray,
    outputs: np.ndarray,
    first: int,
    apart: int,
    lengths: np.ndarray,
    room: Lockstep,
    readings: np.ndarray,
) -> None:
    """March a sample in each lane. Their first rows are `first`, `first + apart` and so on."""
    readout, features = model.readout, room.stages.features
    following, read = as_floats(features[4]), as_floats(readings)
    gather(states, first, apart, len(lengths), features[4])
    longest = 0
    for length in lengths:
        longest = max(longest, length)
    for k in range(longest):
        gather(drive, first + k, apart, len(lengths), room.flat_drive)
        advance(model, features[4], room.drive, room.stages)
        for o in range(len(readout)):
            readings[o] = dot(readout[o], features[0], readout.shape[1])
        for lane in range(len(lengths)):
            row = at(first + k + lane * apart)
            for o in range(len(readout) if k < lengths[lane] else 0):
                outputs[row, o] = read[o, lane]
            for a in range(states.shape[1] if k + 1 < lengths[lane] else 0):
                states[row + at(1), a] = following[a, lane]


def march_adjoint(
    model: Stepper, drive: np.ndarray, states: np.ndarray, gradient: np.ndarray
) -> None:
    """Add to each state's `gradient` what reaches it from the later states."""

    def job(sample: int) -> None:
        _adjoint_one(model, drive[sample], states[sample], gradient[sample])

    in_threads(job, len(drive), seconds_a_step(model) * drive.shape[0] * drive.shape[1])


@kernel()
def _adjoint_one(
    model: Stepper, drive: np.ndarray, states: np.ndarray, gradient: np.ndarray
) -> None:
    room, derivatives = new_lockstep(model, drive.shape[2]), new_derivatives(model, lanes)
    flat = reshaped(drive, (len(drive), 3 * drive.shape[2]))
    _adjoint_lanes(model, flat, states, gradient, room, derivatives)


@loop
def _adjoint_lanes(
    model: Stepper,
    drive: np.ndarray,
    states: np.ndarray,
    gradient: np.ndarray,
    room: Lockstep,
    derivatives: Derivatives,
) -> None:
    size, by_state = states.shape[1], as_floats(derivatives.by_state)
    for end in range(len(states) - 1, 0, -LANES):
        count = min(LANES, end)
        advance_rows(model, states, drive, end - 1, -1, count, room)
        differentiate(model, room.stages, derivatives)
        for lane in range(count):
            k = end - 1 - lane
            for a in range(size):
                for b in range(size):
                    gradient[k, a] += by_state[a, b, lane] * gradient[k + 1, b]
