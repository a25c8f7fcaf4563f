"""The observer's noise model: whichever of a few candidates forecasts the data best.

Noise on the outputs is an autoregression of the free run's residual, or is white. Noise on the
states either acts where the inputs and the units do, or is shaped like the states themselves.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
import torch

from lfno.dynamics.estimation import estimate_start
from lfno.dynamics.forecasting import ahead
from lfno.dynamics.marching import march, seconds_a_step
from lfno.dynamics.observer import Disturbances, Track, observe
from lfno.identify.rigs.autoregression import Autoregression
from lfno.identify.rigs.records import Record
from lfno.inference.rigs.plant import Plant

_LONGEST, _MOST_TIMES = 2**13, 2**15  # Of one record, and of all that the residual is taken on.
_SECONDS_A_TRIAL, _FEWEST_TIMES = 0.02, 512
_HORIZONS = 1, 2, 4, 8, 16, 32  # A candidate's score is its mean log error at these.
_ORIGINS_APART = 7  # For all but the first horizon.
_SETTLING = 0.1  # The share of a record in which the filter is still finding the state.
_SIZES = 1e-4, 1e-2, 1.0, 1e2  # Of the noise on the states, over the residual's variance.
_FINER = 10.0, 3.0  # Factors by which the best size is then moved, either way.
_WORTH_IT = 2e-3  # What noise on the states must gain.
_WIDENED = 4.0  # A record may start in a state that is rarer than those visited.
_LEAST_VARIANCE = 1e-4  # Of the prior in any direction, beside its largest.
_RUNAWAY = 1e3  # On the unit scale.
_TINY = 1e-30


@dataclass
class _Run:
    """A record laid out for the kernels."""

    drive: np.ndarray
    readings: np.ndarray
    """(time, output), those that lead in included."""
    counted: np.ndarray
    starts: np.ndarray
    """(member, state)"""
    known: np.ndarray


class _Trial(NamedTuple):
    score: float
    excess: float
    """The errors' variance, over what the filter expected."""
    noise: Disturbances


def disturbances(plant: Plant, records: Sequence[Record]) -> Disturbances:
    """Fit the noise model to the first of some records, for as long as the work allows."""
    runs = [_laid_out(plant, record) for record in _first(records, _MOST_TIMES)]
    shapes = [_shapes(plant, member, runs) for member in range(len(plant.models))]
    centre, prior, pushes = map(np.array, zip(*shapes, strict=True))
    coloured = Autoregression.of(_residuals(plant, runs))
    variances = np.diag(coloured.innovations)[:, None].copy()
    white = Autoregression(0 * variances, coloured.innovations, variances)
    size = coloured.lingering[:, 0].mean()
    times = _SECONDS_A_TRIAL / _seconds_a_time(plant, coloured.colour.size)
    trials = [_laid_out(plant, x) for x in _first(records, max(int(times), _FEWEST_TIMES))]

    def tried(noise: Disturbances) -> _Trial:
        return _Trial(*_score(plant, noise, trials), noise)

    plain = tried(Disturbances(centre, prior, 0 * prior, *coloured))
    candidates = [
        tried(Disturbances(centre, prior, share * size * shape, *outputs))
        for outputs, shape, share in product((coloured, white), (pushes, prior), _SIZES)
    ]
    best = min(candidates, key=lambda trial: trial.score)
    for factor in _FINER:
        process = best.noise.process
        nearby = [best.noise._replace(process=x) for x in (process * factor, process / factor)]
        best = min(best, *map(tried, nearby), key=lambda trial: trial.score)
    _, excess, noise = best if best.score < plain.score - _WORTH_IT else plain
    # The forecasts fix the ratios of the variances, and the errors' size then fixes their scale.
    scaled = {x: excess * getattr(noise, x) for x in ("process", "innovations", "lingering")}
    return noise._replace(**scaled)


def _first(records: Sequence[Record], times: int) -> list[Record]:
    """Return records, or their beginnings, that have about so many times in all."""
    kept = []
    for record in records:
        first = int(np.isnan(record.outputs).all(1).argmin())
        kept.append(record.between(0, first + min(_LONGEST, max(times, _FEWEST_TIMES))))
        if (times := times - (len(kept[-1]) - first)) <= 0:
            break
    return kept


@torch.no_grad()
def _laid_out(plant: Plant, record: Record) -> _Run:
    drive = plant.operator.drive(torch.from_numpy(record.inputs.T)[None], plant.step)[0]
    starts = [x.start.cpu().double().numpy() @ record.initial for x in plant.operator.members]
    readings = record.outputs.copy()
    readings[: len(record.known)] = record.known[: len(record)]
    counted = ~np.isnan(record.outputs)
    return _Run(drive.contiguous().numpy(), readings, counted, np.array(starts), record.known)


def _shapes(plant: Plant, member: int, runs: list[_Run]) -> tuple[np.ndarray, ...]:
    """Return a member's centre and prior, and the covariance of what moves it in a step."""
    model, visited, pushes = plant.models[member], [], []
    transition = plant.transition(member)
    for run in runs:
        states = march(model, run.starts[None, member], run.drive[None])[0][0, :: plant.substeps]
        states = states[(np.abs(states) < _RUNAWAY * (1 + np.abs(states[0]).max())).all(1)]
        visited.append(states)
        pushes.append(states[1:] - states[:-1] @ transition.T)
    spread, pushed = (_covariance(np.vstack(each)) for each in (visited, pushes))
    floor = _LEAST_VARIANCE * (np.diag(spread).max() or 1.0)
    centre = np.vstack([runs[0].starts[member], *visited]).mean(0)
    return centre, _WIDENED * spread + floor * np.eye(plant.size), pushed


def _covariance(rows: np.ndarray) -> np.ndarray:
    centred = rows - rows.sum(0) / max(len(rows), 1)
    return centred.T @ centred / max(len(rows), 1)


def _residuals(plant: Plant, runs: list[_Run]) -> np.ndarray:
    """Return the first member's (run, time, output) errors in a free run."""
    model, substeps = plant.models[0], plant.substeps
    longest = max(len(run.readings) for run in runs)
    residuals = np.full((len(runs), longest, len(model.readout)), np.nan)
    for own, run in zip(residuals, runs, strict=True):
        errors = plant.operator.errors
        start = estimate_start(model, run.starts[0], run.drive, run.known, substeps, errors)
        error = run.readings - march(model, start[None], run.drive[None])[1][0, ::substeps]
        own[: len(error)] = np.where(run.counted & (np.abs(error) < _RUNAWAY), error, np.nan)
    return residuals


def _seconds_a_time(plant: Plant, lags: int) -> float:
    """Return about how long a trial takes for each time, from measured rates."""
    stepping = seconds_a_step(plant.models[0]) * plant.substeps * (10 + 2 * plant.size)
    return stepping + 2e-9 * (plant.size + lags) ** 2


def _score(plant: Plant, noise: Disturbances, runs: list[_Run]) -> tuple[float, float]:
    """Return the first member's mean log error, and its errors' variance over that expected."""
    model, substeps = plant.models[0], plant.substeps
    squares: list[list[np.ndarray]] = [[] for _ in _HORIZONS]
    ratios = []
    for run in runs:
        length, state = len(run.readings), np.pad(run.starts[0], (0, noise.colour.size))
        covariance = noise.first_covariance(0, known=plant.start_is_known)
        predictions, variances = np.full((2, *run.readings.shape), np.nan)
        track = Track(predictions, np.empty((length, len(state))), variances)
        # The scale of the noise is not known yet, so no error can be called surprising.
        observe(
            model, noise, 0, np.inf, state, covariance, run.drive, substeps, run.readings, track
        )
        settled = int(_SETTLING * length)
        targets = np.where(run.counted, run.readings, np.nan)
        squares[0].append(_squares(predictions, targets)[settled:])
        ratios.append(squares[0][-1] / variances[settled:])
        origins = np.arange(settled, length - _HORIZONS[-1], _ORIGINS_APART)
        later = ahead(model, noise.colour, track.states, run.drive, substeps, origins, _HORIZONS)
        for index, horizon in enumerate(_HORIZONS[1:], start=1):
            squares[index].append(_squares(later[:, index], targets[origins + horizon]))
    means = np.ma.array([np.ma.masked_invalid(np.vstack(each)).mean(0) for each in squares])
    excess = np.ma.masked_invalid(np.vstack(ratios)).mean()
    return float(np.ma.filled(np.ma.log(means + _TINY).mean() / 2, 0)), float(
        np.ma.filled(excess, 1)
    )


def _squares(forecasts: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the squared errors, which are NaN only where nothing was measured."""
    return (np.nan_to_num(forecasts, nan=_RUNAWAY).clip(-_RUNAWAY, _RUNAWAY) - targets) ** 2
