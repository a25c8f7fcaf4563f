"""A seeded family of randomly drawn plants, whose orders rise from 1 to 40."""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.signal

from accuracy.case import Array, Case, rig_record, split_in_time
from accuracy.simulation import band_limited, coloured, delayed, deviation

COUNT, HIGHEST_ORDER = 40, 40
LENGTHS = (500, 1000, 2000, 4000, 10000)
STEPS_PER_WEIGHT = 5  # A shorter record could not determine the plant.
SETTLING, TEST_STEPS = 1000, 2000  # Records start in motion, as measured ones do.
LONGEST_DELAY = 30
Generator = np.random.Generator


def _poles(rng: Generator, order: int) -> Array:
    """Return the real poles and one of each complex pair, in radians per step."""
    lags = order % 2 + 2 * rng.binomial(min(order // 2, 2), 0.3)
    pairs = (order - lags) // 2
    frequency = np.exp(rng.uniform(np.log(0.05), np.log(1.5), pairs))
    damping = np.exp(rng.uniform(np.log(0.01), np.log(0.7), pairs))
    rates = np.exp(rng.uniform(np.log(0.02), np.log(0.7), lags))
    return np.concatenate([-rates, frequency * (-damping + 1j * np.sqrt(1 - damping**2))])


def _linear_plant(
    rng: Generator, order: int, inputs: int, outputs: int
) -> Callable[[Array], Array]:
    """Return a stable plant whose modes carry about equal energy."""
    poles = np.exp(_poles(rng, order))
    into = rng.normal(size=(len(poles), inputs)) * np.sqrt(1 - abs(poles[:, None]) ** 2)
    out_of = rng.normal(size=(outputs, len(poles))) + 1j * rng.normal(size=(outputs, len(poles)))

    def respond(forcing: Array) -> Array:
        modes = [
            scipy.signal.lfilter([0, 1], [1, -pole], drive)
            for pole, drive in zip(poles, into @ forcing, strict=True)
        ]
        return (out_of @ np.array(modes)).real

    return respond


def _excitation(rng: Generator, kind: str, shape: tuple[int, int]) -> Array:
    if kind == "noise":
        return band_limited(rng, shape, rng.uniform(0.3, 0.9))
    hold = rng.integers(2, 10)
    levels = rng.uniform(-1, 1, shape) * np.sqrt(3)
    held = np.repeat(levels, hold, axis=1)[:, : shape[1]]
    return np.sign(held) if kind == "binary" else held


def _saturated(signal: Array, level: float = 2.0) -> Array:
    """Return a signal of unit deviation, softly limited to `level`."""
    return level * np.tanh(signal / level)


def _with_feedback(respond: Callable[[Array], Array], forcing: Array) -> Array:
    """Return the response when large values of the first output push back on the first input."""
    loop_gain, iterations = 0.6, 50  # Below 1 the loop is a contraction: stable, and iterable.
    impulse = np.zeros_like(forcing)
    impulse[0, 0] = 1
    peak_gain = abs(np.fft.rfft(respond(impulse)[0])).max()
    response, driven = respond(forcing), forcing.copy()
    scale = response[0].std()
    for _ in range(iterations):
        excess = response[0] - scale * np.tanh(response[0] / scale)
        driven[0] = forcing[0] - loop_gain / peak_gain * excess
        response = respond(driven)
    return response


def _draw_facts(rng: Generator, order: int) -> dict:
    inputs, outputs = rng.choice([1, 2, 3], size=2, p=[0.6, 0.25, 0.15]).tolist()
    weights = order * (inputs + outputs)
    delays = rng.integers(1, LONGEST_DELAY + 1, inputs) if rng.random() < 0.35 else [0] * inputs
    return {
        "order": order,
        "inputs": inputs,
        "outputs": outputs,
        "steps": int(rng.choice([n for n in LENGTHS if n >= STEPS_PER_WEIGHT * weights])),
        "delays": [int(delay) for delay in delays],
        "integrator": order > 1 and rng.random() < 0.2,
        "excitation": str(rng.choice(["noise", "steps", "binary"], p=[0.5, 0.35, 0.15])),
        "nonlinearity": str(
            rng.choice(["none", "input", "output", "feedback"], p=[0.55, 0.15, 0.15, 0.15])
        ),
        "noise": float(np.exp(rng.uniform(np.log(0.003), np.log(0.2)))),
        "noise_pole": float(rng.uniform(0.6, 0.97)) if rng.random() < 0.4 else 0.0,
    }


def _clean_response(rng: Generator, facts: dict, forcing: Array) -> Array:
    stable_order = facts["order"] - facts["integrator"]
    respond = _linear_plant(rng, stable_order, facts["inputs"], facts["outputs"])
    arriving = np.array(list(map(delayed, forcing, facts["delays"])))
    if facts["nonlinearity"] == "input":
        arriving = _saturated(arriving)
    if facts["nonlinearity"] == "feedback":
        response = _with_feedback(respond, arriving)
    else:
        response = respond(arriving)
    response /= deviation(response)
    if facts["nonlinearity"] == "output":
        response = _saturated(response) + 0.05 * response**2
    if facts["integrator"]:
        level = delayed(np.cumsum(rng.normal(size=facts["inputs"]) @ arriving), 1)
        response += 2 * rng.normal(size=(facts["outputs"], 1)) * level / level.std()
    return response


def plant(index: int) -> Case:
    """Return one plant. Any index beyond the family's draws another with the same orders."""
    rng = np.random.default_rng([1, index])
    order = round(HIGHEST_ORDER ** (index % COUNT / (COUNT - 1)))
    facts = _draw_facts(rng, order)
    edge = SETTLING + facts["steps"]
    forcing = _excitation(rng, facts["excitation"], (facts["inputs"], edge + TEST_STEPS))
    clean = _clean_response(rng, facts, forcing)
    noise = coloured(rng, clean.shape, facts["noise_pole"])
    noise *= facts["noise"] * deviation(clean[:, SETTLING:edge])
    # Each channel has a unit and an operating point of its own.
    gain, offset = 10 ** rng.uniform(-2, 2, (len(clean), 1)), rng.normal(0, 3, (len(clean), 1))
    forcing = forcing + rng.normal(size=(len(forcing), 1))
    record = rig_record(forcing, gain * (clean + noise + offset), gain * (clean + offset))
    train, validation = split_in_time([record.cut(SETTLING, edge)])
    return Case(train, validation, {"test": [record.cut(edge)]}, (1.0,), facts=facts)


CASES = {f"plant_{index:02}": partial(plant, index) for index in range(COUNT)}
