"""The operator that the proof of the Picard paper's Theorem 1 builds."""

import math
from collections.abc import Callable, Sequence
from typing import cast

import torch
from torch import Tensor, nn

from lfno.core.grid import Spacing, check_signal, time_step
from lfno.core.scalar_networks import ReLUNetwork, ReQUNetwork
from lfno.core.space.eigenbasis import Eigenbasis, Factor, trigonometric_factor
from lfno.core.space.line import End, Kind, Trigonometric, line
from lfno.dynamics.duhamel import Spectrum
from lfno.dynamics.windows import Stop, Windows
from lfno.errors import InputError
from lfno.traits import Traits

_ROUNDING = 1e-12  # What the transforms leave of an exact zero, relative to a sample's peak.


class ConstructedPicard(nn.Module):
    """Γ = Φ^[J][0], with Φ[u] = S(t) u₀ + ∫ S(t - τ) F_net(u) dτ, repeated window after window.

    `lfno.construct` chooses these options and fills in the weights: L's eigenvalues and
    eigenfunctions, and the network for F. Training changes the eigenvalues and the network.

    Args:
        sides: The box's size.
        boundary: The condition on all its faces.
        kind: The functions along a side. With `linear` the operator keeps the sign.
        size: Nodes, and so eigenfunctions, along each side.
        vectors: Whether the eigenfunctions are the `lines`' own, or stored `real` or `complex`.
        separable: Whether they are products of one function for each side.
        window: The longest time T that one application spans.
        nodes: Polynomials in time on a window.
        iterations: The number J of Picard iterations.
        pieces: Straight pieces of the ReLU network, or with `linear` the polynomial's degree.
        reach: The network follows F up to this multiple of the radius R.
        bound: A solution stops at this multiple of R.
        measured: What the construction measured and the theorem gives, by name.
    """

    traits = Traits(
        causal=True,
        any_duration=True,
        stops=True,
        bounded=True,
        trainable_from_scratch=False,
        points_at_a_time=2**22,  # It works on one window of a few modes, whatever the grid.
    )
    rates: nn.Parameter
    transforms: Tensor

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        sides: list[float],
        boundary: End,
        kind: Kind,
        size: int,
        vectors: str,
        separable: bool,
        window: float,
        nodes: int,
        iterations: int,
        pieces: int,
        reach: float,
        bound: float,
        measured: dict[str, float | None] | None = None,
    ) -> None:
        super().__init__()
        if (in_channels, out_channels) != (0, 1):
            raise InputError("A constructed operator maps one initial state to one response.")
        self.lines = tuple(line(kind, side, (boundary, boundary), size) for side in sides)
        self.window, self.nodes, self.iterations, self.bound = window, nodes, iterations, bound
        self.positive, self.measured = kind == "linear", measured or {}
        self.network = ReQUNetwork(pieces) if self.positive else ReLUNetwork(pieces, reach)
        modes, pair = size ** len(sides), (2,) * (vectors == "complex")
        count, width = (len(sides), size) if separable else (1, modes)
        shape = (count * (vectors != "lines"), 2, width, width, *pair)
        self.register_buffer("transforms", torch.zeros(shape, dtype=torch.float64))
        self.rates = nn.Parameter(torch.zeros(modes, *pair, dtype=torch.float64))

    @property
    def depth(self) -> int:
        """The layers L of one window, in the form of Definition 1."""
        return 1 + (self.iterations - 1) * self.network.depth

    @property
    def neurons(self) -> int:
        """The neurons H of one window: the network's, and two a layer that carry S(t) u₀."""
        return 2 + (self.iterations - 1) * (self.network.neurons + 2 * self.network.depth)

    @property
    def rank(self) -> int:
        """The number N of basis functions in time and space."""
        return self.nodes * len(self.rates)

    @property
    def error_estimate(self) -> float | None:
        """The worst RMS error over the measured horizon, as a share of R, before any training."""
        return self.measured.get("error_estimate")

    def forward(self, signal: Tensor, spacing: Spacing | None = None, *, initial: Tensor) -> Tensor:
        """Predict on the grid of `signal`, which has no channels. Past the ball all is NaN."""
        return self.solve(signal, spacing, initial)[0]

    def stop(
        self, signal: Tensor, spacing: Spacing | None = None, *, initial: Tensor
    ) -> Stop | None:
        """Say when one sample leaves the ball."""
        if initial.abs().max() > self.bound:
            return Stop(0.0, None)
        return self.solve(signal, spacing, initial)[1].stop()

    def solve(
        self,
        signal: Tensor,
        spacing: Spacing | None,
        initial: Tensor,
        exact: Callable[[Tensor], Tensor] | None = None,
    ) -> tuple[Tensor, Windows]:
        """Return the response and its windows. An `exact` F takes the network's place."""
        check_signal(signal, 0, 1 + len(self.lines))
        steps, *grid = signal.shape[2:]
        with torch.autocast(signal.device.type, enabled=False):
            windows = self.windows(grid, exact)
            step = time_step(signal, spacing, self.window)
            states = windows.solve(self.start(windows, initial), steps, step, self.window)
            response = windows.basis.on_grid(states[:, :, 0], grid)
        if self.positive:
            peaks = response.flatten(2).nan_to_num().abs().amax(2).view(-1, 1, 1, *[1] * len(grid))
            response = torch.where(response.abs() < _ROUNDING * peaks, 0, response)
        response[:, :, 0] = initial
        response[initial.flatten(1).abs().amax(1) > self.bound] = math.nan
        return response, windows

    def start(self, windows: Windows, initial: Tensor) -> Tensor:
        """Return the state of a cubic spline, or of the lines, through the initial values."""
        nodal = windows.basis.project(initial.to(self.rates.dtype), 1 if self.positive else 3)
        return windows.basis.analyse(nodal).unsqueeze(2)

    def windows(
        self, grid: Sequence[int], exact: Callable[[Tensor], Tensor] | None = None
    ) -> Windows:
        """Return the layer, with the ball measured at the points of a grid."""
        rates, transforms = cast(Tensor, self.rates), self.transforms
        if rates.ndim == 2:
            rates, transforms = torch.view_as_complex(rates), torch.view_as_complex(transforms)
        factors = [Factor(*pair) for pair in transforms] or [
            trigonometric_factor(side, rates.dtype, rates.device)
            for side in self.lines
            if isinstance(side, Trigonometric)
        ]
        basis, function = Eigenbasis(self.lines, factors), exact or self.network

        def peak(state: Tensor) -> Tensor:
            return basis.on_grid(state, grid).flatten(1).abs().amax(1).nan_to_num(math.inf)

        return Windows(
            basis,
            Spectrum(rates[None]),
            lambda u, _: function(u),
            peak,
            self.bound,
            self.nodes,
            self.iterations,
        )
