"""A state-space model's modes, delays and frequency response, with their standard deviations."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Complex, Float

from lfno.estimates import Estimate
from lfno.inference.linearisation import OperatingPoint
from lfno.inference.rigs import perturbation

if TYPE_CHECKING:
    from lfno.inference.surrogate import Surrogate

_STILL = 1e-3  # A pole that moves this little within a window is at zero.
_DIRECTIONS = 64  # That the deviation of a frequency response is estimated from.


@dataclass
class Mode:
    """A real pole, or a pair of complex ones."""

    frequency: Estimate
    """The natural frequency |λ|, in radians per unit of time."""
    damping: Estimate
    """The damping ratio -Re λ / |λ|."""
    share: float
    """Its part of the impulse response's energy over the training window."""
    oscillates: bool
    is_integrator: bool


def modes_of(surrogate: "Surrogate") -> list[Mode]:
    """Return the modes at the usual equilibrium, the most energetic first."""
    point = OperatingPoint(surrogate)
    poles, shares = _poles_and_shares(point)

    def measure(model: "Surrogate") -> np.ndarray:
        moved = np.linalg.eigvals(point.moved(model).a.numpy())
        nearest = moved[np.abs(moved - poles[:, None]).argmin(1)]
        return np.stack([np.abs(nearest), -np.cos(np.angle(nearest))], axis=1)

    values, deviations = measure(surrogate), np.sqrt(perturbation.variance(surrogate, measure))
    slowest = np.argsort(np.abs(poles))[: surrogate.operator.integrators]
    found = []
    for index in np.argsort(-shares, kind="stable"):
        frequency, damping = map(Estimate, values[index].tolist(), deviations[index].tolist())
        still = index in slowest and frequency.value * point.spec.extent[0] < _STILL
        found.append(Mode(frequency, damping, float(shares[index]), bool(poles[index].imag), still))
    return found


def _poles_and_shares(point: OperatingPoint) -> tuple[np.ndarray, np.ndarray]:
    """Return each real pole and one of each pair."""
    poles, vectors = np.linalg.eig(point.a.numpy())
    drive = np.linalg.pinv(vectors) @ point.b.numpy()
    excited = np.linalg.norm(drive, axis=1) if drive.size else 1
    seen = np.linalg.norm(point.c.numpy() @ vectors, axis=0)
    lasting = 1 / np.maximum(2 * np.abs(poles.real), 1 / point.spec.extent[0])
    energy = (excited * seen) ** 2 * lasting * np.where(poles.imag, 2, 1)
    kept = poles.imag >= 0
    return poles[kept], energy[kept] / (energy[kept].sum() or 1)


def delay_estimates(surrogate: "Surrogate") -> dict[str, Estimate]:
    """Return each dead time that is not zero, as "delay from INPUT to OUTPUT"."""
    spec, delays = surrogate.spec, surrogate.operator.delays
    changes = surrogate.uncertainty.directions.get("delays") if surrogate.uncertainty else None
    deviations = 0 * delays if changes is None else np.linalg.norm(changes, axis=0)
    found = {}
    for (output, index), delay in np.ndenumerate(delays[:, : spec.channels("forcing")]):
        if delay:
            name = f"delay from {spec.names['forcing'][index]} to {spec.names['response'][output]}"
            found[name] = Estimate(float(delay), float(deviations[output, index]) or math.nan)
    return found


def frequency_response(
    surrogate: "Surrogate", frequencies: Float[np.ndarray, " frequency"]
) -> tuple[Complex[np.ndarray, "frequency output input"], np.ndarray, np.ndarray]:
    """Return the response at the usual equilibrium, and the deviations of its gain and phase.

    The gain's is relative, and the phase's is in radians.
    """
    point = OperatingPoint(surrogate)
    response = point.frequency_response(frequencies)

    def measure(model: "Surrogate") -> np.ndarray:
        moved = point.moved(model).frequency_response(frequencies)
        ratio = np.divide(moved, response, out=np.ones_like(moved), where=response != 0)
        return np.stack([np.abs(ratio), np.angle(ratio)])

    gain, phase = np.sqrt(perturbation.variance(surrogate, measure, _DIRECTIONS))
    return response, gain, phase
