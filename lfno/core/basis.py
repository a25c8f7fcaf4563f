"""Linear maps that act through a few basis functions along a signal's last axis."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
from torch import Tensor

from lfno.core.cpu.projection import Merge, Split, in_tiles
from lfno.core.dispatch import tuned_float32
from lfno.core.pointwise import Activation, Affine, activation_code, activation_function

Mix = Callable[[Tensor], Tensor]


class Basis:
    """Real (function, point) matrices: `analysis` gives coefficients, and `synthesis` a signal."""

    def __init__(self, analysis: Tensor, synthesis: Tensor) -> None:
        self.analysis, self.synthesis = analysis, synthesis

    def analyse(self, signal: Tensor) -> Tensor:
        """Map (..., point) to (..., function)."""
        return signal @ self.analysis.T

    def synthesise(self, coefficients: Tensor, points: int) -> Tensor:
        """Map (..., function) to (..., point)."""
        return coefficients @ self.synthesis

    def through(
        self,
        signal: Tensor,
        mix: Mix,
        local: Affine | None = None,
        activation: Activation | None = None,
    ) -> Tensor:
        """Return synthesise(mix(analyse(a))) + local(a), for a = activation(signal)."""
        if not self._tuned(signal) or (local and not local.fuses_with(signal)):
            signal = activation_function(activation)(signal)
            response = self.synthesise(mix(self.analyse(signal)), signal.shape[-1])
            return response if local is None else response + local(signal)
        (batch, channels, *rows, points), (analysis, synthesis) = signal.shape, self._tiled
        weight, bias = local or (signal.new_empty(0, channels), signal.new_empty(0))
        signal = signal.reshape(batch, channels, count := math.prod(rows), points)
        coefficients, onto = Split.apply(
            activation_code(activation), analysis, signal, weight, bias
        )
        mixed = mix(coefficients.view(batch, channels, *rows, coefficients.shape[3]))
        response = Merge.apply(
            onto, mixed.reshape(*mixed.shape[:2], count, mixed.shape[-1]), synthesis
        )
        return response.view(*mixed.shape[:-1], points)

    def _tuned(self, signal: Tensor) -> bool:
        return tuned_float32(signal) and not signal.is_complex()

    @cached_property
    def _tiled(self) -> tuple[tuple[np.ndarray, ...], ...]:
        return in_tiles(self.analysis), in_tiles(self.synthesis)


def along(signal: Tensor, matrix: Tensor, axis: int) -> Tensor:
    """Apply a (from, to) matrix along one axis."""
    axis %= signal.ndim
    if axis == signal.ndim - 1:
        return signal @ matrix
    rows = signal.flatten(axis + 1).flatten(0, axis - 1) if axis else signal.flatten(1)[None]
    mapped = matrix.T.expand(len(rows), -1, -1).bmm(rows)
    return mapped.view(*signal.shape[:axis], matrix.shape[1], *signal.shape[axis + 1 :])
