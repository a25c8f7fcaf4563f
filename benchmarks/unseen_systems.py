"""Nonlinear systems that no default was tuned on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from datamodules import ODE, Multisine, SimulatedData

Array = np.ndarray


@dataclass(frozen=True)
class VanDerPol(ODE):
    """A circuit with amplitude-dependent damping, a thousand times faster than the paper's."""

    variables = ("x", "v")

    def rate(self, t: float, state: Array, forcing: Array) -> Sequence[Array]:
        x, v = state
        return 1e3 * v, 1e3 * (forcing[0] - x - (0.1 + x * x) * v)


@dataclass(frozen=True)
class CoupledMasses(ODE):
    """Two forced masses joined by a stiffening spring: two inputs and two outputs."""

    variables = ("x1", "x2", "v1", "v2")
    inputs = 2

    def rate(self, t: float, state: Array, forcing: Array) -> Sequence[Array]:
        x1, x2, v1, v2 = state
        spring = 0.5 * (x1 - x2) + (x1 - x2) ** 3
        return (
            v1,
            v2,
            forcing[0] - 0.6 * v1 - 2 * x1 - spring,
            forcing[1] - 0.8 * v2 - 4 * x2 + spring,
        )


@dataclass(frozen=True)
class Friction(ODE):
    """A mass with smooth dry friction, seen through an accelerometer."""

    variables = ("x", "v")

    def rate(self, t: float, state: Array, forcing: Array) -> Sequence[Array]:
        x, v = state
        return v, forcing[0] - 4 * x - 0.1 * v - 0.6 * np.tanh(4 * v)


@dataclass(frozen=True)
class Reactor(ODE):
    """A stirred tank with Michaelis-Menten kinetics and an exponential response to its input."""

    variables = ("product", "substrate")

    def rate(self, t: float, state: Array, forcing: Array) -> Sequence[Array]:
        product, substrate = state
        reaction = 3 * substrate / (0.8 + substrate)
        return reaction - 1.5 * product, np.exp(forcing[0]) - 0.5 * substrate - reaction


def simulate(name: str) -> dict[str, Array]:
    """Return the arrays of one system, as `--task file` reads them."""
    fast = Multisine(amplitude=1.0, frequency=(300.0, 3000.0))
    data = {
        "van_der_pol": SimulatedData(VanDerPol(), fast, samples=200, steps=1024, step=2e-5),
        "coupled_masses": SimulatedData(
            CoupledMasses(),
            Multisine(amplitude=1.5),
            samples=200,
            steps=1024,
            step=0.02,
            outputs="x1,x2",
        ),
        "friction": SimulatedData(
            Friction(), Multisine(amplitude=1.0), samples=200, steps=1024, step=0.02, outputs="all"
        ),
        "reactor": SimulatedData(Reactor(), Multisine(), samples=200, steps=1024, step=0.02),
    }[name]
    arrays = data.simulate()
    if name == "friction":
        arrays["response"] = Friction().rate(
            0, arrays["response"].swapaxes(0, 1), arrays["forcing"].swapaxes(0, 1)
        )[1][:, None]
    return arrays


SYSTEMS = ("van_der_pol", "coupled_masses", "friction", "reactor")
