"""A seeded family of reaction-diffusion equations with randomly drawn cubic reactions."""

from functools import partial
from itertools import product

import numpy as np

from accuracy.case import Array, Case, split_by_sample, unstack
from accuracy.simulation import runge_kutta

POINTS, WAVES = 64, 4  # On the periodic unit interval, and in an initial state.
FRAMES, STEP, SUBSTEPS = 41, 0.05, 20
SAMPLES, TESTS = 24, 8
VARIANTS = tuple(product((1, 2), ("periodic", "insulated"), (0.0, 0.02)))
"""The number of species, the boundary and the noise of each equation."""


def _initial_states(rng: np.random.Generator, species: int, boundary: str) -> Array:
    shape = (SAMPLES + TESTS, species, WAVES + 1)
    spectrum = rng.normal(size=shape) + 0j
    if boundary == "periodic":  # Otherwise cosines alone, which no flux crosses at 0 and at 1/2.
        spectrum += 1j * rng.normal(size=shape)
    states = np.fft.irfft(spectrum / (1 + np.arange(WAVES + 1)), POINTS)
    return states / abs(states).max(-1, keepdims=True) * rng.uniform(0.4, 1.2, (*shape[:2], 1))


def equation(index: int) -> Case:
    """Return u_t = D u_xx + L u + q u v - c u³, where v is the other species, or else u."""
    rng = np.random.default_rng([2, index])
    species, boundary, noise = VARIANTS[index % len(VARIANTS)]
    diffusion = rng.uniform(5e-4, 5e-3, (species, 1))
    linear = rng.uniform(-1.5, 1.5, (species, species))
    quadratic, cubic = rng.uniform(-1, 1, (species, 1)), rng.uniform(0.5, 2, (species, 1))
    decay = diffusion * (2 * np.pi * np.arange(POINTS // 2 + 1)) ** 2

    def rate(u: Array, _: float) -> Array:
        reaction = linear @ u + quadratic * u * u[:, ::-1] - cubic * u * u * u
        return reaction - np.fft.irfft(decay * np.fft.rfft(u))

    frames = [_initial_states(rng, species, boundary)]
    while len(frames) < FRAMES:
        state = frames[-1]
        for _ in range(SUBSTEPS):
            state = runge_kutta(rate, state, STEP / SUBSTEPS)
        frames.append(state)
    clean = np.stack(frames, axis=2)
    if boundary == "insulated":
        clean = clean[..., : POINTS // 2 + 1]
    response = clean + noise * clean.std() * rng.normal(size=clean.shape)
    records = unstack(response, clean=clean, initial=clean[:, :, 0])
    terms = {"diffusion": diffusion, "linear": linear, "quadratic": quadratic, "cubic": cubic}
    facts = {"boundary": boundary, "noise": noise} | {k: x.tolist() for k, x in terms.items()}
    tests = {"test": records[SAMPLES:]}
    return Case(*split_by_sample(records[:SAMPLES]), tests, (STEP, 1 / POINTS), facts=facts)


CASES = {f"equation_{index}": partial(equation, index) for index in range(len(VARIANTS))}
