"""Picard's iteration u ← S(t) u₀ + ∫ S(t - τ) N(u, f)(τ) dτ on fields, one window after another.

A state is (..., species, order, mode): the coefficients, then for a second-order equation their
rates. The leading axes are the batch, and the equation's weights may vary along them.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lfno.core.space.eigenbasis import Eigenbasis
from lfno.dynamics.duhamel import Spectrum, apply, resampling, time_nodes

_SLOWEST = 0.7  # A window that contracts less than this is halved.
_NEGLIGIBLE = 1e-4  # A residual is relative to a state no smaller than this.
_DEEPEST = 100


class Stop(NamedTuple):
    """When a sample left the ball, and when it blows up if its growth says that it does."""

    time: float
    blow_up: float | None


@dataclass
class Windows:
    """The weight-tied layer, applied to a fixed depth or until its residual is small."""

    basis: Eigenbasis
    spectrum: Spectrum
    nonlinearity: Callable[[Tensor, Tensor | None], Tensor]
    """N(u, f) at the nodes, on tensors shaped (..., channel, time, node)."""
    size: Callable[[Tensor], Tensor]
    """The norm of each sample's state that the ball is measured in."""
    bound: float
    """The ball's radius."""
    nodes: int = 3
    iterations: int | None = None
    """The depth J of the paper, from u⁽¹⁾ = S(t) u₀. Without it the depth follows the residual."""
    tolerance: float = 1e-8
    halvings: int = 24
    """How often a window that does not contract may be halved."""
    together: bool = False
    """Whether all samples stop once one has."""

    depths: list[int] = field(default_factory=list)
    """The depth that each window took."""
    sizes: list[tuple[float, Tensor]] = field(default_factory=list)
    """The time at the start and after each window, with every sample's size then."""
    _weights: dict[Any, Tensor] = field(default_factory=dict)
    _previous: tuple[Tensor, float] | None = None

    def solve(
        self, start: Tensor, steps: int, step: float, window: float, drive: Tensor | None = None
    ) -> Tensor:
        """Return the states at `steps` times, as (..., species, order, time, mode).

        A sample is NaN from the window in which it leaves the ball. `drive` holds the inputs as
        (window, ..., channel, node in time, node), on the windows that `tiling` gives.
        """
        outputs, substeps = tiling(step, window, forced=drive is not None)
        self.sizes = [(0.0, self.size(start.detach()))]
        self._alive = self.sizes[0][1] < math.inf
        pieces, state = [self._masked(start.unsqueeze(-2))], start
        for index in range(math.ceil((steps - 1) / outputs) * substeps):
            count = min(outputs, steps - 1 - index // substeps * outputs)
            times = tuple((k + 1) / count for k in range(count))
            inputs = None if drive is None else drive[index]
            states = self._advance(state, inputs, count * step / substeps, times, self.halvings)
            state = states[..., -1, :]
            if not self._alive.any():
                break
            if (index + 1) % substeps == 0:
                pieces.append(self._masked(states))
        missing = steps - sum(piece.shape[-2] for piece in pieces)
        pieces.append(start.new_full((*start.shape[:-1], missing, start.shape[-1]), math.nan))
        lead = torch.broadcast_shapes(*(piece.shape[:-2] for piece in pieces))
        return torch.cat([piece.expand(*lead, -1, -1) for piece in pieces], dim=-2)

    def stop(self) -> Stop | None:
        """Say how the first sample of the last `solve` ended, if it ended early."""
        if self._alive.flatten()[0]:
            return None
        history = [(time, float(sizes.flatten()[0])) for time, sizes in self.sizes]
        finite = [point for point in history if point[1] < math.inf]
        last = len(finite) - (len(finite) == len(history) or finite[-1][1] > self.bound)
        return Stop(history[last][0], _blow_up_time(finite[-3:]))

    def iterates(self, state: Tensor, window: float, count: int) -> list[Tensor]:
        """Return u⁽¹⁾ to u⁽ᶜᵒᵘⁿᵗ⁾ of an unforced window, as coefficients at its later nodes."""
        layer = _Layer(self, state, None, window, self._source(state[..., :1, :], None))
        values = [layer.free]
        while len(values) < count:
            values.append(layer.integrate(layer.source(values[-1])))
        return values

    def _advance(
        self,
        state: Tensor,
        inputs: Tensor | None,
        window: float,
        times: tuple[float, ...],
        halvings: int,
    ) -> Tensor:
        """Return the states at these shares of a window, the last of which is 1."""
        if self.iterations:
            sources = self._to_fixed_depth(state, window, self.iterations)
        else:
            sources, settled = self._to_tolerance(state, inputs, window)
            if halvings and not (settled | ~self._alive).all():
                return self._in_halves(state, inputs, window, times, halvings - 1)
            self._alive, self._previous = self._alive & settled, (sources, window)
        known = torch.cat([state.expand(*sources.shape[:-2], -1, -1), sources], dim=-2)
        states = apply(self.weights(window, times), known.unsqueeze(-3))
        sizes = torch.where(self._alive, self.size(states[..., -1, :].detach()), math.inf)
        time, before = self.sizes[-1]
        self.sizes.append((time + window, sizes))
        # A truncated series overshoots a rough start, but then only shrinks.
        self._alive = (sizes <= self.bound) | (sizes < before)
        if self.together:
            self._alive = self._alive.all().expand_as(sizes)
        return states

    def _in_halves(
        self,
        state: Tensor,
        inputs: Tensor | None,
        window: float,
        times: Sequence[float],
        halvings: int,
    ) -> Tensor:
        pieces = []
        for half in (0, 1):
            wanted = [2 * time - half for time in times if half < 2 * time <= half + 1]
            part = None if inputs is None else self._resampled(inputs, 0.5, half / 2)
            shares = tuple(dict.fromkeys([*wanted, 1.0]))
            states = self._advance(state, part, window / 2, shares, halvings)
            state = states[..., -1, :]
            pieces.append(states[..., : len(wanted), :])
        return torch.cat(pieces, dim=-2)

    def _to_fixed_depth(self, state: Tensor, window: float, iterations: int) -> Tensor:
        first = self._source(state[..., :1, :], None)
        if iterations == 1:
            return torch.zeros_like(first).expand(*first.shape[:-2], self.nodes, -1)
        layer = _Layer(self, state, None, window, first)
        sources = layer.source(layer.free)
        for _ in range(iterations - 2):
            sources = layer.source(layer.integrate(sources))
        return torch.cat([first, sources], dim=-2)

    def _to_tolerance(
        self, state: Tensor, inputs: Tensor | None, window: float
    ) -> tuple[Tensor, Tensor]:
        """Iterate from the last window's source, extrapolated. Return which samples settled."""
        if self._previous is None:
            first = self._source(state[..., :1, :], None if inputs is None else inputs[..., :1, :])
            guess = first.expand(*first.shape[:-2], self.nodes - 1, -1)
        else:
            sources, before = self._previous
            first = sources[..., -1:, :]
            guess = self._resampled(sources, min(window / before, 1.0), 1.0)[..., 1:, :]
        layer = _Layer(self, state, inputs, window, first)
        with torch.no_grad():
            values, previous = layer.integrate(guess), None
            goal = self.tolerance * _norm(values).clamp(min=_NEGLIGIBLE)
            for depth in range(1, _DEEPEST):
                sources = layer.source(values)
                values, before_values = layer.integrate(sources), values
                residual = _norm(values - before_values)
                waiting = ~(residual <= goal) & self._alive
                if depth > 2 and previous is not None:
                    waiting &= residual < _SLOWEST * previous
                if not waiting.any():
                    break
                previous = residual
        self.depths.append(depth)
        if torch.is_grad_enabled():
            image = layer.source(layer.integrate(sources))
            sources = _AtFixedPoint.apply(image, sources, layer.alone(), depth + 4)
        return torch.cat([first, sources], dim=-2), residual <= goal

    def weights(self, window: float, times: tuple[float, ...]) -> Tensor:
        """Return `Spectrum.weights`, which every window of this length shares."""
        if (window, times) not in self._weights:
            self._weights[window, times] = self.spectrum.weights(window, times, self.nodes)
        return self._weights[window, times]

    def _source(self, values: Tensor, inputs: Tensor | None) -> Tensor:
        return self.basis.analyse(self.nonlinearity(self.basis.synthesise(values), inputs))

    def _resampled(self, values: Tensor, scale: float, shift: float) -> Tensor:
        return apply(resampling(self.nodes, scale, shift).to(values)[..., None], values)

    def _masked(self, states: Tensor) -> Tensor:
        if self._alive.all():
            return states
        return torch.where(self._alive[..., None, None, None, None], states, math.nan)


class _Layer:
    """Φ on one window, in two halves. The first node is known, so only the others iterate."""

    def __init__(
        self, windows: Windows, state: Tensor, inputs: Tensor | None, window: float, first: Tensor
    ) -> None:
        order = windows.spectrum.order
        weights = windows.weights(window, time_nodes(windows.nodes)[1:])[..., 0, :, :, :]
        for_state, for_first, self.weights = weights.tensor_split([order, order + 1], dim=-2)
        self.free = apply(for_state, state)
        self.known = apply(for_first, first, self.free)
        self.windows, self.inputs = windows, None if inputs is None else inputs[..., 1:, :]

    def source(self, values: Tensor) -> Tensor:
        return self.windows._source(values, self.inputs)

    def integrate(self, sources: Tensor) -> Tensor:
        return apply(self.weights, sources, self.known)

    def alone(self) -> Callable[[Tensor], Tensor]:
        """Return Φ cut off from the earlier windows, whose graph autograd would walk each time."""
        # A copy, since the windows hold their results, which must not lead back to themselves.
        windows = replace(self.windows, sizes=[], _previous=None)
        weights, known, inputs = self.weights, self.known.detach(), self.inputs
        return lambda sources: windows._source(apply(weights, sources, known), inputs)


class _AtFixedPoint(torch.autograd.Function):
    """The gradient of z = Φ(z) by its adjoint equation, so that only one layer is kept."""

    @staticmethod
    def forward(
        ctx: Any, image: Tensor, point: Tensor, layer: Callable[[Tensor], Tensor], depth: int
    ) -> Tensor:
        ctx.point, ctx.layer, ctx.depth = point, layer, depth
        return point.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        with torch.enable_grad():
            image = ctx.layer(point := ctx.point.detach().requires_grad_())
        adjoint = gradient
        for _ in range(ctx.depth):
            adjoint = gradient + torch.autograd.grad(image, point, adjoint, retain_graph=True)[0]
        return adjoint, None, None, None


def tiling(step: float, window: float, *, forced: bool) -> tuple[int, int]:
    """Return the steps in a window, and the windows in a step. One of the two is 1.

    A forced window never spans more than a step, so that every sample of the input is read.
    """
    outputs = 1 if forced else max(1, math.floor(window / step + 1e-6))
    return outputs, max(1, math.ceil(step / window - 1e-6))


def _norm(values: Tensor) -> Tensor:
    return torch.linalg.vector_norm(values, dim=(-3, -2, -1))


def _blow_up_time(history: Sequence[tuple[float, float]]) -> float | None:
    """Extrapolate the time that growing by e takes, which before a blow-up falls in a line."""
    if len(history) < 3:
        return None
    (t0, m0), (t1, m1), (t2, m2) = history
    if not 0 < m0 < m1 < m2:
        return None
    early, late = (t1 - t0) / math.log(m1 / m0), (t2 - t1) / math.log(m2 / m1)
    slope = 2 * (early - late) / (t2 - t0)
    blow_up = max(t2, (t1 + t2) / 2 + late / slope) if slope > 0.2 else math.inf
    return blow_up if blow_up < 2 * t2 else None
