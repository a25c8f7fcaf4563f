"""The reaction-diffusion equation, Equation 7 of the LFNO paper."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from datamodules.equations.pde import PDE, Linear
from datamodules.fields import Coordinates


@dataclass(frozen=True, kw_only=True)
class ReactionDiffusion(PDE):
    """∂y/∂t = diffusion ∂²y/∂x² + rate y² - f, from zero and with zero ends.

    The paper prints 1 - 0.95 π² for the diffusion, which is negative and blows up at once.
    """

    variables = ("y",)

    diffusion: float = 1 - 0.95 / np.pi**2
    rate: float = 1.0
    length: float = 3.92

    def linear(self, laplacian: np.ndarray) -> Linear:
        return {(0, 0): self.diffusion * laplacian}

    def source(
        self, t: float, x: Coordinates, state: np.ndarray, forcing: np.ndarray
    ) -> Sequence[np.ndarray]:
        return [self.rate * state[0] ** 2 - forcing]
