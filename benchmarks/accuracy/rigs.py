"""Simulated rigs that each have one trait which defeats a naive fit."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import scipy.signal

from accuracy.case import Array, Case, Record, rig_record, split_in_time
from accuracy.simulation import band_limited, coloured, delayed, deviation, runge_kutta

NOISE = 0.01  # The sensor's noise, as a share of the output's deviation.
DUFFING_STEP, DUFFING_HERTZ, DUFFING_DAMPING = 0.01, 5.0, 0.05
Generator = np.random.Generator


def _measured(rng: Generator, forcing: Array, clean: Array) -> Record:
    noise = NOISE * deviation(clean) * rng.normal(size=clean.shape)
    return rig_record(forcing, clean + noise, clean)


def _case(train: Record, test: Record, step: float, **facts: object) -> Case:
    return Case(*split_in_time([train]), {"test": [test]}, (step,), facts=facts)


def dead_time(*, aligned: bool = False) -> Case:
    """Two lags behind a dead time of 40 samples. `aligned` shifts the recorded input by it."""
    rng, step, delay, hold = np.random.default_rng(0), 0.1, 40, 5
    lags = ([2], np.polymul([1.5, 1], [0.5, 1]))
    numerator, denominator, _ = scipy.signal.cont2discrete(lags, step)

    def record(steps: int) -> Record:
        forcing = np.repeat(rng.uniform(-1, 1, steps // hold), hold)
        arriving = delayed(forcing, delay)
        clean = scipy.signal.lfilter(numerator.ravel(), denominator, arriving)
        return _measured(rng, arriving if aligned else forcing, clean)

    return _case(record(8000), record(3000), step, delay=0.0 if aligned else delay * step)


def eight_modes() -> Case:
    """A chain of eight masses with a cubic spring, a force and an accelerometer at its free end."""
    rng, step, substeps = np.random.default_rng(0), 0.01, 8
    masses, modal_damping, cubic, force_rms, band = 8, 0.01, 1e4, 10.0, (0.5, 22.0)
    stiffness = 2 * np.eye(masses) - np.eye(masses, k=1) - np.eye(masses, k=-1)
    stiffness[-1, -1] = 1
    stiffness *= (2 * np.pi * 10) ** 2
    squares, shapes = np.linalg.eigh(stiffness)
    damping = shapes @ np.diag(2 * modal_damping * np.sqrt(squares)) @ shapes.T
    linear = np.block([[np.zeros_like(damping), np.eye(masses)], [-stiffness, -damping]])

    def rate(state: Array, force: float) -> Array:
        change = linear @ state
        change[-1] += force - cubic * state[masses - 1] ** 3
        return change

    def record(steps: int) -> Record:
        fine = 2 * substeps  # Runge-Kutta also reads the force in the middle of each substep.
        hertz = np.fft.rfftfreq(steps * fine, step / fine)
        excited = (band[0] < hertz) & (hertz < band[1])
        force = np.fft.irfft(excited * np.exp(2j * np.pi * rng.random(len(hertz))))
        force = np.append(force, force[0]) * force_rms / force.std()
        state, acceleration = np.zeros(2 * masses), []
        for k in range(0, steps * fine, 2):
            if k % fine == 0:
                acceleration.append(rate(state, force[k])[-1])
            state = runge_kutta(rate, state, step / substeps, force[k : k + 3])
        return _measured(rng, force[:-1:fine], np.array(acceleration))

    frequencies = (np.sqrt(squares) / (2 * np.pi)).tolist()
    train, test = record(12000), record(4000)
    return _case(train, test, step, frequencies=frequencies, damping=modal_damping)


def _duffing_run(reference: Array, disturbance: Array, gain: float) -> tuple[Array, Array]:
    """Return the force and the position, under feedback of the disturbed position's change."""
    substeps, cubic, omega = 4, 0.05, 2 * np.pi * DUFFING_HERTZ

    def rate(state: Array, force: float) -> Array:
        x, v = state
        return np.array(
            [v, omega**2 * (force - x - cubic * x**3) - 2 * DUFFING_DAMPING * omega * v]
        )

    state, last_seen, forces, positions = np.zeros(2), 0.0, [], []
    for wanted, error in zip(reference, disturbance, strict=True):
        seen = state[0] + error
        force = wanted - gain * (seen - last_seen)
        last_seen = seen
        forces.append(force)
        positions.append(state[0])
        for _ in range(substeps):
            state = runge_kutta(rate, state, DUFFING_STEP / substeps, (force, force, force))
    return np.array(forces), np.array(positions)


def _open_loop(rng: Generator, steps: int) -> Record:
    return _measured(rng, *_duffing_run(band_limited(rng, (steps,), 0.25), np.zeros(steps), 0.0))


def _closed_loop(rng: Generator, steps: int) -> Record:
    disturbance = 0.3 * coloured(rng, (steps,), 0.9)
    force, position = _duffing_run(band_limited(rng, (steps,), 0.25), disturbance, gain=2.0)
    return rig_record(force, position + disturbance, position)


def _spikes(rng: Generator, steps: int) -> Record:
    record, count, height = _open_loop(rng, steps), 30, 20
    spikes = np.zeros(steps)
    spikes[rng.choice(steps, count, replace=False)] = height * rng.choice([-1, 1], count)
    return replace(record, response=record.response + record.truth.std() * spikes)


def _drift(rng: Generator, steps: int) -> Record:
    record = _open_loop(rng, steps)
    return replace(record, response=record.response + np.linspace(0, record.truth.std(), steps))


def _clipped(rng: Generator, steps: int) -> Record:
    record = _open_loop(rng, steps)
    limit = 1.3 * record.truth.std()
    return replace(record, response=record.response.clip(-limit, limit))


def _dropouts(rng: Generator, steps: int) -> Record:
    record = _open_loop(rng, steps)
    record.response[:, 2000:2200] = record.response[:, 3500:3560] = np.nan
    return record


def duffing(experiment: Callable[[Generator, int], Record]) -> Case:
    """A Duffing rig that trains on one experiment, and tests in open loop with a sound sensor."""
    train = experiment(np.random.default_rng(0), 6000)
    test = _open_loop(np.random.default_rng(1), 2000)
    return _case(train, test, DUFFING_STEP, frequencies=[DUFFING_HERTZ], damping=DUFFING_DAMPING)


def many_channels() -> Case:
    """Thirty inputs and thirty outputs of a linear system with two modes."""
    rng, step, channels, omegas, damping = np.random.default_rng(0), 0.02, 30, (4.4, 7.5), 0.2
    into_modes = rng.normal(size=(len(omegas), channels)) / np.sqrt(channels)
    from_modes = rng.normal(size=(channels, len(omegas)))

    def record(steps: int) -> Record:
        forcing, times = band_limited(rng, (channels, steps), 0.06), step * np.arange(steps)
        modes = [
            scipy.signal.lsim(([omega**2], [1, 2 * damping * omega, omega**2]), drive, times)[1]
            for omega, drive in zip(omegas, into_modes @ forcing, strict=True)
        ]
        clean = from_modes @ np.array(modes)
        return rig_record(forcing, clean + NOISE * rng.normal(size=clean.shape), clean)

    frequencies = [omega / (2 * np.pi) for omega in omegas]
    return _case(record(5000), record(1500), step, frequencies=frequencies, damping=damping)


CASES: dict[str, Callable[[], Case]] = {
    "dead_time": dead_time,
    "dead_time_aligned": partial(dead_time, aligned=True),
    "eight_modes": eight_modes,
    "healthy": partial(duffing, _open_loop),
    "spikes": partial(duffing, _spikes),
    "drift": lambda: replace(duffing(_drift), free_offset=True),
    "clipped": partial(duffing, _clipped),
    "dropouts": partial(duffing, _dropouts),
    "closed_loop": partial(duffing, _closed_loop),
    "many_channels": many_channels,
}
