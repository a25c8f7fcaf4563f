"""The heat equation, Equation 6 of the LFNO paper."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from datamodules.equations.pde import PDE, Linear
from datamodules.fields import Coordinates


@dataclass(frozen=True, kw_only=True)
class Heat(PDE):
    """∂y/∂t = diffusion ∂²y/∂x² - f, from zero and with zero ends."""

    variables = ("y",)

    diffusion: float = 1.0
    length: float = 3.92

    def linear(self, laplacian: np.ndarray) -> Linear:
        return {(0, 0): self.diffusion * laplacian}

    def source(
        self, t: float, x: Coordinates, state: np.ndarray, forcing: np.ndarray
    ) -> Sequence[np.ndarray]:
        return [-forcing]
