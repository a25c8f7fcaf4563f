"""A user's grid seen as a box with boundary conditions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import torch
from torch import Tensor

from lfno.core.basis import along
from lfno.core.space.line import End, Ends, Kind, Line, line
from lfno.errors import InputError

Boundary = End | list[End]
"""One condition for every face, or one for each: the first axis's two ends, then the next's."""


@dataclass(frozen=True)
class Box:
    """The ends of each side, and whether a periodic side's grid repeats its first point."""

    ends: tuple[Ends, ...]
    closed: bool

    @classmethod
    def of(cls, boundary: Boundary, axes: int, closed: bool) -> "Box":
        """Read the `boundary` option."""
        faces = [boundary] * 2 * axes if isinstance(boundary, str) else list(boundary)
        ends = tuple(zip(faces[::2], faces[1::2], strict=False))
        known = set(faces) <= set(get_args(End))
        if len(faces) != 2 * axes or not known or any(x.count("periodic") == 1 for x in ends):
            raise InputError(
                f"`boundary` must be one of {', '.join(get_args(End))}, or a list of {2 * axes} in "
                f"which periodic ends come in pairs; got {boundary}."
            )
        return cls(ends, closed)

    def lengths(self, shape: Sequence[int], spacing: Sequence[float]) -> list[float]:
        """Return each side's length."""
        return [
            step * (points - (self.closed or ends[0] != "periodic"))
            for ends, points, step in zip(self.ends, shape, spacing, strict=True)
        ]

    def lines(self, kind: Kind, lengths: Sequence[float], sizes: Sequence[int]) -> tuple[Line, ...]:
        """Return the sides, with waves only where they meet the boundary conditions."""
        sides = []
        for ends, length, size in zip(self.ends, lengths, sizes, strict=True):
            waves = kind == "trigonometric" and ends[0] == ends[1] != "robin"
            waves = waves or ends[0] == "periodic"
            sides.append(line("trigonometric" if waves else "polynomial", length, ends, size))
        return tuple(sides)

    def open(self, field: Tensor) -> Tensor:
        """Drop the repeated points of (..., *grid)."""
        for axis in self._repeating():
            field = field.narrow(axis, 0, field.shape[axis] - 1)
        return field

    def close(self, field: Tensor) -> Tensor:
        """Undo `open`."""
        for axis in self._repeating():
            field = torch.cat([field, field.narrow(axis, 0, 1)], dim=axis)
        return field

    def resample(
        self, field: Tensor, lines: Sequence[Line], grid: Sequence[int], degree: int
    ) -> Tensor:
        """Return the spline through (..., *grid) on another grid."""
        if field.shape[-len(grid) :] == tuple(grid):
            return field
        field, wanted = self.open(field), self.open(torch.empty(tuple(grid), device="meta")).shape
        for axis, (side, points) in enumerate(zip(lines, wanted, strict=True), start=-len(grid)):
            matrix = torch.tensor(side.spline(field.shape[axis], degree, side.grid(points)))
            field = along(field, matrix.to(field), axis)
        return self.close(field)

    def blend(self, field: Tensor) -> Tensor:
        """Return the field that is straight along each side and meets this one's Dirichlet ends.

        Diffusion leaves it alone. It is zero if there is no such end.
        """
        if not any("dirichlet" in ends for ends in self.ends):
            return torch.zeros_like(field)
        for axis, ends in enumerate(self.ends, start=-len(self.ends)):
            series = field.movedim(axis, -1)
            pairs = zip(ends, (series[..., :1], series[..., -1:]), strict=True)
            held = [x for end, x in pairs if end == "dirichlet"] or [series.mean(-1, keepdim=True)]
            share = torch.linspace(0, 1, series.shape[-1], dtype=field.dtype, device=field.device)
            field = torch.lerp(held[0], held[-1], share).movedim(-1, axis)
        return field

    def _repeating(self) -> list[int]:
        sides = enumerate(self.ends, start=-len(self.ends))
        return [axis for axis, ends in sides if self.closed and ends[0] == "periodic"]
