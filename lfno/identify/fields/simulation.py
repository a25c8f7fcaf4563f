"""A field operator's errors on some shots, and their Gauss-Newton normal equations."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from lfno.dynamics.equation import Weights
from lfno.dynamics.field_march import March
from lfno.dynamics.field_picard import FieldPicard
from lfno.dynamics.windows import Windows
from lfno.identify.arrow import Arrow
from lfno.identify.effort import Effort
from lfno.identify.fields.shots import Shots
from lfno.identify.marquardt import NormalEquations

_LOST = 5.0  # The misfit, in deviations of the response, that a blown-up simulation counts as.
_HALVINGS = 3  # A model that needs more has blown up, or needs a shorter window.
_MOST_ROWS = 2**16  # Of one shot's values, at most so many are fitted.
_BLOCK = 2**22  # Values simulated at a time.
_NUDGE = 1e-6  # Of a weight whose natural size is 1.
_LOOSE = 1e-4  # Copies share every depth and halving, so this residual leaves differences smooth.
_ROBIN_NUDGE, _TIGHT = 1e-4, 1e-10  # Runs in two bases share nothing, and must converge apart.
# Measured seconds: the overhead of a layer and of a term, an operation at a node, and an output.
_WORK_A_LAYER, _WORK_A_TERM, _WORK_A_NODE, _WORK_A_VALUE = 2e-4, 2e-5, 2.2e-9, 1.2e-8
_OPERATIONS_A_SPECIES, _OPERATIONS_A_TERM, _TERMS_A_UNIT = 12, 3, 4  # In one layer, at one node.
_PRODUCTS_AN_OPERATION = 8  # A transform's matrix product runs this much faster.
_LAYERS_OF_SETUP = 2  # What a window costs beside its iterations.


class Problem:
    """The unknowns as one vector: the operator's learned weights, then each shot's start.

    `sizes` are the weights' natural sizes, by parameter. With none, only the starts are unknown.
    """

    def __init__(
        self, operator: FieldPicard, shots: Shots, sizes: Weights | None, effort: Effort
    ) -> None:
        self.operator, self.shots, self.effort = operator, shots, effort
        self._fixed = {name: x.detach().clone() for name, x in operator.named_parameters()}
        learned = operator.learned() if sizes is not None else {}
        self._masks = {name: mask for name, mask in learned.items() if mask.any()}
        self._sizes = {
            name: (sizes or {}).get(name, torch.ones_like(self._fixed[name]))[mask]
            for name, mask in self._masks.items()
        }
        self.names = [name for name, sizes in self._sizes.items() for _ in sizes]
        """The parameter that each shared weight belongs to."""
        self.counted = int(shots.weights.count_nonzero())
        self._rows = None if shots.band else _rows_to_fit(shots.size)
        self.fitted = self.counted * (1 if self._rows is None else len(self._rows) / shots.size)
        """How many of the values that count are fitted."""
        weight = float(shots.weights.norm()) / math.sqrt(max(self.counted, 1))
        self.ignored = weight * shots.band.outside if shots.band else 0.0
        """The part of the RMS error that is noise outside the shots' band."""

    def vector(self) -> np.ndarray:
        """Return the unknowns as the operator and the shots have them."""
        parts = [self._fixed[name][mask] / self._sizes[name] for name, mask in self._masks.items()]
        if self.shots.amplitudes is not None:
            parts.append(self.shots.amplitudes.flatten())
        return np.concatenate([np.zeros(0), *parts])

    def prior(self) -> np.ndarray:
        """Return each unknown's pull to zero: none on the equation, and its spread's on a start."""
        shots = self.shots
        if shots.amplitudes is None or shots.spreads is None:
            return np.zeros(len(self.names))
        pulls = 1 / (max(self.counted, 1) * shots.spreads.square())
        return np.r_[np.zeros(len(self.names)), pulls.repeat(len(shots))]

    def sizes(self) -> np.ndarray:
        """Return what each shared weight is multiplied by to give the operator's."""
        return np.concatenate([np.zeros(0), *self._sizes.values()])

    def store(self, vector: np.ndarray) -> Shots:
        """Put the weights into the operator, and return the shots with their starts."""
        shared, shots = self.split(vector)
        for name, values in self.weights(shared).items():
            self.operator.get_parameter(name).data.copy_(values)
        return shots

    def split(self, vector: np.ndarray) -> tuple[Tensor, Shots]:
        """Return the shared weights, and the shots with their starts."""
        shared, starts = torch.tensor(vector).tensor_split([len(self.names)])
        if self.shots.amplitudes is None:
            return shared, self.shots
        return shared, replace(self.shots, amplitudes=starts.view_as(self.shots.amplitudes))

    def weights(self, shared: Float[Tensor, "... weight"]) -> Weights:
        """Return the operator's parameters. Copies must agree on the Robin coefficients."""
        weights = dict(self._fixed)
        if not self.names:
            return weights
        parts = shared.split([len(sizes) for sizes in self._sizes.values()], dim=-1)
        for (name, mask), part in zip(self._masks.items(), parts, strict=True):
            values = part.reshape(-1, part.shape[-1])[0] if name == "robin" else part
            weights[name] = weights[name].repeat(*values.shape[:-1], *[1] * mask.ndim)
            weights[name][..., mask] = values * self._sizes[name]
        return weights

    def __call__(self, vector: np.ndarray) -> "Simulation":
        return Simulation(self, *self.split(vector))

    @torch.no_grad()
    def misfit(
        self, shared: Tensor, shots: Shots, residual: float | None = None, halvings: int = _HALVINGS
    ) -> tuple[Tensor, Windows]:
        """Return the weighted misfit. Weights or starts with a leading axis give one for each."""
        operator, weights = self.operator, self.weights(shared)
        start = operator.starting_state(weights, shots.signal, shots.initial)
        if (given := shots.starts()) is not None:
            start = _with_observed(start, given, operator.species, -1 - len(operator.lines))
        if shared.ndim > 1:
            start = start.expand(len(shared), *start.shape[-2 - len(operator.lines) :])
        form = replace(
            operator.form, halvings=halvings, residual=residual or operator.form.residual
        )
        march = March(form, weights, start, shots.signal)
        response, windows = march.run(shots.step / operator.duration)
        self._charge(response, windows)
        misfit = response.sub_(shots.target).nan_to_num_(_LOST).clamp_(-_LOST, _LOST)
        return misfit.mul_(shots.weights), windows

    def rows(self, misfit: Tensor) -> Float[Tensor, "... shot row"]:
        """Return the values that are fitted, scaled so that their norm is the RMS error."""
        if band := self.shots.band:
            frames = misfit.flatten(3 - self.shots.target.ndim).transpose(-3, -2).flatten(-2)
            return (frames @ band.waves.flatten(1).T).flatten(-2) / math.sqrt(max(self.counted, 1))
        rows = misfit.flatten(1 - self.shots.target.ndim)
        if self._rows is not None:
            rows = rows[..., self._rows]
        return rows * math.sqrt(self.shots.size / rows.shape[-1] / max(self.counted, 1))

    def _charge(self, response: Tensor, windows: Windows) -> None:
        equation = self.operator.reaction
        terms = len(equation.terms) + _TERMS_A_UNIT * len(equation.hidden)
        runs = response.shape[: 1 - self.shots.target.ndim].numel()
        nodes = runs * math.prod(windows.basis.shape)
        a_species = _OPERATIONS_A_SPECIES + sum(windows.basis.shape) / _PRODUCTS_AN_OPERATION
        a_node = equation.species * a_species + _OPERATIONS_A_TERM * terms
        a_layer = _WORK_A_LAYER + _WORK_A_TERM * terms + _WORK_A_NODE * nodes * a_node
        layers = sum(windows.depths) + _LAYERS_OF_SETUP * len(windows.depths)
        self.effort.charge(layers * a_layer + _WORK_A_VALUE * response.numel())


class Simulation:
    """The result of one run."""

    def __init__(self, problem: Problem, shared: Tensor, shots: Shots) -> None:
        self.problem, self.shared, self.shots = problem, shared, shots
        self.misfit, self.windows = problem.misfit(shared, shots)
        self.residuals = problem.rows(self.misfit)
        self.loss = math.hypot(self.residuals.norm(), problem.ignored)

    def linearise(self) -> NormalEquations:
        """Return the normal equations of log(loss), from differences between nudged copies."""
        shared = len(self.shared)
        starts = 0 if self.shots.amplitudes is None else self.shots.amplitudes.shape[1]
        count = max(1, _BLOCK // (self.shots.size * (shared + starts + 1)))
        scale = 1 / max(self.loss, np.finfo(float).eps) ** 2
        products, gradients = [], []
        for at in range(0, len(self.shots), count):
            rows = self._jacobian(self.shots[at : at + count])
            products.append(rows @ rows.mT * scale)
            gradients.append(rows @ self.residuals[at : at + count, :, None] * scale)
        matrix = torch.cat(products).numpy()
        curvature = Arrow(
            matrix[:, :shared, :shared].sum(0),
            matrix[:, shared:, :shared],
            matrix[:, shared:, shared:],
        )
        by_shot = torch.cat(gradients)[..., 0].numpy()
        return NormalEquations(
            curvature, np.r_[by_shot[:, :shared].sum(0), by_shot[:, shared:].ravel()]
        )

    def _jacobian(self, shots: Shots) -> Float[Tensor, "shot unknown row"]:
        problem, shared = self.problem, self.shared
        loose = max(problem.operator.form.residual, _LOOSE)

        def with_weights(nudges: Tensor) -> Tensor:
            return problem.misfit(shared + nudges[:, None], shots, residual=loose)[0]

        def with_starts(nudges: Tensor) -> Tensor:
            assert shots.amplitudes is not None
            nudged = replace(shots, amplitudes=shots.amplitudes + nudges[:, None])
            return problem.misfit(shared, nudged, residual=loose)[0]

        directions = torch.eye(len(shared), dtype=shared.dtype)
        is_robin = torch.tensor([name == "robin" for name in problem.names], dtype=torch.bool)
        slopes = shared.new_empty(len(shared), len(shots), self.residuals.shape[1])
        if not is_robin.all():
            blocks = self._differences(with_weights, directions[~is_robin], shots)
            slopes[~is_robin] = torch.cat(list(blocks))
        for index in is_robin.nonzero()[:, 0]:
            ends = shared, shared + _ROBIN_NUDGE * directions[index]
            here, there = (problem.misfit(x, shots, residual=_TIGHT)[0] for x in ends)
            slopes[index] = problem.rows(there - here) / _ROBIN_NUDGE
        if shots.amplitudes is not None:
            directions = torch.eye(shots.amplitudes.shape[1], dtype=shared.dtype)
            slopes = torch.cat([slopes, *self._differences(with_starts, directions, shots)])
        return slopes.transpose(0, 1)

    def _differences(
        self, run: Callable[[Tensor], Tensor], directions: Tensor, shots: Shots
    ) -> Iterator[Float[Tensor, "direction shot row"]]:
        count = max(1, _BLOCK // (shots.size * len(shots)))
        for at in range(0, len(directions), count):
            nudges = torch.nn.functional.pad(_NUDGE * directions[at : at + count], (0, 0, 1, 0))
            rows = self.problem.rows(run(nudges))
            yield (rows[1:] - rows[0]).div_(_NUDGE)


def _rows_to_fit(count: int) -> Tensor | None:
    """Return a fixed random part of so many values, or None for all."""
    if count <= _MOST_ROWS:
        return None
    order = torch.randperm(count, generator=torch.Generator().manual_seed(0))
    return order[:_MOST_ROWS].sort().values


def _with_observed(start: Tensor, given: Tensor, species: int, axis: int) -> Tensor:
    """Replace the states that are observed species, along the axis of the states."""
    observed = min(species, given.shape[axis])
    states = [*given.unbind(axis)[:observed], *start.unbind(axis)[observed:]]
    return torch.stack(torch.broadcast_tensors(*states), dim=axis)
