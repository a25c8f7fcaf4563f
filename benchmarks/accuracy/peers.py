"""Linear models to measure against: ARX, and SIPPY's subspace method.

Each tries many sizes, and keeps the one whose free run is closest to the measurements.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import scipy.linalg
import scipy.signal
from numpy.lib.stride_tricks import sliding_window_view
from sippy_unipi import OLSims_methods as sippy

from accuracy.case import Array, Case, Record

ORDERS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 64, 96)
Simulator = Callable[[Record], Array]


class LinearPeer(ABC):
    """A linear model of signals that are centred and of unit deviation."""

    def __init__(self, case: Case) -> None:
        u = np.hstack([record.forcing for record in case.train])
        y = np.hstack([record.response for record in case.train])
        self.centres = u.mean(1, keepdims=True), np.nanmean(y, 1, keepdims=True)
        self.scales = u.std(1, keepdims=True), np.nanstd(y, 1, keepdims=True)
        self.train = list(map(self._scaled, case.train))
        self.validation = list(map(self._scaled, case.validation))
        with np.errstate(all="ignore"):  # Unstable candidates overflow, and lose.
            self.chosen = [self._best(*group) for group in self.candidates()]

    @abstractmethod
    def candidates(self) -> Iterator[tuple[slice, dict[str, Simulator]]]:
        """Yield groups of outputs in their order, each with the models to choose from, by name."""

    def _scaled(self, record: Record) -> Record:
        u = (record.forcing - self.centres[0]) / self.scales[0]
        y = (record.response - self.centres[1]) / self.scales[1]
        return replace(record, forcing=u, response=y, clean=None)

    def _best(self, outputs: slice, models: dict[str, Simulator]) -> tuple[str, Simulator]:
        def mean_square(simulate: Simulator, records: list[Record]) -> float:
            misses = [(simulate(x) - x.response[outputs])[:, x.scored] for x in records]
            return np.nanmean(np.hstack(misses) ** 2)

        def loss(name: str) -> float:
            # A short validation part alone would often pick a model that was lucky on it.
            total = sum(mean_square(models[name], x) for x in (self.validation, self.train))
            return total if np.isfinite(total) else np.inf

        name = min(models, key=loss)
        return name, models[name]

    def predict(self, records: Sequence[Record]) -> list[Array]:
        """Return free runs, from no more outputs than the records allow."""
        runs = [
            np.vstack([simulate(record) for _, simulate in self.chosen])
            for record in map(self._scaled, records)
        ]
        return [self.centres[1] + self.scales[1] * run for run in runs]

    def notes(self) -> dict[str, object]:
        return {"sizes": [name for name, _ in self.chosen]}


def _likeliest_start(seen: Array, miss: Array, covariance: Array, noise: float) -> Array:
    """Return the posterior mean of a start x, given miss = seen @ x + noise."""
    gain = covariance @ seen.conj().T
    return np.linalg.solve(gain @ seen + noise * np.eye(len(gain)), gain @ miss)


def _settled_noise(miss: Array) -> float:
    """Return the variance that a run from rest leaves, once it has had time to forget its start."""
    return np.nanmean(miss[..., miss.shape[-1] // 2 :] ** 2)


class _DifferenceEquation:
    """One output as a weighted sum of its own `past`, the inputs' `taps` and a constant."""

    PRIOR_STATES = 500  # Sampled along the training record, for their covariance.

    def __init__(self, output: int, weights: Array, order: int, train: Record) -> None:
        self.output, self.past, self.constant = output, weights[:order], weights[-1]
        self.taps = weights[order:-1].reshape(len(train.forcing), -1)
        self.denominator, self.lags = np.append(1, -self.past), self.taps.shape[1] - 1
        response = self._from_rest(train)
        # The state is what the signals before a start add to each of its first steps.
        times = np.linspace(self.lags, train.steps, self.PRIOR_STATES).astype(int)
        before = times - 1 - np.arange(self.lags)[:, None]
        factors = [np.pad(self.past, (0, self.lags - order)), *self.taps[:, 1:]]
        pairs = zip(factors, [response, *train.forcing], strict=True)
        states = sum(scipy.linalg.hankel(factor) @ signal[before] for factor, signal in pairs)
        self.covariance = states @ states.T / len(times)
        self.noise = _settled_noise(response - train.response[output])

    def _drive(self, forcing: Array) -> Array:
        pairs = zip(forcing, self.taps, strict=True)
        return self.constant + sum(np.convolve(u, taps)[: len(u)] for u, taps in pairs)

    def _filtered(self, drive: Array) -> Array:
        return scipy.signal.lfilter([1], self.denominator, drive)

    def _from_rest(self, record: Record) -> Array:
        return self._filtered(self._drive(record.forcing))

    def from_estimated_start(self, record: Record) -> Array:
        """Run from the likeliest state, which suits noisy outputs and a long memory."""
        drive, known = self._drive(record.forcing), record.known
        if known:
            seen = self._filtered(np.eye(self.lags, known)).T
            miss = record.response[self.output, :known] - self._filtered(drive[:known])
            start = _likeliest_start(seen, miss, self.covariance, self.noise)
            drive[: self.lags] += start[: record.steps]
        return self._filtered(drive)[None]

    def from_known_outputs(self, record: Record) -> Array:
        """Run on from the known outputs as they were measured, which suits a drifting record."""
        known = record.response[self.output, : record.known]
        state = scipy.signal.lfiltic([1], self.denominator, known[::-1])
        drive = self._drive(record.forcing)[record.known :]
        return np.append(known, scipy.signal.lfilter([1], self.denominator, drive, zi=state)[0])[
            None
        ]


class Arx(LinearPeer):
    """For each output, least squares on its own past and on every input's."""

    MOST_LAGS, MOST_COLUMNS, STEPS_PER_LAG = 128, 800, 6
    DELAYS = (0, 2, 4, 8, 16, 24, 32, 48)  # Further lags of the inputs, which cover a dead time.

    def _triangle(self, lags: int) -> Array:
        """Return the R of a QR of all lagged signals and a constant, for every size to share."""
        triangles = []
        for record in self.train:
            windows = sliding_window_view(np.vstack([record.response, record.forcing]), lags + 1, 1)
            rows = windows[:, :, ::-1].swapaxes(0, 1).reshape(record.steps - lags, -1)
            rows = rows[np.isfinite(rows).all(1)]
            triangles.append(np.linalg.qr(np.column_stack([rows, np.ones(len(rows))]), "r"))
        return np.linalg.qr(np.vstack(triangles), "r")

    def candidates(self) -> Iterator[tuple[slice, dict[str, Simulator]]]:
        inputs, outputs = len(self.train[0].forcing), len(self.train[0].response)
        lags = min(
            self.MOST_LAGS,
            self.MOST_COLUMNS // (inputs + outputs),
            min(record.steps for record in self.train) // self.STEPS_PER_LAG,
        )
        triangle = self._triangle(lags)
        column = np.arange(triangle.shape[1] - 1).reshape(outputs + inputs, lags + 1)
        sizes = [
            (order, delay) for order, delay in product(ORDERS, self.DELAYS) if order + delay <= lags
        ]
        for output in range(outputs):
            models = {}
            for order, delay in sizes:
                own, driving = column[output, 1 : order + 1], column[outputs:, : order + delay + 1]
                regressors = triangle[:, [*own, *driving.ravel(), -1]]
                weights = np.linalg.lstsq(regressors, triangle[:, column[output, 0]])[0]
                model = _DifferenceEquation(output, weights, order, self.train[0])
                name = f"{order} poles, {order + delay} lags"
                models[f"{name}, estimated start"] = model.from_estimated_start
                models[f"{name}, measured start"] = model.from_known_outputs
            yield slice(output, output + 1), models


class _StateSpace:
    """x' = A x + B u and y = C x + D u, in modal form, with a start from the known outputs."""

    def __init__(self, matrices: Array, order: int, train: Record) -> None:
        a, b = np.hsplit(matrices[:order], [order])
        c, self.d = np.hsplit(matrices[order:], [order])
        poles, vectors = np.linalg.eig(a)
        self.poles = poles / np.maximum(abs(poles), 1)  # An integrator lands just outside.
        self.b, self.c = np.linalg.solve(vectors, b), c @ vectors
        states, response = self._from_rest(train)
        self.covariance = states @ states.conj().T / train.steps
        self.noise = _settled_noise(response - train.response)

    def _from_rest(self, record: Record) -> tuple[Array, Array]:
        drives = zip(self.poles, self.b @ record.forcing, strict=True)
        states = np.array([scipy.signal.lfilter([0, 1], [1, -pole], x) for pole, x in drives])
        return states, (self.c @ states).real + self.d @ record.forcing

    def __call__(self, record: Record) -> Array:
        """Run from the likeliest state, with the training states as its prior."""
        _, response = self._from_rest(record)
        decays = np.vander(self.poles, record.steps, increasing=True)
        seen = (self.c[:, None] * decays[:, : record.known].T).reshape(-1, len(self.poles))
        miss = (record.response - response)[:, : record.known].ravel()
        start = _likeliest_start(seen, miss, self.covariance, self.noise)
        return response + ((self.c * start) @ decays).real


class Subspace(LinearPeer):
    """N4SID and CVA, over several horizons and orders."""

    HORIZONS, WEIGHTINGS = (5, 10, 20, 40, 80), ("N4SID", "CVA")
    MOST_STEPS, MOST_ROWS = 40_000, 600  # Of the Hankel matrices, whose SVDs take the time.
    STEPS_PER_ROW = 4

    def _one_record(self) -> Record:
        """Join the end of each training record, without its gaps, since SIPPY takes just one."""
        share = self.MOST_STEPS // len(self.train)
        u = np.hstack([record.forcing[:, -share:] for record in self.train])
        y = np.hstack([record.response[:, -share:] for record in self.train])
        measured = np.isfinite(y).all(0)
        return Record(u[:, measured], y[:, measured])

    def candidates(self) -> Iterator[tuple[slice, dict[str, Simulator]]]:
        record, models = self._one_record(), {}
        u, y = record.forcing, record.response
        most_rows = min(self.MOST_ROWS, record.steps / self.STEPS_PER_ROW)
        for horizon, weighting in product(self.HORIZONS, self.WEIGHTINGS):
            if horizon * (len(u) + len(y)) > most_rows:
                break
            # SIPPY's `system_identification` would repeat this decomposition for each order.
            decomposition = sippy.SVD_weighted(y, u, horizon, len(y), weighting)
            sizes = len(y), len(u), horizon, record.steps - 2 * horizon + 1
            for order in (order for order in ORDERS if order < horizon * len(y)):
                _, _, matrices, *_ = sippy.algorithm_1(y, u, *sizes, *decomposition, 0, order, True)
                name = f"{order} states, {weighting} over {horizon} steps"
                models[name] = _StateSpace(matrices, order, record)
        yield slice(None), models
