"""Between the search's models and `lfno.Picard`."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse.csgraph
import torch

from lfno.data import DataSpec
from lfno.dynamics.picard import UNLIMITED, Picard, units_of
from lfno.identify.rigs.blocks import Block, Free, Integrator, Lag, Oscillator
from lfno.identify.rigs.model import Model, Sampling
from lfno.identify.rigs.residuals import BLOWN_UP, Simulation
from lfno.inference.blueprint import Blueprint
from lfno.inference.surrogate import Surrogate

_REACH = 3.0  # A unit's reach, over its largest argument in training.


def given_options(blueprint: Blueprint, bare: Picard, step: float) -> dict[str, Any]:
    """Return the options that the user fixed, with times in samples and units as elements."""
    given = {name: value for name, value in blueprint.options.items() if value is not None}
    if "units" in given:
        given["units"] = list(units_of(given["units"]))
    if "delay" in given:
        given["delay"] = bare.delays / step
    if "max_step" in given:
        given["max_step"] /= step
        given["substeps"] = bare.substeps(step)
    return given


def surrogate_of(
    members: Sequence[Simulation], blueprint: Blueprint, spec: DataSpec, step: float
) -> Surrogate:
    """Return the surrogate of some models of one form, from their simulations of training data."""
    model, windows = members[0].model, members[0].problem.windows
    lags = step * np.array(model.sampling.delays)
    chosen = {
        "states": model.size,
        "units": dict(Counter(unit.name for unit in model.units)),
        "general": model.general,
        "delay": lags.tolist() if lags.any() else None,
        "integrators": model.integrators,
        "errors": model.errors,
        "interpolation": model.sampling.interpolation,
        "max_step": step * windows.step,
        "members": len(members),
        "start": "learned" if spec.warm_up is None else "rest",
    }
    given = {name: value for name, value in blueprint.options.items() if value is not None}
    with torch.random.fork_rng(devices=[]):
        surrogate = Surrogate(blueprint.with_options(**chosen | given), spec)
    for operator, simulation in zip(surrogate.operator.members, members, strict=True):
        write(simulation, operator, step)
    return surrogate


@torch.no_grad()
def write(simulation: Simulation, operator: Picard, step: float) -> None:
    """Copy a model's weights into an operator of its form, whose units may be in another order."""
    model, left = simulation.model, list(range(len(operator.units)))
    order = [left.pop([model.units[k] for k in left].index(unit)) for unit in operator.units]
    rows = [row - model.size for unit in order for row in model.arguments_of(unit)]
    columns = [*range(model.reads), *(model.reads + unit for unit in order)]
    dynamics, hidden, readout = model.matrices()
    operator.dynamics.copy_(torch.from_numpy(dynamics[:, columns] / (step * operator.rate)))
    operator.hidden.copy_(torch.from_numpy(hidden[rows]))
    operator.readout.copy_(torch.from_numpy(readout[:, columns]))
    operator.start.copy_(torch.from_numpy(model.start))
    visited = simulation.visited(simulation.times_within(BLOWN_UP))
    largest = np.abs(visited @ hidden.T).max(0, initial=0)[model.first_argument[order] - model.size]
    operator.reach.copy_(torch.from_numpy(np.where(largest > 0, _REACH * largest, UNLIMITED)))


@torch.no_grad()
def read(operator: Picard, step: float) -> Model:
    """Return an operator's first member as a model."""
    dynamics, hidden, readout = (x.numpy() for x in operator.state_space(on_cpu=True)[:3])
    dynamics, size = step * dynamics, len(dynamics)
    blocks = tuple(_blocks(dynamics[:, :size], step * operator.rate))
    hidden = np.pad(hidden, ((0, 0), (0, len(operator.units))))
    weights = np.vstack([dynamics, hidden, readout])
    sampling = Sampling(operator.interpolation, (), operator.substeps(step))
    sampling = sampling.with_delays(operator.delays / step)
    start = operator.start.cpu().double().numpy().copy()
    model = Model(blocks, operator.units, weights, np.ones(size), start, sampling, general=True)
    return replace(model.in_form(general=operator.general).paced(), errors=operator.errors)


def _blocks(linear: np.ndarray, rate: float) -> Iterator[Block]:
    """Recognise the blocks of A."""
    count, labels = scipy.sparse.csgraph.connected_components(linear != 0, directed=False)
    if (np.diff(labels) < 0).any():
        count, labels = 1, np.zeros_like(labels)
    for label in range(count):
        block = linear[np.ix_(labels == label, labels == label)]
        if block.shape == (1, 1) and block[0, 0] <= 0:
            yield Lag.of(-block[0, 0]) if block[0, 0] else Integrator.of()
        elif block.shape == (2, 2) and _is_an_oscillator(block):
            yield Oscillator.at(block[0, 1], -block[1, 1] / (2 * block[0, 1]))
        else:
            yield Free(block.ravel() / rate, rate)


def _is_an_oscillator(block: np.ndarray) -> bool:
    (zero, frequency), (opposite, decay) = block
    return zero == 0 and frequency > 0 and math.isclose(opposite, -frequency) and decay < 0
