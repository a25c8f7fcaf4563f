"""Fit synthetic rigs whose clean truth is known, from exact to useless, and check each verdict.

python benchmarks/verdicts.py [--budget 5] [NAME ...]
"""

import contextlib
import io
import sys
import tempfile
import warnings
from argparse import ArgumentParser
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.signal

import lfno

STEPS, SETTLED = 6000, 200
Plant = Callable[[np.ndarray], np.ndarray]


def lag(forcing: np.ndarray) -> np.ndarray:
    return scipy.signal.lfilter([0, 0.2], [1, -0.8], forcing)


def resonance(forcing: np.ndarray) -> np.ndarray:
    return scipy.signal.lfilter([0, 0.05, 0.04], [1, -1.8, 0.9], forcing)


def saturating(gain: float) -> Plant:
    return lambda forcing: np.tanh(gain * lag(forcing))


def delayed(forcing: np.ndarray) -> np.ndarray:
    return lag(np.r_[np.zeros(40), forcing[:-40]])


def smooth_noise(rng: np.random.Generator, cutoff: float) -> np.ndarray:
    values = scipy.signal.lfilter(*scipy.signal.butter(2, cutoff), rng.normal(size=STEPS))
    return values / values.std()


@dataclass
class Case:
    """A plant, what spoils its record, and how it is fitted. Sizes are shares of its spread."""

    plant: Plant
    noise: float = 0.0
    drift: float = 0.0
    clip: float = np.inf
    cutoff: float = 0.2
    options: dict[str, Any] = field(default_factory=dict)
    operator: str = "picard"
    expected: str | None = None


LINEAR = {"operator.units": [0, 0, 0]}
ONE_STATE = LINEAR | {"operator.states": 1}
CASES = {
    "lag": Case(lag),
    "lag_noise_1": Case(lag, noise=0.01),
    "lag_noise_5": Case(lag, noise=0.05),
    "lag_noise_20": Case(lag, noise=0.2),
    "lag_noise_100": Case(lag, noise=1.0),
    "resonance": Case(resonance),
    "resonance_noise_3": Case(resonance, noise=0.03),
    "resonance_one_state": Case(resonance, noise=0.01, options=ONE_STATE),
    "resonance_one_state_noisy": Case(resonance, noise=0.4, options=ONE_STATE),
    "saturating": Case(saturating(1.5), noise=0.02),
    "saturating_weak_linear": Case(saturating(0.5), noise=0.02, options=LINEAR),
    "saturating_linear": Case(saturating(1.0), noise=0.02, options=LINEAR),
    "saturating_linear_noisy": Case(saturating(1.0), noise=0.3, options=LINEAR),
    "static_white_linear": Case(np.tanh, noise=0.01, cutoff=0.99, options=LINEAR),
    "square_linear": Case(lambda u: lag(u) ** 2, noise=0.01, options=LINEAR),
    "delayed": Case(delayed, noise=0.01, options=ONE_STATE),
    "clipped_sensor": Case(lag, noise=0.01, clip=1.2),
    "drift_30": Case(lag, noise=0.01, drift=0.3, expected="rough"),
    "drift_70": Case(resonance, noise=0.01, drift=0.7, expected="rough"),
    "drift_100": Case(lag, noise=0.01, drift=1.0, expected="rough"),
    "noise_alone": Case(lag, noise=1e6, expected="failed"),
    "drift_alone": Case(lag, drift=1e6, expected="failed"),
    "lno_3_steps": Case(resonance, 0.01, options={"trainer.max_steps": 3}, operator="lno"),
    "lno_60_steps": Case(resonance, 0.01, options={"trainer.max_steps": 60}, operator="lno"),
    "lno_300_steps": Case(resonance, 0.01, options={"trainer.max_steps": 300}, operator="lno"),
}


def run(case: Case, budget: float) -> tuple[float, dict[str, Any]]:
    """Return the model's error against the clean truth on a new input, and the fit's results."""
    rng = np.random.default_rng(0)
    forcing, new = smooth_noise(rng, case.cutoff), smooth_noise(rng, case.cutoff)
    clean = case.plant(forcing)
    spoilt = case.noise * rng.normal(size=STEPS) + case.drift * smooth_noise(rng, 0.005)
    limit = case.clip * clean.std()
    response = np.clip(clean + clean.std() * spoilt, -limit, limit)
    search = {"model.search_budget": budget, "trainer.max_epochs": 3}
    options = (search if case.operator == "picard" else {}) | case.options
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        surrogate = lfno.fit(
            forcing, response, spacing=0.1, operator=case.operator, run_dir=folder, options=options
        )
    with warnings.catch_warnings(action="ignore"):
        error = (surrogate.predict(new[None, None])[0, 0] - case.plant(new))[SETTLED:]
    return float(np.sqrt(np.mean(error**2)) / case.plant(new).std()), surrogate.metrics


def is_right(case: Case, error: float, verdict: str) -> bool:
    """Over 10% off is never good, and within 1% under small white noise always is."""
    if case.expected:
        return verdict == case.expected
    if error <= 0.01 and case.noise <= 0.05 and case.clip == np.inf:
        return verdict == "good"
    return error <= 0.1 or verdict != "good"


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES))
    parser.add_argument("--budget", type=float, default=5.0, help="of each search")
    given, wrong = parser.parse_args(), 0
    print(f"{'case':28}{'true error':>12}{'test/nrmse':>12}  verdict")
    for name in given.names:
        error, metrics = run(CASES[name], given.budget)
        right = is_right(CASES[name], error, metrics["verdict"])
        wrong += not right
        row = f"{name:28}{error:12.2g}{metrics['test/nrmse']:12.2g}  {metrics['verdict']:8}"
        print(row + ("" if right else "WRONG  ") + " ".join(metrics["findings"][:1]), flush=True)
    sys.exit(wrong > 0)


if __name__ == "__main__":
    main()
