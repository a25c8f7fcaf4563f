"""Setting aside the samples that are most sensitive to the weights.

They pass near a separatrix or a resonance, and bend the loss so sharply that they would hold a
descent to tiny steps.
"""

import numpy as np

from lfno.identify.rigs.residuals import Problem
from lfno.identify.rigs.windows import Windows

_CALM_SHARE, _PROBES, _NUDGE = 0.72, 2, 1e-8


def calm_windows(problem: Problem, random: np.random.Generator) -> Windows:
    """Return the windows, with all but the calmest cut off before they can stray."""
    values, windows = problem.pack(), problem.windows
    here, change = problem.evaluate(values), np.zeros(len(windows))
    for _ in range(_PROBES):
        nudged = problem.evaluate(values + _NUDGE * random.normal(size=len(values)))
        change += np.linalg.norm(nudged.residuals - here.residuals, axis=(1, 2))
    change = change * windows.importance
    lengths = windows.lengths.copy()
    lengths[np.argsort(change)[max(1, round(_CALM_SHARE * len(windows))) :]] = 1
    return windows.until(lengths)
