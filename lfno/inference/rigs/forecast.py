"""Forecasts: the observer's estimate at each time, run freely for some steps."""

from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import pad

from lfno.core.grid import Spacing
from lfno.data import MAX_VALUES
from lfno.dynamics.forecasting import ahead
from lfno.dynamics.marching import march
from lfno.dynamics.observer import SURPRISING, Track, observe
from lfno.errors import InputError
from lfno.inference.checks import check_measured
from lfno.inference.layout import as_array
from lfno.inference.rigs.plant import Plant

if TYPE_CHECKING:
    from lfno.inference.surrogate import Surrogate

_MOST_STEPS = 10**10  # A horizon from every time. Even a small model takes minutes over so many.


def forecast(
    surrogate: "Surrogate",
    given: dict[str, Tensor],
    measured: Tensor,
    horizon: int,
    spacing: Spacing | None,
) -> np.ndarray:
    """See `Surrogate.forecast`."""
    if not surrogate.traits.has_observer:
        raise surrogate.no_observer()
    if not isinstance(horizon, Integral) or horizon < 1:
        raise InputError(f"`horizon` must be a whole number of steps, at least 1; got {horizon!r}.")
    steps = measured.shape[2] if "forcing" not in given and measured.ndim == 3 else None
    (length,), spacing = surrogate.grid_for(given, steps, spacing)
    batch, spec = len(next(iter(given.values()))), surrogate.spec
    check_measured(measured, batch, spec.channels("response"), length)
    if (marched := batch * length * horizon) > _MOST_STEPS and horizon < length:
        raise InputError(
            f"This forecast would take {marched:,} steps, and the limit is {_MOST_STEPS:,}. "
            "Cut the record, or choose a shorter `horizon`."
        )
    measured = pad(measured, (0, length - measured.shape[2]), value=torch.nan)
    (response,) = forecasts(surrogate, given, measured, spacing[0], [int(horizon)])
    surrogate.vet(given, response.to(measured.device), spacing, warn=True)
    return as_array(response, spec.names["response"])


@torch.no_grad()
def forecasts(
    surrogate: "Surrogate",
    given: dict[str, Tensor],
    measured: Float[Tensor, "batch output time"],
    step: float,
    horizons: Sequence[int],
) -> Float[Tensor, "horizon batch output time"]:
    """Return, for each time, the prediction from readings at least so many steps old."""
    plant = Plant(surrogate, step)
    if (size := measured.shape[2] * (plant.size + plant.noise.colour.size)) > MAX_VALUES:
        raise InputError(
            f"This forecast would keep {size:,} values, and the limit is {MAX_VALUES:,}. Cut the "
            "record, or give a stream the readings piece by piece."
        )
    signal, apart = surrogate.encode(given, (measured.shape[2],))
    drives = plant.operator.drive(signal.cpu().double(), step).contiguous().numpy()
    readings = surrogate.normalisers["response"].encode(measured.cpu().double()).mT.contiguous()
    starts = plant.start(signal, **apart)
    by_member = [
        np.stack(
            [
                _of_one(plant, k, *x, horizons)
                for x in zip(starts, drives, readings.numpy(), strict=True)
            ]
        )
        for k in range(len(plant.models))
    ]
    median = plant.operator.median_of(list(map(torch.from_numpy, by_member)))
    return torch.stack([surrogate.decode(each.mT, given) for each in median.unbind(1)])


def _of_one(
    plant: Plant,
    member: int,
    starts: Float[np.ndarray, "member filter"],
    drive: np.ndarray,
    readings: Float[np.ndarray, "time output"],
    horizons: Sequence[int],
) -> Float[np.ndarray, "horizon time output"]:
    """Forecast one record with one member."""
    model, noise, substeps, length = (
        plant.models[member],
        plant.noise,
        plant.substeps,
        len(readings),
    )
    state = starts[member].copy()
    covariance = noise.first_covariance(member, known=plant.start_is_known)
    track = Track(np.empty_like(readings), np.empty((length, len(state))), np.empty((0, 0)))
    observe(model, noise, member, SURPRISING, state, covariance, drive, substeps, readings, track)
    # Until the first reading is old enough, there is only the free run.
    _, free = march(model, starts[None, member, : plant.size], drive[None])
    results = np.repeat(free[:, ::substeps], len(horizons), axis=0)
    if reached := [horizon for horizon in horizons if horizon < length]:
        padded = np.pad(drive, ((0, max(reached) * substeps), (0, 0), (0, 0)), mode="edge")
        origins = np.arange(length - min(reached))
        later = ahead(model, noise.colour, track.states, padded, substeps, origins, reached)
        for index, horizon in enumerate(reached):
            results[horizons.index(horizon), horizon:] = later[: length - horizon, index]
    return results
