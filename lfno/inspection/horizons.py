"""How a forecast's error grows with its horizon."""

import numpy as np
import torch
from jaxtyping import Float
from matplotlib.figure import Figure
from torch import Tensor

from lfno.data import INPUTS, Samples, Trajectories
from lfno.inference.rigs.forecast import forecasts
from lfno.inference.surrogate import Surrogate
from lfno.reporting.plots import MAX_CHANNELS_SHOWN, label, panels

_MOST_SAMPLES, _MOST_TIMES = 8, 2**12  # The times are of all samples together.
_FURTHEST, _HORIZONS = 128, 15


@torch.no_grad()
def plot_horizons(surrogate: Surrogate, samples: Samples, step: float) -> Figure:
    """Draw each output's error beside that of a free run, and of repeating the last reading."""
    data = samples[:_MOST_SAMPLES]
    lead_in = int(data.counted.any(1).any(0).int().argmax())
    data = data.in_time(slice(lead_in + _MOST_TIMES // len(data)))
    furthest = max(min(_FURTHEST, (data.response.shape[2] - lead_in) // 4), 1)
    horizons = np.unique(np.geomspace(1, furthest, _HORIZONS).round().astype(int)).tolist()
    ahead = forecasts(surrogate, data.tensors(INPUTS), data.response, step, horizons)
    errors = np.array([_errors(each, data, furthest) for each in ahead])
    held = np.array([_errors(data.response.roll(k, 2), data, furthest) for k in horizons])
    free = _errors(surrogate.respond(data, (step,)), data, furthest)
    spec = surrogate.spec
    names = spec.names["response"][:MAX_CHANNELS_SHOWN]
    figure, rows = panels(len(names), 1, (6.5, 3.5))
    for output, ((axes,), name) in enumerate(zip(rows, names, strict=True)):
        axes.loglog(horizons, errors[:, output], "o-", markersize=4, label="forecast")
        axes.loglog(horizons, held[:, output], ":", color="0.4", label="the last reading")
        axes.axhline(free[output], color="C1", linestyle="--", label="free run")
        axes.set(ylabel=label(f"RMS error of {name}", spec.units, "response", output))
        axes.grid(alpha=0.3)
    rows[0, 0].legend()
    rows[-1, 0].set(xlabel="horizon (steps)")
    return figure


def _errors(prediction: Tensor, data: Trajectories, first: int) -> Float[np.ndarray, " output"]:
    """Return the RMS errors, from the first time that every horizon has a reading for."""
    squares = torch.where(data.counted, prediction - data.response, torch.nan).square()
    return squares[:, :, first:].nanmean((0, 2)).sqrt().numpy()
