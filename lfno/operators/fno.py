"""The operator of "Fourier Neural Operator for Parametric Partial Differential Equations"."""

from torch import Tensor, nn
from torch.nn.functional import pad

from lfno.core.grid import Counts, Spacing, check_at_least, check_signal, per_axis, with_position
from lfno.core.pointwise import Activation, Pointwise, PointwiseNetwork, activation_function
from lfno.core.spectral import SpectralConv
from lfno.data import DataSpec
from lfno.errors import InputError


class FNO(nn.Module):
    """Lift the input and its coordinates, apply σ(W x + F⁻¹ R F x) layer by layer, and project.

    Its modes belong to the training window, so it ignores `spacing`. The defaults are the LFNO
    paper's Table 4.

    Args:
        width: Channels between the lift and the projection.
        modes: Fourier modes along each axis.
        layers: Number of Fourier layers.
        hidden: Width of the projection's hidden layer.
        activation: Applied between layers and inside the projection.
        padding: Zeros appended to each axis, as a share of it, unless the data is periodic there.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        width: int = 4,
        modes: Counts = (16,),
        layers: int = 4,
        hidden: int = 128,
        activation: Activation = "relu",
        padding: float = 0.0,
        extent: Spacing | None = None,
        spec: DataSpec | None = None,
    ) -> None:
        super().__init__()
        check_at_least(1, width=width, layers=layers, hidden=hidden)
        if padding < 0:
            raise InputError(f"`padding` cannot be negative, got {padding}.")
        modes = per_axis(modes, extent)
        if spec and not spec.has_time:
            modes = (1, *modes[1:])
        self.in_channels, self.axes = in_channels, len(modes)
        self.padding = [
            0.0 if spec and spec.is_periodic(axis) else padding for axis in range(self.axes)
        ]
        activation_function(activation)  # Refuses an unknown name.
        self.activation = activation
        self.lift = Pointwise(in_channels + self.axes, width)
        self.spectral = nn.ModuleList(SpectralConv(width, width, modes) for _ in range(layers))
        self.local = nn.ModuleList(Pointwise(width, width) for _ in range(layers))
        self.project = PointwiseNetwork(width, out_channels, hidden, activation)

    def forward(self, signal: Tensor, spacing: Spacing | None = None) -> Tensor:
        """Predict the response."""
        check_signal(signal, self.in_channels, self.axes)
        grid = signal.shape[2:]
        state, lift = self.lift.deferred(with_position(signal, in_time=True))
        added = [round(share * size) for share, size in zip(self.padding, grid, strict=True)]
        if any(added):
            state = pad(state, [n for count in added[::-1] for n in (0, count)])
        for index, (spectral, local) in enumerate(zip(self.spectral, self.local, strict=True)):
            before = {"activation": self.activation} if index else {"lift": lift}
            state = spectral(state, local=local, **before)
        unpadded = [slice(None), slice(None), *map(slice, grid)]
        return self.project(state[tuple(unpadded)])
