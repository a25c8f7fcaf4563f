"""All of a stream's work on one piece, from physical inputs to physical outputs, in one call."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from numba.typed import List

from lfno.core.dispatch import kernel
from lfno.dynamics.feed import Feed, fed
from lfno.dynamics.lanes import loop
from lfno.dynamics.observer import SURPRISING, Disturbances, Track, observe
from lfno.dynamics.step import Stepper, set_scaled


class Member(NamedTuple):
    """One model of an ensemble, with what all of them share."""

    model: Stepper
    noise: Disturbances
    feed: Feed
    scales: Float[np.ndarray, "4 forcing+output"]
    """Each channel's centre and deviation, and the least and the most that is in range."""
    constants: Float[np.ndarray, "batch parameter"]
    """The inputs that follow the forcing's, on the unit scale."""
    lower_median: bool


def packed(members: Sequence[Member]) -> Any:
    """Return members as one object, since a call pays for every array that it is handed."""
    pack = None
    for member in members:
        pack = _with_member(pack, member) if pack else _first_member(member)
    return pack


@kernel()
def _first_member(member: Member) -> Any:
    pack = List()
    pack.append(member)
    return pack


@kernel()
def _with_member(pack: Any, member: Member) -> Any:
    pack.append(member)
    return pack


@kernel()
def stream_piece(
    members: Any,
    states: Float[np.ndarray, "batch member filter"],
    covariances: Float[np.ndarray, "batch member filter filter"],
    history: Float[np.ndarray, "batch memory forcing+parameter+output"],
    time: int,
    waiting: int,
    forcing: Float[np.ndarray, "batch forcing time"],
    measured: Float[np.ndarray, "batch output time"],
    in_range: np.ndarray,
    response: Float[np.ndarray, "batch output answered"],
) -> bool:
    """Fill in the response, and bring the states, their covariances and the history up to date.

    The response starts at sample number `time`, and `waiting` samples of the history are from then
    on. `measured` may have no times. Return False if any value needs a closer look: it is not
    finite, or takes a sample out of range.
    """
    shared, memory = members[0], history.shape[1]
    feed, scales, forcings, outputs = (
        shared.feed,
        shared.scales,
        forcing.shape[1],
        response.shape[1],
    )
    # The states stand at the last sample that was answered, or at the record's first.
    repeated = min(time, 1)
    first, times = memory - waiting - repeated, response.shape[2] + repeated
    predictions, readings = np.empty((len(members), times, outputs)), np.empty((times, outputs))
    nothing, ordinary = np.empty((0, 0)), True
    for b in range(len(states)):
        series = np.empty((memory + forcing.shape[2], history.shape[2]))
        _extend(history[b], forcing[b], measured[b], shared.constants[b], scales, series)
        for t in range(times):
            for o in range(outputs):
                readings[t, o] = math.nan if t < repeated else series[first + t, -outputs + o]
        drive = fed(feed, series, first, first + times - 1, time - repeated)
        for m in range(len(members)):
            model, track = members[m].model, Track(predictions[m], nothing, nothing)
            state, covariance, substeps = states[b, m], covariances[b, m], feed.substeps
            observe(
                model,
                shared.noise,
                m,
                SURPRISING,
                state,
                covariance,
                drive,
                substeps,
                readings,
                track,
            )
        for o in range(outputs):
            centre, deviation = scales[0, forcings + o], scales[1, forcings + o]
            for t in range(response.shape[2]):
                median = _median(predictions[:, repeated + t, o], shared.lower_median)
                response[b, o, t] = centre + deviation * median
        ordinary &= _is_ordinary(forcing[b], scales, 0, in_range[b])
        ordinary &= _is_ordinary(response[b], scales, forcings, in_range[b])
    return ordinary


@loop
def _extend(
    history: np.ndarray,
    forcing: np.ndarray,
    measured: np.ndarray,
    constants: np.ndarray,
    scales: np.ndarray,
    series: np.ndarray,
) -> None:
    """Write the history and then the piece on the unit scale, and keep the end as the history."""
    (forcings, times), memory = forcing.shape, len(history)
    for t in range(memory):
        set_scaled(series[t], 1.0, history[t])
    for t in range(times):
        row = series[memory + t]
        for c in range(forcings):
            row[c] = (forcing[c, t] - scales[0, c]) / scales[1, c]
        for c in range(len(constants)):
            row[forcings + c] = constants[c]
        for o in range(len(measured)):
            reading = measured[o, t] if measured.shape[1] else math.nan
            centre, deviation = scales[0, forcings + o], scales[1, forcings + o]
            row[forcings + len(constants) + o] = (reading - centre) / deviation
    for t in range(memory):
        set_scaled(history[t], 1.0, series[times + t])


@loop
def _median(values: np.ndarray, lower: bool) -> float:
    """Return the median of those values that are not NaN, which are sorted in place."""
    count = 0
    for k in range(len(values)):
        value = values[k]
        if not math.isnan(value):
            place, count = count, count + 1
            while place and values[place - 1] > value:
                values[place] = values[place - 1]
                place -= 1
            values[place] = value
    if not count:
        return math.nan
    below, above = values[(count - 1) // 2], values[count // 2]
    return below if lower else (below + above) / 2


@loop
def _is_ordinary(values: np.ndarray, scales: np.ndarray, first: int, in_range: bool) -> bool:
    """Whether (channel, time) values are finite, and keep a sample that is in range there."""
    for c in range(len(values)):
        low, high = scales[2, first + c], scales[3, first + c]
        for t in range(values.shape[1]):
            if not (low <= values[c, t] <= high if in_range else math.isfinite(values[c, t])):
                return False
    return True
