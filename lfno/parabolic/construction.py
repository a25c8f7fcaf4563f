"""Theorem 1 as a program: from L, F, R and a tolerance to an operator, with no training."""

import math
import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from itertools import takewhile
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from lfno.core.grid import check_at_least
from lfno.core.scalar_networks import ReLUNetwork
from lfno.core.space.eigenbasis import Eigenbasis
from lfno.data import DataSpec, Statistics
from lfno.errors import ExtrapolationWarning, InputError
from lfno.inference.blueprint import Blueprint
from lfno.inference.surrogate import Surrogate
from lfno.operators.constructed import ConstructedPicard
from lfno.parabolic import theorem
from lfno.parabolic.linear import LinearOperator
from lfno.parabolic.probes import probes

Function = Callable[[np.ndarray], np.ndarray]

MAX_GRID_POINTS = 2**24
_WIDEST = 4.0  # The ball that solutions may grow to, in units of R.
_MARGIN, _GLANCE = 1.25, 64
_SAFETY = 3.0  # What a change under refinement is multiplied by, to bound the error itself.
_MOST_NODES, _MOST_WINDOWS, _MOST_ITERATIONS, _MOST_PIECES, _HIGHEST_DEGREE = 9, 2**14, 60, 2**20, 9


def construct(
    linear: LinearOperator,
    nonlinearity: Function,
    radius: float = 1.0,
    tolerance: float = 1e-3,
    *,
    horizon: float = 1.0,
    steps: int = 51,
    points: int = 64,
    nonnegative: bool = False,
    positive: bool = False,
) -> Surrogate:
    """Build a surrogate of ∂u/∂t + L u = F(u) for the initial states with |u₀| ≤ `radius`.

    Args:
        linear: The operator L, with its box and boundary condition.
        nonlinearity: F, as a function of a NumPy array.
        radius: R, the largest value of an initial state.
        tolerance: The worst RMS error over space and time, as a share of R.
        horizon: The time that the tolerance holds for.
        steps: Output times on the horizon, both ends included.
        points: Grid points along a side. They set how rough an initial state can be.
        nonnegative: Serve only initial states in [0, R].
        positive: Build the ReQU form of Appendix F, whose output keeps the initial state's sign.
    """
    if not (0 < radius < math.inf and 0 < horizon < math.inf and 1e-8 <= tolerance < 1):
        raise InputError(
            "`radius` and `horizon` must be positive, and `tolerance` from 1e-8 to below 1; got "
            f"{radius}, {horizon} and {tolerance}."
        )
    check_at_least(4, points=points, steps=steps)
    grid = (steps, *[points] * len(linear.sides))
    if math.prod(grid) > MAX_GRID_POINTS or points > linear.largest_size:
        raise InputError(
            f"A construction takes at most {linear.largest_size} points a side for this operator, "
            f"and {MAX_GRID_POINTS:,} in time and space; got {grid}."
        )
    with torch.no_grad():
        builder = _Builder(linear, nonlinearity, radius, grid, nonnegative, positive)
        return builder.surrogate(builder.refine(builder.survey(horizon), tolerance), horizon)


@dataclass(frozen=True)
class _Design:
    """What the theorem leaves to be chosen."""

    window: float
    size: int
    nodes: int
    iterations: int
    pieces: int


class _Builder:
    """Measures designs on the hardest initial states. It works on u / R."""

    def __init__(
        self,
        linear: LinearOperator,
        nonlinearity: Function,
        radius: float,
        grid: tuple[int, ...],
        nonnegative: bool,
        positive: bool,
    ) -> None:
        self.linear, self.nonlinearity, self.radius, self.grid = linear, nonlinearity, radius, grid
        self.nonnegative, self.positive = nonnegative, positive
        self.kind = "linear" if positive else linear.kind
        self.probes = probes(grid[1:], nonnegative=nonnegative)
        self.bound = self.reach = _WIDEST
        self.measured: dict[str, float | None] = {}
        self._bases: dict[int, tuple[Eigenbasis, Tensor]] = {}
        self._responses: dict[tuple[_Design, bool], Tensor] = {}
        # Assumption 2 needs F'(0) = 0, so F's linear part moves into L.
        self.slope, nudge = 0.0, 1e-9
        self._check_function()
        ahead, behind = self.remainder(np.array([nudge, -nudge]))
        self.slope = float(np.round((ahead - behind) / (2 * nudge), 6))
        self.polynomial = self._signed_polynomial() if positive else None

    def remainder(self, v: np.ndarray) -> np.ndarray:
        """Return F less its linear part."""
        with np.errstate(all="ignore"):
            return np.asarray(self.nonlinearity(self.radius * v)) / self.radius - self.slope * v

    def survey(self, horizon: float) -> _Design:
        """Find how far the solutions go, and a window that contracts there. Return a start."""
        size = min(max(self.grid[1] // 2, 16), self.linear.largest_size)
        lipschitz = theorem.lipschitz(self.remainder, 1.0) + abs(self.slope)
        design = _Design(min(horizon, 1 / max(lipschitz, 1e-300)), size, 3, 2, 8)
        # A horizon of too many windows can only serve if the solutions leave the ball early.
        surveyed = horizon if horizon <= _MOST_WINDOWS * design.window else _GLANCE * design.window
        self.horizon, peak = self._reach(design, surveyed)
        if self.horizon == surveyed < horizon:
            raise InputError(
                f"F is too steep for this `horizon`: windows of {design.window:.2g} would have to "
                f"be applied over {_MOST_WINDOWS:,} times."
            )
        self.bound = _MARGIN * max(peak, 1.0)
        self.reach, self.peak = max(self.bound, 2.0 ** len(self.linear.sides)), max(peak, 1.0)
        if self.horizon < horizon:
            warnings.warn(
                f"Solutions from this ball pass {_WIDEST:g} times its radius at time "
                f"{self.horizon:.3g}, so the tolerance holds only up to then.",
                ExtrapolationWarning,
                stacklevel=3,
            )
        window = min(self.horizon, 2 / max(theorem.lipschitz(self.remainder, self.peak), 1e-300))
        design = replace(design, window=window)
        while not (rate := self._contraction(design)) <= theorem.CONTRACTION:
            design = self._within_limits(replace(design, window=design.window / 2), "window")
        self.measured = {"horizon": self.horizon, "contraction": rate}
        if self.polynomial is not None:
            return replace(design, size=8, nodes=2, pieces=len(self.polynomial))
        return replace(design, size=8, nodes=2)

    def refine(self, design: _Design, tolerance: float) -> _Design:
        """Enlarge whichever parts cause most of the error, until its estimate is in tolerance."""
        while True:
            finer = self._finer(design)
            errors = {
                part: _SAFETY * self._distance((design, True), (other, True))
                for part, other in finer.items()
            }
            if not self.positive:
                errors["network"] = _MARGIN * self._distance((design, False), (design, True))
                finer["network"] = replace(design, pieces=2 * design.pieces)
            # The parts' errors peak on different states and times, so they add in squares.
            if (estimate := math.hypot(*errors.values())) <= tolerance:
                self.measured["error_estimate"] = estimate
                return design
            before = asdict(design)
            for part, error in errors.items():
                if error > tolerance / math.sqrt(len(errors)) or error == max(errors.values()):
                    changes = {k: v for k, v in asdict(finer[part]).items() if v != before[k]}
                    design = self._within_limits(replace(design, **changes), part, estimate)

    def surrogate(self, design: _Design, horizon: float) -> Surrogate:
        """Return the design in physical units, on the grid that was asked for."""
        basis, rates = self._basis(min(design.size, 24))
        bound = theorem.semigroup_bound(basis, rates, min(1.0, self.horizon))
        radius = self.radius
        self.measured["proved_window"] = theorem.proved_window(
            lambda u: radius * self.remainder(u / radius), radius, bound
        )
        low = 0.0 if self.nonnegative else -radius
        statistics = {
            "initial": Statistics([0.0], [radius], [low], [radius]),
            "response": Statistics([0.0], [radius], [-self.peak * radius], [self.peak * radius]),
        }
        step = horizon / (self.grid[0] - 1)
        spacing = (step, *(float(side.grid(self.grid[1])[1]) for side in basis.lines))
        names = {"initial": ["initial"], "response": ["u"]}
        spec = DataSpec(self.grid, spacing, math.pi / step, statistics, names)
        surrogate = Surrogate(Blueprint(ConstructedPicard, **self._options(design)), spec)
        surrogate.operator.load_state_dict(self._operator(design).state_dict())
        return surrogate.eval()

    def _finer(self, design: _Design) -> dict[str, _Design]:
        """Return, for each source of error, a design with far less of it."""
        in_time = (
            replace(design, window=design.window / 2)
            if self.positive or design.nodes >= _MOST_NODES
            else replace(design, nodes=design.nodes + 1 + design.nodes // 4)
        )
        size = math.ceil(1.5 * design.size)
        if design.size < self.linear.largest_size / 1.2:
            size = min(size, self.linear.largest_size)
        return {
            "rank in space": self._within_limits(replace(design, size=size), "rank in space"),
            "rank in time": in_time,
            "depth": replace(design, iterations=design.iterations + 1),
        }

    def _within_limits(self, design: _Design, part: str, reached: float = math.inf) -> _Design:
        if (
            design.size > self.linear.largest_size
            or design.window * _MOST_WINDOWS < self.horizon
            or design.iterations > _MOST_ITERATIONS
            or design.pieces > _MOST_PIECES
        ):
            best = f" The error was about {reached:.2g}." if reached < math.inf else ""
            raise InputError(
                f"This tolerance is out of reach: the {part} is at its limit.{best} Ask for a "
                "larger tolerance, fewer `points` or a shorter `horizon`."
            )
        return design

    def _distance(self, *designs: tuple[_Design, bool]) -> float:
        """Return the worst RMS difference of two designs, each with the exact F or its network."""
        for key in set(designs) - set(self._responses):
            design, exact = key
            operator = self._operator(design)
            operator.bound = math.inf
            self._responses[key] = self._solve(operator, self.horizon, exact)[0]
        first, second = (self._responses[key] for key in designs)
        for key in list(self._responses)[:-8]:
            del self._responses[key]
        errors = (first - second).flatten(1).square().mean(1).sqrt()
        return float(errors.nan_to_num(math.inf, math.inf).max())

    def _solve(
        self, operator: ConstructedPicard, horizon: float, exact: bool
    ) -> tuple[Tensor, Any]:
        signal = torch.empty(len(self.probes), 0, *self.grid)
        spacing = (horizon / (self.grid[0] - 1), *[1.0] * len(self.grid[1:]))
        return operator.solve(signal, spacing, self.probes, self._exact if exact else None)

    def _reach(self, design: _Design, horizon: float) -> tuple[float, float]:
        """Return for how long every probe stays in the widest ball, and their peak until then."""
        operator = self._operator(design)
        windows = replace(operator.windows(self.grid[1:], self._exact), iterations=None)
        windows.tolerance, windows.together = 1e-4, True
        window = design.window / 4
        windows.solve(operator.start(windows, self.probes), 2, horizon, window)
        history = [(time, float(sizes.max())) for time, sizes in windows.sizes[1:]]
        inside = list(takewhile(lambda point: point[1] <= self.bound, history))
        if not inside:
            return self._reach(replace(design, window=window / 4), min(horizon, window))
        return horizon if inside == history else inside[-1][0], max(size for _, size in inside)

    def _contraction(self, design: _Design) -> float:
        """Return the largest factor by which an iteration shrinks the step before it."""
        operator = self._operator(design)
        windows = operator.windows(self.grid[1:], self._exact)
        states = torch.cat([self.probes, self.peak * self.probes[:2]])
        iterates = torch.stack(windows.iterates(operator.start(windows, states), design.window, 5))
        moves = windows.basis.synthesise(iterates.diff(dim=0)).flatten(2).norm(dim=2)
        return float((moves[1:] / moves[:-1].clamp(min=1e-9)).nan_to_num(math.inf).max())

    def _exact(self, v: Tensor) -> Tensor:
        return torch.from_numpy(self.remainder(v.numpy()))

    def _basis(self, size: int) -> tuple[Eigenbasis, Tensor]:
        if size not in self._bases:
            basis, rates = self.linear.eigenbasis(size, cast(Any, self.kind))
            if self.positive:
                _check_monotone(basis, rates, self.linear)
            self._bases[size] = basis, rates - self.slope
        return self._bases[size]

    def _options(self, design: _Design) -> dict[str, Any]:
        own = self.linear.separable and self.kind == "trigonometric"
        stored = "complex" if self._basis(design.size)[1].is_complex() else "real"
        return asdict(design) | {
            "sides": self.linear.sides,
            "boundary": self.linear.boundary,
            "kind": self.kind,
            "vectors": "lines" if own else stored,
            "separable": self.linear.separable,
            "reach": self.reach,
            "bound": self.bound,
            "measured": self.measured,
        }

    def _operator(self, design: _Design) -> ConstructedPicard:
        operator = ConstructedPicard(0, 1, **self._options(design))
        basis, rates = self._basis(design.size)
        operator.rates.copy_(_real(rates))
        for stored, factor in zip(operator.transforms, basis.factors, strict=False):
            stored.copy_(_real(torch.stack(cast(Any, factor))))
        network = operator.network
        if isinstance(network, ReLUNetwork):
            network.values.copy_(self._exact(network.knots))
        elif self.polynomial is not None and design.pieces == len(self.polynomial):
            network.values.copy_(torch.tensor(self.polynomial))
        return operator

    def _check_function(self) -> None:
        v = np.linspace(-_WIDEST, _WIDEST, 81)
        try:
            values, some = self.remainder(v), self.remainder(v[:30])
        except (TypeError, ValueError) as error:
            raise InputError(f"`nonlinearity` must take a NumPy array: {error}") from error
        if values.shape != v.shape or not np.allclose(values[:30], some, equal_nan=True):
            raise InputError("`nonlinearity` must act on each value of an array by itself.")
        if not np.isfinite(values).all():
            raise InputError(
                f"`nonlinearity` must be finite up to {_WIDEST:g} times the radius, on both sides "
                f"of 0; it is not at u = {self.radius * v[~np.isfinite(values)][0]:g}."
            )

    def _signed_polynomial(self) -> np.ndarray:
        """Return the remainder's coefficients from u on, if it meets Corollary 5."""
        v = np.linspace(0 if self.nonnegative else -_WIDEST, _WIDEST, 201)
        values = self.remainder(v)
        rounding = 1e-9 * max(np.abs(values).max(), 1e-300)
        for degree in range(2, _HIGHEST_DEGREE + 1):
            powers = v[:, None] ** np.arange(2, degree + 1)
            coefficients = np.linalg.lstsq(powers, values)[0]
            if np.abs(powers @ coefficients - values).max() <= rounding:
                if (values * v).min() >= -rounding:
                    coefficients[np.abs(coefficients) < rounding / _WIDEST**degree] = 0
                    return np.r_[0, coefficients]
                break
        raise InputError(
            "The positive form needs a polynomial F whose nonlinear part has the sign of u, such "
            "as u³."
        )


def _check_monotone(basis: Eigenbasis, rates: Tensor, linear: LinearOperator) -> None:
    """G ≥ 0 exactly where L has no positive entry off its diagonal. A few rows show it."""
    rows = torch.linspace(0, len(rates) - 1, 64).long().unique()
    impulses = torch.nn.functional.one_hot(rows, len(rates)).double()
    matrix = basis.synthesise(rates * basis.analyse(impulses))
    if (matrix * (1 - impulses)).max() > 1e-9 * matrix.abs().max():
        raise InputError(
            f"The Green function of this {type(linear).__name__} changes sign, at least on the "
            "grid, so it has no positive form."
        )


def _real(values: Tensor) -> Tensor:
    return torch.view_as_real(values) if values.is_complex() else values
