"""A field's values on Dirichlet faces, spread over the box so that diffusion leaves them alone.

What remains of the field is zero on those faces, as the modes are.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from lfno.core.space.box import Box
from lfno.core.space.eigenbasis import Eigenbasis


class Driven(NamedTuple):
    """A species' value on a face follows an input, with a gain on the unit scale."""

    species: int
    face: int
    input: int
    gain: float


def driven_shapes(
    box: Box, driven: Sequence[Driven], species: int, signal: Tensor
) -> Float[Tensor, "input species *grid"]:
    """Return the lift for a unit of each input, on the open grid of a signal."""
    shapes = signal.new_zeros(signal.shape[1], species, *signal.shape[3:])
    for each in driven:
        axis, end = divmod(each.face, 2)
        shapes[each.input, each.species].select(axis, -end).add_(each.gain)
    return box.blend(shapes)


def follow(
    shapes: Float[Tensor, "input species point"], inputs: Float[Tensor, "batch input time point"]
) -> Float[Tensor, "batch species time point"]:
    """Return the part of the lift that moves. An input that drives it is the same everywhere."""
    return torch.einsum("bit,isp->bstp", inputs[..., 0], shapes)


def tilts(basis: Eigenbasis, lift: Tensor, length: float) -> list[Tensor]:
    """Return the slopes of (..., *grid) at the nodes, along each axis of a box of that length."""
    slopes = []
    for axis, side in enumerate(basis.lines, start=-len(basis.lines)):
        rise = lift.diff(dim=axis).mean(axis, keepdim=True).expand_as(lift)
        slopes.append(basis.interpolate(rise, 1) / (length * side.grid(lift.shape[axis])[1]))
    return slopes
