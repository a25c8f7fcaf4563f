"""Grey boxes on public data, and the honesty of their deviations on a Duffing oscillator.

python benchmarks/grey_boxes.py [FOLDER OF THE PUBLIC DATA]
"""

import io
import itertools
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import scipy.signal
from scipy.integrate import solve_ivp

import lfno

TRUTH = {"mass": 2.0, "damping": 1.2, "stiffness": 80.0, "cubic": 300.0}
STEP, TIMES = 0.02, 4000


def duffing(t, y, f, mass=1.0, damping=1.0, stiffness=1.0, cubic=1.0):  # noqa: ANN001, ANN201
    return y[1], (f - damping * y[1] - stiffness * y[0] - cubic * y[0] ** 3) / mass


def emps(t, y, f, mass=30.0, viscous=100.0, dry=10.0, offset=0.0):  # noqa: ANN001, ANN201
    return y[1], (35.15 * f - viscous * y[1] - dry * np.sign(y[1]) - offset) / mass


def bouc_wen(t, y, f, m=4.0, c=4.0, k=2e4, alpha=1e5, gamma=400.0, delta=-500.0):  # noqa: ANN001, ANN201
    x, v, z = y
    return v, (f - c * v - k * x - z) / m, alpha * v - gamma * abs(v) * z - delta * v * abs(z)


def fitted(options: dict[str, Any], **data: Any) -> tuple[lfno.Surrogate, float]:
    """Return a grey box, and the CPU seconds that it took."""
    started, quiet = time.process_time(), io.StringIO()
    with TemporaryDirectory() as folder, redirect_stdout(quiet), redirect_stderr(quiet):
        options = options | {"trainer.logger": False}
        surrogate = lfno.fit(operator="picard", run_dir=f"{folder}/run", options=options, **data)
    return surrogate, time.process_time() - started


def on_duffing() -> None:
    """Guess each constant three times too large or too small, in all 16 ways."""
    random, times = np.random.default_rng(0), STEP * np.arange(TIMES)
    tones, phases = random.uniform(0.5, 15, 100), random.uniform(0, 2 * np.pi, 100)

    def force(t: np.ndarray) -> np.ndarray:
        return 0.4 * np.sin(np.multiply.outer(t, tones) + phases).sum(-1)

    def rate(t: np.ndarray, y: np.ndarray) -> Any:
        return duffing(t, y, force(t), **TRUTH)

    clean = solve_ivp(rate, (0, times[-1]), [0, 0], "DOP853", times, rtol=1e-9, atol=1e-11).y[0]
    noises = itertools.cycle(itertools.product((0.01, 0.05, 0.3), (0.0, 0.9)))
    scores, seconds = [], []
    for factors, (share, colour) in zip(
        itertools.product((3, 1 / 3), repeat=4), noises, strict=False
    ):
        noise = scipy.signal.lfilter([1], [1, -colour], random.normal(size=TIMES))
        guesses = {
            name: x * factor for (name, x), factor in zip(TRUTH.items(), factors, strict=True)
        }
        surrogate, taken = fitted(
            {"operator.physics": duffing, "operator.guesses": guesses},
            forcing=force(times),
            response=clean + share * clean.std() * noise / noise.std(),
            spacing=STEP,
        )
        found = surrogate.estimates
        scores += [(found[name].value - x) / found[name].deviation for name, x in TRUTH.items()]
        seconds.append(taken)
    print(
        f"Duffing: {sum(abs(x) < 3 for x in scores)} of {len(scores)} constants within three "
        f"deviations; RMS {np.sqrt(np.mean(np.square(scores))):.2f} deviations; "
        f"{np.median(seconds):.1f} s a fit, and {seconds[0]:.1f} s for the first"
    )


def on_public_data(folder: str) -> None:
    """Print the constants and the test error."""
    for physics, correction in ((emps, False), (emps, True), (bouc_wen, False)):
        task = physics.__name__
        options = {"operator.physics": physics, "operator.correction": correction}
        surrogate, seconds = fitted(options | {"data.path": f"{folder}/{task}"}, task=task)
        constants = ", ".join(f"{name} {x}" for name, x in surrogate.operator.constants().items())
        error = surrogate.metrics["test/rmse"]
        print(f"{task}, correction {correction}: {constants}; RMSE {error:.3g}; {seconds:.0f} s")


on_duffing()
if sys.argv[1:]:
    on_public_data(sys.argv[1])
