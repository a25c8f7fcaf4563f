"""One sample at a time, from Python."""

from functools import partial

import numpy as np
import torch
from timing import medians

import lfno
from lfno.data import DataSpec, Trajectories
from lfno.inference.blueprint import Blueprint
from lfno.inference.stream import Stream

_SAMPLES = 500
_MODELS = {
    "2 states and a cube": {"states": 2, "units": {"cube": 1}},
    "the same, with sinc and a delay": {
        "states": 2,
        "units": {"cube": 1},
        "interpolation": "sinc",
        "delay": 4.05,
    },
    "31 members of 4 states and 10 tanh": {"states": 4, "units": {"tanh": 10}, "members": 31},
}


def streams(_: torch.device) -> None:
    """Microseconds for one streamed sample, running freely and then following readings."""
    forcing = np.random.default_rng(0).normal(size=(1, 1, _SAMPLES))
    spec = DataSpec.of(Trajectories(*(torch.tensor(x * forcing) for x in (20, 1))), (0.1,))
    for name, options in _MODELS.items():
        surrogate = lfno.Surrogate(Blueprint(lfno.Picard, **options), spec)
        pieces = np.split(forcing, _SAMPLES, axis=2)
        readings = np.split(surrogate.predict(forcing), _SAMPLES, axis=2)
        jobs = [partial(_run, surrogate.stream(), pieces, x) for x in ([None] * _SAMPLES, readings)]
        free, observing = (1e6 * seconds / _SAMPLES for seconds in medians(*jobs))
        print(f"{name:52} {free:.1f} µs | with readings {observing:.1f} µs", flush=True)


def _run(stream: Stream, pieces: list[np.ndarray], readings: list) -> None:
    for piece, reading in zip(pieces, readings, strict=True):
        stream.predict(piece, measured=reading)
