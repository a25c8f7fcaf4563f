"""Surrogates of your own ODE and PDE: `python examples/own_equation.py`.

From this folder, the command line takes the same functions:

    lfno fit --task ode --data.equation.function own_equation.van_der_pol --operator picard
    lfno fit --task pde --data.equation.function own_equation.burgers --operator picard
"""

import numpy as np

import lfno
from datamodules import ODEFunction, PDEFunction, SimulatedData
from lfno.inference.equation import describe


def van_der_pol(t: float, y: np.ndarray, f: float) -> list[float]:
    x, v = y
    return [v, f - x - 0.5 * (1 + x * x) * v]


def burgers(u: np.ndarray, u_x: np.ndarray, u_xx: np.ndarray) -> np.ndarray:
    return 0.05 * u_xx - u * u_x


if __name__ == "__main__":
    oscillator = lfno.fit(data=SimulatedData(ODEFunction(van_der_pol), samples=30, steps=1000))
    equation = PDEFunction(burgers, boundary="periodic", points=48)
    flow = lfno.fit(data=SimulatedData(equation, samples=20, steps=26, step=0.02))
    print(*describe(flow))
