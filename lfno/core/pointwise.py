"""Maps that mix the channels at each grid point."""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple, get_args

import torch
from torch import Tensor, nn

from lfno.core.cpu.activations import ACTIVATIONS
from lfno.core.cpu.network import FusedNetwork
from lfno.core.dispatch import tuned_float32
from lfno.errors import InputError

Activation = Literal["relu", "sin", "gelu"]
_ACTIVATIONS: dict[str | None, Callable[[Tensor], Tensor]] = {
    None: lambda signal: signal,
    "relu": torch.relu,
    "sin": torch.sin,
    "gelu": partial(nn.functional.gelu, approximate="tanh"),
}


def activation_function(name: Activation | None) -> Callable[[Tensor], Tensor]:
    """Look an activation up by name."""
    if name not in _ACTIVATIONS:
        raise InputError(
            f"`activation` must be one of {', '.join(get_args(Activation))}, got {name!r}."
        )
    return _ACTIVATIONS[name]


def activation_code(name: Activation | None) -> int:
    """Return the number by which the CPU kernels know an activation."""
    activation_function(name)
    return ACTIVATIONS.index(name)


def _gated(hidden: Tensor) -> Tensor:
    gate, value = hidden.chunk(2, dim=1)
    return gate * torch.tanh(value)


class Affine(NamedTuple):
    """W x + b at every point of (batch, channel, *grid)."""

    weight: Tensor
    bias: Tensor | None

    def fuses_with(self, signal: Tensor) -> bool:
        """Whether a CPU kernel, which checks nothing, may apply this map to a signal."""
        fits = self.bias is not None and self.weight.shape[1] == signal.shape[1]
        return fits and signal.dtype == self.weight.dtype == torch.float32 and tuned_float32(signal)

    def __call__(self, signal: Tensor) -> Tensor:
        weight = self.weight.expand(len(signal), -1, -1)
        points, bias = signal.flatten(2), self.bias
        mixed = weight @ points if bias is None else torch.baddbmm(bias[:, None], weight, points)
        return mixed.unflatten(2, signal.shape[2:])


class Pointwise(nn.Linear):
    """A learned `Affine` map."""

    def forward(self, signal: Tensor) -> Tensor:
        return self.affine()(signal)

    def affine(self, lift: Tensor | None = None) -> Affine:
        """Return this map, applied after any matrix."""
        return Affine(self.weight if lift is None else self.weight @ lift, self.bias)

    def deferred(self, signal: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the result as a signal, and any matrix that is still to mix its channels.

        A linear layer can take that `lift` into its weights, and then work on fewer channels.
        """
        if self.bias is None or self.in_features + 1 >= self.out_features:
            return self(signal), None
        ones = signal.new_ones(len(signal), 1, *signal.shape[2:])
        return torch.cat([signal, ones], dim=1), torch.cat([self.weight, self.bias[:, None]], dim=1)


class PointwiseNetwork(nn.Module):
    """A network with one hidden layer at every point, such as the papers' projection Q.

    A `gated` unit is g · tanh(h), with its own weights for g and for h. A `residual` network adds
    its input to its output.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        hidden: int,
        activation: Activation | Literal["gated"],
        *,
        residual: bool = False,
    ) -> None:
        super().__init__()
        self.residual = residual
        self.activate = _gated if activation == "gated" else activation_function(activation)
        self.activation_code = ACTIVATIONS.index(activation)
        self.first = Pointwise(in_channels, 2 * hidden if activation == "gated" else hidden)
        self.second = Pointwise(hidden, out_channels)

    def forward(self, signal: Tensor) -> Tensor:
        first, second = self.first.affine(), self.second.affine()
        if not first.fuses_with(signal):
            response = self.second(self.activate(self.first(signal)))
            return signal + response if self.residual else response
        form = self.activation_code, self.residual
        response = FusedNetwork.apply(*form, signal.flatten(2), *first, *second)
        return response.unflatten(2, signal.shape[2:])
