"""The operator of "LFNO: Bridging Laplace and Fourier for Effective Operator Learning"."""

from torch import Tensor, nn

from lfno.core.grid import Counts, Spacing, check_at_least, check_signal, per_axis, with_position
from lfno.core.pointwise import Activation, Pointwise, PointwiseNetwork, activation_function
from lfno.core.pole_residue import PoleResidue
from lfno.core.poles import Part
from lfno.core.spectral import SpectralConv


class LFNO(nn.Module):
    """Figure 1: a transient and a steady branch on the lifted input, summed and projected.

    u(t) = Σ γ exp(μt) + Σ λ R(ω) exp(iωt). The steady branch's R absorbs the factor H(iω) in λ.
    The defaults are the paper's Table 4.

    Args:
        width: Channels between the lift and the projection.
        modes: Poles, and Fourier modes, along each axis.
        transient_layers: Depth of the transient branch.
        steady_layers: Depth of the steady branch.
        hidden: Width of the projection's hidden layer.
        activation: Applied between layers and inside the projection.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        width: int = 4,
        modes: Counts = (16,),
        transient_layers: int = 4,
        steady_layers: int = 2,
        hidden: int = 128,
        activation: Activation = "relu",
        extent: Spacing | None = None,
        band: float | None = None,
    ) -> None:
        super().__init__()
        check_at_least(0, transient_layers=transient_layers, steady_layers=steady_layers)
        check_at_least(1, width=width, hidden=hidden, layers=transient_layers + steady_layers)
        modes = per_axis(modes, extent)
        self.in_channels, self.axes = in_channels, len(modes)
        activation_function(activation)  # Refuses an unknown name.
        self.activation = activation
        self.lift = Pointwise(in_channels + self.axes - 1, width)
        self.transient = nn.ModuleList(
            PoleResidue(width, width, modes, local=True, extent=extent, band=band)
            for _ in range(transient_layers)
        )
        self.steady = nn.ModuleList(SpectralConv(width, width, modes) for _ in range(steady_layers))
        self.project = PointwiseNetwork(width, out_channels, hidden, activation)

    def forward(
        self, signal: Tensor, spacing: Spacing | None = None, part: Part = "full"
    ) -> Tensor:
        """Predict the response. With `part`, only that branch reaches the projection."""
        check_signal(signal, self.in_channels, self.axes)
        lifted = self.lift(with_position(signal))
        branches = []
        if self.transient and part != "steady":
            branches.append(self._branch(self.transient, lifted, spacing, "transient"))
        if self.steady and part != "transient":
            branches.append(self._branch(self.steady, lifted))
        return self.project(sum(branches[1:], branches[0]) if branches else 0 * lifted)

    def _branch(self, layers: nn.ModuleList, state: Tensor, *arguments: object) -> Tensor:
        for index, layer in enumerate(layers):
            state = layer(state, *arguments, activation=self.activation if index else None)
        return state
