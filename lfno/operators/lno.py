"""The Laplace neural operator of "Laplace neural operator for solving differential equations"."""

import torch
from torch import Tensor, nn

from lfno.core.grid import Counts, Spacing, check_at_least, check_signal, per_axis, with_position
from lfno.core.pointwise import Activation, Pointwise, PointwiseNetwork, activation_function
from lfno.core.pole_residue import PoleResidue
from lfno.core.poles import Part, PoleBank
from lfno.data import DataSpec
from lfno.traits import Traits


class LNO(nn.Module):
    """Lift, pole-residue layers with their local maps, and a projection.

    It is causal, so it serves any record length. The defaults are the LFNO paper's Table 4.

    Args:
        width: Channels between the lift and the projection.
        modes: Poles in time, then Fourier modes along each space axis.
        layers: Number of pole-residue layers.
        hidden: Width of the projection's hidden layer.
        activation: Applied between layers and inside the projection.
    """

    traits = Traits(causal=True, any_duration=True, forgets=True)

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        width: int = 4,
        modes: Counts = (16,),
        layers: int = 1,
        hidden: int = 128,
        activation: Activation = "sin",
        extent: Spacing | None = None,
        band: float | None = None,
        spec: DataSpec | None = None,
    ) -> None:
        super().__init__()
        check_at_least(1, width=width, layers=layers, hidden=hidden)
        modes = per_axis(modes, extent)
        self.in_channels, self.axes = in_channels, len(modes)
        self.has_time = spec is None or spec.has_time
        activation_function(activation)  # Refuses an unknown name.
        self.activation = activation
        self.lift = Pointwise(in_channels + self.axes - 1, width)
        self.layers = nn.ModuleList(
            PoleResidue(width, width, modes, local=True, extent=extent, band=band)
            for _ in range(layers)
        )
        self.project = PointwiseNetwork(width, out_channels, hidden, activation)

    def forward(
        self, signal: Tensor, spacing: Spacing | None = None, part: Part = "full"
    ) -> Tensor:
        """Predict the response. With `part="steady"`, every transient is switched off."""
        check_signal(signal, self.in_channels, self.axes)
        state, lift = self.lift.deferred(with_position(signal))
        if not self.has_time:  # Poles need time to act, so the input is held for one step.
            state = torch.cat([state, state], dim=2)
        for index, layer in enumerate(self.layers):
            before = {"activation": self.activation} if index else {"lift": lift}
            state = layer(state, spacing, part, **before)
        return self.project(state if self.has_time else state[:, :, 1:])

    def memory(self) -> float:
        """Return the time in which an input's effect falls below float32's rounding."""
        banks = (module for module in self.modules() if isinstance(module, PoleBank))
        lives = [float(-1 / bank.poles_and_residues()[0].detach().real.max()) for bank in banks]
        return 16 * max(lives) + 2 * sum(lives)
