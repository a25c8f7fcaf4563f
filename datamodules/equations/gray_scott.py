"""The Gray-Scott equations, Equation 9 of the LFNO paper."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from datamodules.equations.pde import PDE, Linear, Start
from datamodules.fields import Coordinates


@dataclass(frozen=True, kw_only=True)
class GrayScott(PDE):
    """∂u/∂t = rᵤ ∇²u - u v² + F (1 - u) + f / 10 and ∂v/∂t = rᵥ ∇²v + u v² - (F + K) v + f / 10.

    Each species starts from one constant in (0, 1), drawn once for the data set. With
    `random_start`, each sample starts from its own smooth fields in (0, 1), which become an input.
    """

    variables = ("u", "v")

    diffusion: tuple[float, float] = (0.01, 0.02)
    feed: float = 0.04
    kill: float = 0.06
    random_start: bool = False
    nodes: int = 72

    def start(self, rng: np.random.Generator, samples: int) -> Start:
        if not self.random_start:
            return self.uniform(rng.uniform(size=2).tolist())
        gains = rng.normal(size=(2, 6, samples)) / 3
        wavenumbers = np.pi / self.length * np.arange(6)
        return lambda x: (1 + np.tanh(np.cos(x[0][:, None] * wavenumbers) @ gains)) / 2

    def linear(self, laplacian: np.ndarray) -> Linear:
        return {(k, k): diffusion * laplacian for k, diffusion in enumerate(self.diffusion)}

    def source(
        self, t: float, x: Coordinates, state: np.ndarray, forcing: np.ndarray
    ) -> Sequence[np.ndarray]:
        u, v = state
        converted, supplied = u * v * v, forcing / 10
        return supplied - converted + self.feed * (1 - u), supplied + converted - (
            self.feed + self.kill
        ) * v
