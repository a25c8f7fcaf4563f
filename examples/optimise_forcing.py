"""Find the force that moves an oscillator along a path: `python examples/optimise_forcing.py`."""

import numpy as np
import torch
from scipy.integrate import solve_ivp
from scipy.interpolate import CubicSpline

import lfno

options = {"data.forcing": "Multisine", "data.samples": 30, "data.steps": 400, "data.step": 0.05}
options["model.tolerance"] = 1e-3  # The search stops here, far below the miss that matters.
surrogate = lfno.fit(task="duffing_c05", options=options).requires_grad_(False)

times = 0.05 * torch.arange(200, dtype=torch.float64)
wanted = 0.8 * (1 - torch.exp(-((times / 2.5) ** 3)))
forcing = torch.zeros(1, 1, len(times), dtype=torch.float64, requires_grad=True)
optimiser = torch.optim.LBFGS([forcing], max_iter=200, line_search_fn="strong_wolfe")


def loss() -> torch.Tensor:
    optimiser.zero_grad()
    value = (
        surrogate(forcing)[0, 0] - wanted
    ).square().sum() + 0.01 * forcing.diff().square().sum()
    value.backward()
    return value


optimiser.step(loss)

force = CubicSpline(times, forcing.detach()[0, 0])
truth = solve_ivp(
    lambda t, y: [y[1], force(t) - 0.5 * y[1] - y[0] - y[0] ** 3],
    (0, float(times[-1])), [0, 0], t_eval=times.numpy(), rtol=1e-8,
)  # fmt: skip
miss = np.abs(truth.y[0] - wanted.numpy()).max()
print(f"The true system misses the path by at most {miss:.2g}.")
