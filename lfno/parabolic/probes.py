"""The initial states that a construction is measured on: the hardest that the unit ball holds."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor


def probes(grid: Sequence[int], *, nonnegative: bool) -> Tensor:
    """Return (probe, 1, *grid): constants, a checkerboard, and jumps and waves of every width."""
    rng = np.random.default_rng(0)
    states: list[np.ndarray] = [np.ones(grid), -np.ones(grid), (-1.0) ** np.indices(grid).sum(0)]
    states += [rng.choice([-1.0, 1.0], grid) for _ in range(3)]
    for width in np.geomspace(0.7, max(grid) / 6, 5):
        smooth = gaussian_filter(rng.normal(size=grid), width)
        smooth -= smooth.mean()
        states += [np.sign(smooth), smooth / np.abs(smooth).max()]
    stacked = torch.tensor(np.array(states))[:, None]
    return (stacked + 1) / 2 if nonnegative else stacked
