"""Fitting on more of the samples, once a model is good enough for its stride to matter."""

from dataclasses import replace

import numpy as np

from lfno.identify.rigs.fitter import Fit, Fitter
from lfno.identify.rigs.residuals import BLOWN_UP
from lfno.identify.rigs.windows import thinned

_UNRESOLVED = 0.3  # The stride is halved if that moves the outputs by this share of the error.


def resolved(fitter: Fitter, fit: Fit) -> Fit:
    """Halve the stride for as long as the integrator accounts for much of the error."""
    while fit.stride > 1 and fit.evidence.validation > fitter.tolerance:
        if not _share_of_the_stride(fitter, fit) > _UNRESOLVED:
            break
        fit = fitter.fit(fit.model, fit.starts, fit.stride // 2)
    return fit


def _share_of_the_stride(fitter: Fitter, fit: Fit) -> float:
    """Return how far half the stride moves the outputs, over their error."""
    coarse, fine = fitter.simulate(fit), fitter.simulate(replace(fit, stride=fit.stride // 2))
    changes = np.zeros(coarse.misfit.shape)
    for window, length in enumerate(fine.problem.windows.lengths):
        outputs = fine.outputs[window, :length]
        finer = thinned(outputs, 2) if fitter.own_starts else outputs[::2]
        times = min(len(finer), changes.shape[1])
        changes[window, :times] = finer[:times] - coarse.outputs[window, :times]
    changes = np.nan_to_num(changes * coarse.problem.seen).clip(-BLOWN_UP, BLOWN_UP)
    sizes = np.sqrt((changes**2).sum(1) / coarse.problem.counts)
    # The typical window decides, since a chaotic one is moved by anything.
    return float(np.median(sizes / (coarse.errors + np.finfo(float).tiny)))
