"""What lfno's operators are timed against."""

import math
from functools import reduce

import torch
from torch import Tensor, nn

import lfno
from lfno.core.pointwise import Affine, PointwiseNetwork


class TermByTerm(nn.Module):
    """The pole-residue formula as published: a term for each frequency, channel pair and pole.

    With two axes it has only the published steady-steady and transient-transient products. It
    leaves out any activation, so a stack of these costs less than the real one.
    """

    def __init__(self, width: int, poles: tuple[int, ...]) -> None:
        super().__init__()
        self.poles = nn.ParameterList(
            torch.complex(-1 - torch.rand(width, width, n), 50 * torch.rand(width, width, n))
            for n in poles
        )
        self.residues = nn.Parameter(torch.randn(width, width, *poles, dtype=torch.cfloat) / width)
        self.local = getattr(nn, f"Conv{len(poles)}d")(width, width, 1)

    def forward(
        self, signal: Tensor, spacing: None, part: str, lift: Tensor | None = None, **_: object
    ) -> Tensor:
        signal = signal if lift is None else Affine(lift, None)(signal)
        grid, axes = signal.shape[2:], tuple(range(2, signal.ndim))
        resolvents, decays = [], []
        for poles, size in zip(self.poles, grid, strict=True):
            frequencies = 2j * math.pi * torch.fft.fftfreq(size, 1 / size, device=signal.device)
            resolvents.append(1 / (frequencies - poles[..., None]))
            decays.append((poles[..., None] * torch.arange(size).to(signal) / size).exp())
        terms = self.residues.flatten(2)[..., None] * reduce(_all_pairs, resolvents)
        alpha = torch.fft.fftn(signal, dim=axes, norm="forward").flatten(2)
        gamma = -torch.einsum("bif,iopf->biop", alpha, terms)
        response = torch.einsum("biop,iopt->bot", gamma, reduce(_all_pairs, decays))
        response = response.unflatten(2, grid)
        if part == "full":
            steady = torch.einsum("bif,iopf->bof", alpha, terms).unflatten(2, grid)
            response = response + torch.fft.ifftn(steady, dim=axes, norm="forward")
        return response.real + self.local(signal)


def _all_pairs(first: Tensor, second: Tensor) -> Tensor:
    """Multiply two (in, out, pole, point) tables into (in, out, pole², point²)."""
    return (first[:, :, :, None, :, None] * second[:, :, None, :, None]).flatten(4).flatten(2, 3)


class _ChannelsLast(nn.Module):
    """A projection as published: two `nn.Linear` layers, with the channels moved last."""

    def __init__(self, network: PointwiseNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, signal: Tensor) -> Tensor:
        hidden = nn.functional.linear(signal.movedim(1, -1), *self.network.first.affine())
        response = nn.functional.linear(
            self.network.activate(hidden), *self.network.second.affine()
        )
        return response.movedim(-1, 1)


class Direct(nn.Module):
    """LNO or LFNO with its pole-residue layers term by term, and with no tuned kernel."""

    def __init__(self, operator: lfno.LNO | lfno.LFNO, width: int, poles: tuple[int, ...]) -> None:
        super().__init__()
        layers = operator.layers if isinstance(operator, lfno.LNO) else operator.transient
        for index in range(len(layers)):
            layers[index] = TermByTerm(width, poles)
        operator.project = _ChannelsLast(operator.project)
        self.operator = operator

    def forward(self, signal: Tensor) -> Tensor:
        with lfno.plain_definitions():
            return self.operator(signal)


def neuraloperator_twin(ours: lfno.FNO, grid: tuple[int, ...]) -> nn.Module:
    """Return the `neuraloperator` package's FNO with the same layers and weights as a ReLU FNO."""
    from neuralop.models import FNO

    width, (*outer, last) = ours.lift.out_features, ours.spectral[0].modes
    twin = FNO(
        n_modes=(*(2 * count - 1 for count in outer), 2 * last - 1),
        in_channels=ours.in_channels,
        out_channels=ours.project.second.out_features,
        hidden_channels=width,
        n_layers=len(ours.spectral),
        lifting_channel_ratio=0,
        projection_channel_ratio=ours.project.first.out_features / width,
        non_linearity=torch.relu,
        use_channel_mlp=False,
    )
    # Our space axes include their second end.
    twin.positional_embedding.grid_boundaries = [[0, 1], *([0, n / (n - 1)] for n in grid[1:])]
    blocks = twin.fno_blocks
    maps = [ours.lift, ours.project.first, ours.project.second]
    with torch.no_grad():
        for theirs, own in zip([*twin.lifting.fcs, *twin.projection.fcs], maps, strict=True):
            theirs.weight.copy_(own.weight[..., None])
            theirs.bias.copy_(own.bias)
        for index, (spectral, local) in enumerate(zip(ours.spectral, ours.local, strict=True)):
            blocks.convs[index].weight.tensor.copy_(torch.view_as_complex(spectral.weight))
            blocks.convs[index].bias.view(-1).copy_(local.bias)
            blocks.fno_skips[index].conv.weight.copy_(local.weight[..., None])
    return twin
