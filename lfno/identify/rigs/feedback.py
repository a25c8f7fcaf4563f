"""Telling whether a record was taken in a closed loop."""

from collections.abc import Sequence

import numpy as np
import scipy.special

from lfno.identify.evidence import FALSE_ALARMS
from lfno.identify.rigs.modes import Series

_INPUT_LAGS, _OUTPUT_LAGS, _ROWS_A_COLUMN, _MOST_COLUMNS = 64, 4, 10, 400
# Outputs help a little to predict any input, as a summary of its distant past. A controller makes
# them explain this share of what is new in it,
_ANSWERED = 0.2
_AUDIBLE = 1e-5  # and this share of its whole variance.


def in_a_closed_loop(series: Sequence[Series]) -> bool:
    """Granger's test: whether earlier outputs predict an input, beyond what earlier inputs do."""
    inputs, outputs = series[0].inputs.shape[1], series[0].outputs.shape[1]
    columns = min(_MOST_COLUMNS, max(len(x.outputs) for x in series) // _ROWS_A_COLUMN)
    lags = min(_INPUT_LAGS, columns // max(inputs, 1))
    if not inputs or lags < _OUTPUT_LAGS:
        return False
    blocks = []
    for u, y in (x for x in series if len(x.outputs) > lags):
        u_lags, y_lags = (np.lib.stride_tricks.sliding_window_view(x, lags + 1, 0) for x in (u, y))
        parts = u_lags[..., :-1], y_lags[..., -1 - _OUTPUT_LAGS : -1], u_lags[..., -1]
        blocks.append(np.hstack([part.reshape(len(part), -1) for part in parts]))
    rows = np.vstack(blocks)
    covariance = np.cov(rows.T)
    factor = np.linalg.cholesky(
        covariance + 1e-10 * (np.trace(covariance) + 1) * np.eye(len(rows.T))
    )
    squares = factor[-inputs:, inputs * lags :] ** 2
    new, answered = squares.sum(1), squares[:, :-inputs].sum(1)
    chance = scipy.special.chdtri(outputs * _OUTPUT_LAGS, FALSE_ALARMS / inputs) / len(rows)
    audible = answered > _AUDIBLE * np.diag(covariance)[-inputs:]
    return bool((audible & (answered > (_ANSWERED + chance) * new)).any())
