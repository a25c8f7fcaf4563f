"""Whether the error bars hold, and how forecasts compare with the best there can be.

python benchmarks/error_bars.py draws [--draws 50]
python benchmarks/error_bars.py measured --data FOLDER
"""

import argparse
import io
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.signal
from accuracy import catalogue
from accuracy.case import Case, Record, stack
from accuracy.fitting import Fitted

import lfno

STEP, LENGTH, FREQUENCY, DAMPING = 0.1, 2000, 2.0, 0.1
LEVEL, HORIZONS, SETTLED = 0.9, (1, 10), 100
SMALL_SEARCH = {"model.search_budget": 3}
MEASURED = "silverbox", "wiener_hammerstein", "cascaded_tanks"
SHORT_FITS = {"picard": {"model.search_budget": 30}, "lfno": {"trainer.max_epochs": 8}}
ARX_LAGS = 10

_A, _B, *_ = scipy.signal.cont2discrete(
    scipy.signal.tf2ss([FREQUENCY**2], [1, 2 * DAMPING * FREQUENCY, FREQUENCY**2]), STEP
)
_C = np.array([[0, FREQUENCY**2]])


class Noise(NamedTuple):
    """x ← a x + b w and v = c x + sensor · e, for white w and e of variance 1."""

    a: np.ndarray
    b: np.ndarray
    c: np.ndarray
    sensor: float

    def draw(self, random: np.random.Generator) -> np.ndarray:
        """Return one record of it, in its steady state."""
        system = self.a, self.b, self.c, 0, STEP
        coloured = scipy.signal.dlsim(system, random.normal(size=2 * LENGTH))[1][LENGTH:, 0]
        return coloured + self.sensor * random.normal(size=LENGTH)

    def kalman_errors(self, values: np.ndarray, horizon: int) -> np.ndarray:
        """Return the errors of the true Kalman filter, so many steps ahead."""
        a, b, c, sensor = self
        p = scipy.linalg.solve_discrete_are(a.T, c.T, b @ b.T, sensor**2)
        gain = a @ p @ c.T / (c @ p @ c.T + sensor**2)
        readout = c @ np.linalg.matrix_power(a, horizon - 1)
        ahead = scipy.signal.dlsim((a - gain @ c, gain, readout, 0, STEP), values)[1][:, 0]
        return values - np.pad(ahead, (horizon - 1, 0))[:LENGTH]


NOISES = {
    "white": Noise(np.zeros((1, 1)), np.zeros((1, 1)), np.ones((1, 1)), 0.07),
    "coloured": Noise(np.array([[0.9]]), np.array([[0.03]]), np.ones((1, 1)), 0.01),
    "unmeasured force": Noise(_A, 0.1 * _B, _C, 0.02),
}


def draws(count: int, noises: list[str]) -> None:
    """Fit one resonance under each draw of noise, and test on a fresh record."""
    for name in noises:
        results = np.array([_draw(NOISES[name], seed) for seed in range(count)])
        covered, frequency, damping, *ratios = results.mean(0)
        forecasts = zip(HORIZONS, ratios, results[:, 3:].max(0), strict=True)
        print(
            f"{name}: intervals hold {covered:.1%}; two deviations hold the frequency in "
            f"{frequency:.0%} and the damping in {damping:.0%} of {count} draws;",
            "error over Kalman's:",
            ", ".join(f"{k} ahead {mean:.3f} (at worst {most:.3f})" for k, mean, most in forecasts),
            flush=True,
        )


def _draw(noise: Noise, seed: int) -> list[float]:
    random = np.random.default_rng(seed)
    forcings, noises = random.normal(size=(2, LENGTH)), [noise.draw(random) for _ in range(2)]
    clean = [scipy.signal.dlsim((_A, _B, _C, 0, STEP), x)[1][:, 0] for x in forcings]
    (forcing, fresh), (response, measured) = forcings, np.add(clean, noises)
    options = SMALL_SEARCH | {"trainer.logger": False, "seed_everything": seed}
    with tempfile.TemporaryDirectory() as folder, _silence():
        surrogate = lfno.fit(
            forcing, response, spacing=STEP, operator="picard", run_dir=folder, options=options
        )
    inputs = {"forcing": fresh[None, None], "measured": measured[None, None]}
    low, high = surrogate.interval(inputs["forcing"], level=LEVEL)
    results = [np.mean(((low <= measured) & (measured <= high))[..., SETTLED:])]
    estimates = surrogate.estimates
    for name, truth in ("frequency 1", FREQUENCY), ("damping 1", DAMPING):
        results.append(abs(estimates[name].value - truth) < 2 * estimates[name].deviation)
    for horizon in HORIZONS:
        errors = surrogate.forecast(**inputs, horizon=horizon)[0, 0] - measured
        best = noise.kalman_errors(noises[1], horizon)
        results.append(_rms(errors[SETTLED:]) / _rms(best[SETTLED:]))
    return results


def measured(folder: Path) -> None:
    """Fit public records, and test on their official test records."""
    for name in MEASURED:
        case = catalogue.load(name, folder)
        for operator, options in SHORT_FITS.items():
            with tempfile.TemporaryDirectory() as run, _silence():
                surrogate = Fitted(case, operator, 0, Path(run), options).surrogate
            report(name, case, surrogate)


def report(name: str, case: Case, surrogate: lfno.Surrogate) -> None:
    """Print the share that each test's interval holds, and the errors of any forecasts."""
    for test, (record,) in case.tests.items():
        inputs: dict[str, Any] = stack([record], "forcing")
        truth, scored = record.response[None], (..., record.scored)
        start = {"measured": truth[..., : record.known]} if surrogate.takes_measured else {}
        low, high = surrogate.interval(**inputs, **start, level=LEVEL)
        held, width = ((low <= truth) & (truth <= high))[scored].mean(), (high - low)[scored].mean()
        error = _rms((surrogate.predict(**inputs, **start) - truth)[scored])
        cells = [f"holds {held:.1%}, half width {width / 2:.3g}, free run {error:.3g}"]
        for horizon in HORIZONS if surrogate.traits.has_observer else ():
            ours = surrogate.forecast(**inputs, measured=truth, horizon=horizon) - truth
            linear = _arx_errors(case.train, record, horizon)
            cells.append(
                f"{horizon} ahead {_rms(ours[scored]):.3g} (ARX {_rms(linear[scored]):.3g})"
            )
        print(f"{name} {test}, {surrogate.blueprint.kind.__name__}:", "; ".join(cells), flush=True)


def _arx_errors(train: list[Record], test: Record, horizon: int) -> np.ndarray:
    """Regress each output directly on the inputs, and on the outputs that are old enough."""

    def regressors(record: Record) -> np.ndarray:
        inputs = [np.roll(record.forcing, lag, 1) for lag in range(horizon + ARX_LAGS)]
        outputs = [np.roll(record.response, horizon + lag, 1) for lag in range(ARX_LAGS)]
        return np.vstack([*inputs, *outputs, np.ones(record.steps)]).T

    first = horizon + ARX_LAGS
    rows = np.vstack([regressors(record)[first:] for record in train])
    weights = np.linalg.lstsq(rows, np.vstack([record.response.T[first:] for record in train]))[0]
    errors = (regressors(test) @ weights).T - test.response
    errors[:, :first] = np.nan
    return errors


def _rms(errors: np.ndarray) -> float:
    return float(np.sqrt(np.nanmean(errors**2)))


@contextmanager
def _silence() -> Iterator[None]:
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        yield


def main() -> None:
    """Run one of the two studies."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study", choices=["draws", "measured"])
    parser.add_argument("--draws", type=int, default=50)
    parser.add_argument("--noises", nargs="+", choices=NOISES, default=list(NOISES))
    parser.add_argument("--data", type=Path, default=Path("data"), help="the public data sets")
    given = parser.parse_args()
    warnings.simplefilter("ignore", lfno.ExtrapolationWarning)
    if given.study == "draws":
        draws(given.draws, given.noises)
    else:
        measured(given.data)


if __name__ == "__main__":
    main()
