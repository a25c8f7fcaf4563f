"""A field operator as a search holds it."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from lfno.dynamics.equation import Weights
from lfno.dynamics.field_picard import FieldPicard
from lfno.dynamics.term import Entry
from lfno.identify.evidence import LEAST_GAIN, Evidence
from lfno.identify.fields.geometry import Options
from lfno.identify.fields.noise import independent_values
from lfno.identify.fields.shots import Shots
from lfno.identify.fields.simulation import Simulation
from lfno.identify.fields.weak_form import fields_on_grid
from lfno.inference.surrogate import Surrogate

UNTRIED = Evidence(math.inf, math.inf, 0.0, 1.0, 1.0)

_FRAMES = 4  # Of each shot, from which the terms' sizes are judged.


@dataclass(frozen=True, eq=False)
class Model:
    """A surrogate, the shots with the starts that it gives them, and what is known of its error."""

    surrogate: Surrogate
    train: Shots
    validation: Shots
    evidence: Evidence = UNTRIED
    structure: float = 1.0
    """The share of its misfit's power that is not white noise."""

    @property
    def operator(self) -> FieldPicard:
        """The surrogate's operator."""
        return self.surrogate.operator

    @property
    def options(self) -> Options:
        """The operator's options."""
        return self.surrogate.blueprint.options

    @property
    def equation(self) -> dict[Entry, float]:
        """The learned terms, with their coefficients in physical units."""
        return self.operator.reaction.physical()

    @property
    def leaves_only_noise(self) -> bool:
        """Whether even a perfect model, which would gain half of the `structure`, could not win."""
        return self.structure / 2 <= LEAST_GAIN

    def __str__(self) -> str:
        operator = self.operator
        parts = [entry.name(operator.vocabulary) for entry in self.equation if not entry.term.shape]
        if shapes := len(self.equation) - len(parts):
            parts.append(f"{shapes} shapes in space")
        if operator.form.has_power_law:
            parts.insert(0, "a power of the Laplacian")
        if units := len(operator.reaction.hidden):
            parts.append(f"{units} tanh units")
        ends = " ".join(dict.fromkeys(end for side in operator.box.ends for end in side))
        modes = " x ".join(str(len(line.nodes)) for line in operator.lines)
        return f"{', '.join(parts) or 'no terms'}; {ends} ends; {modes} modes"


def natural_sizes(operator: FieldPicard, smooth: Shots) -> Weights:
    """Return the coefficients at which each term would change a field by its spread in one shot."""
    equation, stride = operator.reaction, max(1, smooth.steps // _FRAMES)
    few = smooth.in_time(slice(stride // 2, None, stride))
    # Smoothed noise leaves a step where periodic ends join, which would swamp a high derivative.
    runs = list(fields_on_grid(operator, few, periodic=[False] * len(operator.lines)))
    span = (smooth.steps * smooth.step) ** operator.order
    sizes = []
    for entry, coefficient in equation.physical().items():
        pieces = entry.term.pieces(entry.species)
        squares = [float(fields[x.term].square().mean()) for fields in runs for x in pieces]
        size = math.sqrt(np.mean(squares))
        size = size if 0 < size < math.inf else 1 / operator.length  # As of a delta on a face.
        telling = equation.scales.deviations[entry.species] / (span * size)
        sizes.append(max(telling, abs(coefficient)) / entry.unit)
    return {"reaction.coefficients": torch.tensor(sizes, dtype=torch.float64)}


def observations(simulation: Simulation) -> float:
    """Return the independent values in a simulation's misfit, less those that its starts took."""
    problem, amplitudes = simulation.problem, simulation.shots.amplitudes
    spent = 0 if amplitudes is None else amplitudes.numel() / problem.counted
    count = independent_values(simulation.misfit, problem.counted)
    return min(count, problem.fitted) * max(1 - spent, 1 / count)
