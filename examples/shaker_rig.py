"""Stands in for the tutorial's rig: `python examples/shaker_rig.py` writes rig.csv and new.csv.

A shaker drives a mass of 2 kg on a damper and a stiffening spring, and the sensor is noisy.
"""

import numpy as np
from scipy.integrate import solve_ivp

MASS, DAMPING, STIFFNESS, CUBIC = 2.0, 12.0, 2000.0, 4e6  # In SI units.
NOISE = 4e-4  # Metres.


def record(path: str, seconds: float, seed: int) -> None:
    """Shake the mass from rest, and save what a logger would."""
    random, times = np.random.default_rng(seed), np.arange(0, seconds, 0.005)
    tones, phases = random.uniform(3, 90, 120), random.uniform(0, 2 * np.pi, 120)

    def force(t: np.ndarray) -> np.ndarray:
        fade_in = np.tanh(2 * t) ** 2
        return 1.5 * fade_in * np.sin(np.multiply.outer(t, tones) + phases).sum(-1)

    def motion(t: np.ndarray, y: np.ndarray) -> list[float]:
        return [y[1], (force(t) - DAMPING * y[1] - STIFFNESS * y[0] - CUBIC * y[0] ** 3) / MASS]

    position = solve_ivp(motion, (0, seconds), [0, 0], "DOP853", times, rtol=1e-6, atol=1e-8).y[0]
    columns = np.column_stack([times, force(times), position + random.normal(0, NOISE, len(times))])
    np.savetxt(path, columns, "%.6f", ",", header="time [s],force [N],position [m]", comments="")


record("rig.csv", 30, seed=0)
record("new.csv", 3, seed=1)
