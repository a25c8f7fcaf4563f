"""The general operator of the Picard paper's Definition 1."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, get_args

import torch
from torch import Tensor, nn

from lfno.core.basis import along
from lfno.core.dispatch import full_precision
from lfno.core.grid import Counts, Spacing, check_at_least, check_signal, per_axis
from lfno.core.pointwise import Activation, Pointwise, activation_function
from lfno.core.space import families
from lfno.core.space.families import Family
from lfno.core.space.line import End
from lfno.data import DataSpec
from lfno.errors import InputError

MAX_COEFFICIENTS = 2**27


class Expansion(NamedTuple):
    """For each grid axis, ⟨ψ, ·⟩ as a (point, function) matrix and φ as (function, point)."""

    analysis: Sequence[Tensor]
    synthesis: Sequence[Tensor]

    def coefficients(self, field: Tensor) -> Tensor:
        """Map (batch, channel, *grid) to (batch, channel, m). A field may lack the time axis."""
        for axis in range(-1, 1 - field.ndim, -1):
            field = along(field, self.analysis[axis], axis)
        return field.flatten(2)

    def field(self, coefficients: Tensor) -> Tensor:
        """Map (batch, channel, n) to (batch, channel, *grid)."""
        field = coefficients.unflatten(2, [len(matrix) for matrix in self.synthesis])
        for axis, matrix in enumerate(self.synthesis, start=2):
            field = along(field, matrix, axis)
        return field


class KernelIntegral(nn.Module):
    """K u = Σ C[n, m] ⟨ψ_m, u⟩ φ_n, with a full matrix of channels for every pair n, m."""

    def __init__(self, in_channels: int, out_channels: int, rank: int, in_rank: int) -> None:
        super().__init__()
        shape = out_channels, rank, in_channels, in_rank
        self.coefficients = nn.Parameter(torch.zeros(shape))
        self.scale = 1 / math.sqrt(max(in_channels * in_rank, 1))

    def forward(self, field: Tensor, expansion: Expansion) -> Tensor:
        with full_precision(field) as field:
            matrix = self.coefficients.flatten(2).flatten(0, 1)
            mixed = (self.scale * expansion.coefficients(field)).flatten(1) @ matrix.T
            return expansion.field(mixed.unflatten(1, self.coefficients.shape[:2]))


class BasisLayer(nn.Module):
    """W u + K u + b."""

    def __init__(self, in_channels: int, out_channels: int, rank: int) -> None:
        super().__init__()
        self.local = Pointwise(in_channels, out_channels)
        self.kernel = KernelIntegral(in_channels, out_channels, rank, rank)

    def forward(self, field: Tensor, expansion: Expansion) -> Tensor:
        return self.local(field) + self.kernel(field, expansion)


class BasisOperator(nn.Module):
    """An input layer K⁽⁰⁾ u₀ + b⁽⁰⁾, hidden layers σ(W u + K u + b), and an output layer.

    With the `fourier` basis this is the paper's FNO, and with `haar` its wavelet operator. A
    forcing enters the input layer as W f + K f.

    Args:
        basis: `fourier`, `haar`, `legendre`, or `eigen` for the Laplacian's eigenfunctions in space
            and Legendre's polynomials in time.
        boundary: Which eigenfunctions. A `periodic` grid leaves out its second end.
        modes: Functions in time, then along each space axis. Their product is the rank N.
        width: Channels of a hidden layer.
        layers: Number of hidden layers.
        tied: Whether they all share their weights, as in Remark 3. Each then also receives the
            input layer's output, which Lemma 5 carries in spare channels.
        activation: The function σ.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        basis: Family = "eigen",
        boundary: End = "neumann",
        modes: Counts = (6, 16),
        width: int = 8,
        layers: int = 4,
        tied: bool = False,
        activation: Activation = "relu",
        initial_channels: int = 0,
        extent: Spacing | None = None,
        spec: DataSpec | None = None,
    ) -> None:
        super().__init__()
        check_at_least(1, width=width, layers=layers)
        if basis not in get_args(Family) or boundary not in ("dirichlet", "neumann", "periodic"):
            raise InputError(
                f"`basis` must be one of {', '.join(get_args(Family))}, and `boundary` dirichlet, "
                f"neumann or periodic; got {basis!r} and {boundary!r}."
            )
        self.modes, self.basis, self.boundary = per_axis(modes, extent), basis, boundary
        if spec and not spec.has_time:
            self.modes = (1, *self.modes[1:])
        rank, count = math.prod(self.modes), 1 if tied else layers
        if (total := count * (rank * width) ** 2) > MAX_COEFFICIENTS:
            raise InputError(
                f"These `modes` and `width` need {total:,} coefficients, over the limit of "
                f"{MAX_COEFFICIENTS:,}. The `modes` {self.modes} multiply: take fewer."
            )
        self.in_channels, self.layers, self.tied = in_channels, layers, tied
        self.activate: Callable[[Tensor], Tensor] = activation_function(activation)
        # Σ C[n, m] ⟨ψ_m(0, ·), u₀⟩ depends on m through its place in space alone.
        self.from_initial = KernelIntegral(initial_channels, width, rank, rank // self.modes[0])
        lift = torch.randn(width, 1, initial_channels, 1) / self.from_initial.scale
        at_first = torch.eye(rank, rank // self.modes[0])[:, None]  # It starts constant in time.
        self.from_initial.coefficients.data[:] = lift * at_first
        self.from_initial.requires_grad_(initial_channels > 0)
        self.from_forcing = BasisLayer(in_channels, width, rank) if in_channels else None
        self.bias = nn.Parameter(torch.zeros(1, width, rank))
        self.hidden = nn.ModuleList(BasisLayer(width, width, rank) for _ in range(count))
        self.output = BasisLayer(width, out_channels, rank)

    def forward(
        self, signal: Tensor, spacing: Spacing | None = None, *, initial: Tensor | None = None
    ) -> Tensor:
        """Predict the response. The basis spans the training window, whatever the `spacing`."""
        check_signal(signal, self.in_channels, len(self.modes))
        expansion = self.expansion(signal.shape[2:])
        first = expansion.field(self.bias).expand(len(signal), -1, *signal.shape[2:])
        if initial is not None:
            first = first + self.from_initial(initial, expansion)
        if self.from_forcing is not None:
            first = first + self.from_forcing(signal, expansion)
        state = first
        for index in range(self.layers):
            state = self.hidden[index % len(self.hidden)](state, expansion)
            state = self.activate(state + first if self.tied else state)
        return self.output(state, expansion)

    def expansion(self, grid: Sequence[int]) -> Expansion:
        """Return the basis on a grid."""
        boundaries: list[End | None] = [None, *[self.boundary] * (len(grid) - 1)]
        pairs = [
            families.on_grid(self.basis, count, points, end, end not in (None, "periodic"))
            for count, points, end in zip(self.modes, grid, boundaries, strict=True)
        ]
        return Expansion(*([x.to(self.bias) for x in part] for part in zip(*pairs, strict=True)))
