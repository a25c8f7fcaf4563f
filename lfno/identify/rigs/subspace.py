"""Linear models of every order from one decomposition, after Larimore's subspace method."""

from collections.abc import Sequence

import numpy as np
import scipy.linalg

from lfno.identify.effort import Effort
from lfno.identify.rigs.modes import Modes, Series

_LONGEST_HORIZON = 100
_MOST_COLUMNS = 1000  # Of the Hankel matrix, which bounds the time for many channels.
_ROWS_A_COLUMN = 4
_RIDGE = 1e-11  # Lets a band-limited input, whose lags depend on each other, be inverted.


class Subspace:
    """The state is what in the past best predicts the future outputs, given the future inputs."""

    def __init__(self, series: Sequence[Series], horizon: int, effort: Effort) -> None:
        self.inputs, self.outputs = series[0].inputs.shape[1], series[0].outputs.shape[1]
        channels = self.inputs + self.outputs
        width = 2 * horizon * channels
        gram, sums, count = np.zeros((width, width)), np.zeros(width), 0
        for inputs, outputs in series:
            if len(outputs) >= 2 * horizon:
                flat = np.hstack([inputs, outputs]).ravel()
                rows = np.lib.stride_tricks.sliding_window_view(flat, width)[::channels].copy()
                gram, sums, count = gram + rows.T @ rows, sums + rows.sum(0), count + len(rows)
        effort.charge(count * width * (2e-9 + 3e-11 * width) + 2e-10 * width**3)
        gram -= np.outer(sums, sums) / count
        self.gram = gram + (_RIDGE * np.trace(gram) / width + 1e-100) * np.eye(width)
        self.columns = np.arange(width).reshape(2 * horizon, channels)
        past, future = self.columns[:horizon].ravel(), self.columns[horizon:]
        order = np.concatenate([future[:, : self.inputs].ravel(), past])
        targets = future[:, self.inputs :].ravel()
        factor = np.linalg.cholesky(self.gram[np.ix_(order, order)])
        scores = scipy.linalg.solve_triangular(
            factor, self.gram[np.ix_(order, targets)], lower=True
        )
        directions = np.linalg.svd(scores[-len(past) :], full_matrices=False)[0]
        own = factor[-len(past) :, -len(past) :]
        self.to_state = scipy.linalg.solve_triangular(own.T, directions).T

    @staticmethod
    def longest_horizon(series: Sequence[Series]) -> int:
        """Return how many samples of past, and of future, the data can support."""
        channels = series[0].inputs.shape[1] + series[0].outputs.shape[1]
        lengths = [len(x.outputs) for x in series]
        columns = min(_MOST_COLUMNS, sum(lengths) // _ROWS_A_COLUMN)
        return max(min(_LONGEST_HORIZON, columns // (2 * channels), max(lengths) // 4), 1)

    @property
    def highest_order(self) -> int:
        """The most states that the horizon can show."""
        return len(self.to_state)

    def modes(self, order: int) -> Modes:
        """Regress the next state, and the outputs, on the state and the inputs."""
        horizon, select = len(self.columns) // 2, np.eye(len(self.gram))
        state = self.to_state[:order] @ select[self.columns[:horizon].ravel()]
        following = self.to_state[:order] @ select[self.columns[1 : horizon + 1].ravel()]
        inputs, outputs = np.split(select[self.columns[horizon]], [self.inputs])
        given, wanted = np.vstack([state, inputs]), np.vstack([following, outputs])
        weighted = given @ self.gram
        system = np.linalg.solve(weighted @ given.T, weighted @ wanted.T).T
        poles, vectors = np.linalg.eig(system[:order, :order])
        drives = np.linalg.pinv(vectors) @ system[:order, order:]
        readouts, kept = system[order:, :order] @ vectors, poles.imag >= 0
        poles = poles.astype(complex)
        return Modes(poles[kept], drives[kept], readouts[:, kept], system[order:, order:])
