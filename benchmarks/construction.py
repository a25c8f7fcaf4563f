"""Constructed operators against `solve_ivp`, on 100 initial states for each pair of L and F.

    python benchmarks/construction.py [PICTURE.png]

The references share no code with the operators: they use SciPy's cosine and sine transforms, or
Chebyshev collocation.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.fft
import scipy.sparse
from matplotlib.figure import Figure
from scipy.integrate import solve_ivp
from scipy.interpolate import BarycentricInterpolator, CubicSpline
from scipy.ndimage import gaussian_filter

from lfno import parabolic as p
from lfno.reporting import plots

TOLERANCES = 1e-1, 1e-2, 1e-3, 1e-4
STATES, STEPS = 100, 21


class Modes(NamedTuple):
    """One side of a reference's discretisation, in the eigenvectors of L."""

    rates: np.ndarray
    from_grid: np.ndarray
    to_grid: np.ndarray
    to_nodes: np.ndarray
    from_nodes: np.ndarray


def waves(points: int, size: int, sine: bool, symbol: Callable) -> Modes:
    transform = scipy.fft.dst if sine else scipy.fft.dct
    grid, fine = np.linspace(0, 1, points), (np.arange(2**14) + 0.5) / 2**14
    spline = CubicSpline(grid, np.eye(points))(fine)
    from_grid = transform(spline, axis=0, norm="ortho")[:size] / 2**7
    k = np.pi * (np.arange(size) + sine)

    def at(x: np.ndarray) -> np.ndarray:
        return np.where(k > 0, 2**0.5, 1) * (np.sin if sine else np.cos)(np.outer(x, k))

    to_nodes = at((np.arange(size) + 0.5) / size)
    return Modes(symbol(k * k), from_grid, at(grid), to_nodes, np.linalg.inv(to_nodes))


def chebyshev(points: int, size: int, linear: p.Elliptic) -> Modes:
    x, grid = (1 - np.cos(np.linspace(0, np.pi, size))) / 2, np.linspace(0, 1, points)
    weights = (-1.0) ** np.arange(size) * np.r_[0.5, np.ones(size - 2), 0.5]
    cardinal = BarycentricInterpolator(x, np.eye(size), wi=weights)
    a, b, c = (
        (f(x) if callable(f) else np.full(size, f))[:, None]
        for f in (linear.diffusion, linear.drift, linear.potential)
    )
    slope, extend = cardinal.derivative(x), np.eye(size)[:, 1:-1]
    if linear.boundary == "robin":
        ends = [[-1], [1]] * (a * slope)[[0, -1]] + linear.robin * np.eye(size)[[0, -1]]
        extend[[0, -1]] = -np.linalg.solve(ends[:, [0, -1]], ends[:, 1:-1])
    rates, vectors = np.linalg.eig(
        ((-slope @ (a * slope) + b * slope + c * np.eye(size)) @ extend)[1:-1]
    )
    inverse = np.linalg.inv(vectors)
    from_grid = inverse @ CubicSpline(grid, np.eye(points))(x[1:-1])
    return Modes(rates, from_grid, cardinal(grid) @ extend @ vectors, vectors, inverse)


def reference(modes: Modes, reaction: Callable, states: np.ndarray, horizon: float) -> np.ndarray:
    """Return (state, time, *grid)."""
    square = states.ndim == 3

    def along(matrix: np.ndarray, fields: np.ndarray) -> np.ndarray:
        return matrix @ fields @ matrix.T if square else fields @ matrix.T

    start = along(modes.from_grid, states)
    rates = np.add.outer(modes.rates, modes.rates) if square else modes.rates

    def rate(_: float, flat: np.ndarray) -> np.ndarray:
        c = flat.reshape(start.shape)
        return (
            along(modes.from_nodes, reaction(along(modes.to_nodes, c).real)) - rates * c
        ).ravel()

    jacobian = scipy.sparse.diags_array(-np.broadcast_to(rates, start.shape).ravel()).tocsc()
    method = {"method": "RK45"} if square else {"method": "BDF", "jac": jacobian}
    times = np.linspace(0, horizon, STEPS)
    flat = solve_ivp(
        rate, times[[0, -1]], start.ravel(), t_eval=times, rtol=1e-7, atol=1e-8, **method
    ).y
    solution = along(modes.to_grid, flat.T.reshape(STEPS, *start.shape)).real
    solution[0] = states
    return solution.swapaxes(0, 1)


def initial_states(grid: tuple[int, ...], nonnegative: bool) -> np.ndarray:
    """Both constants, a spike and a checkerboard, then noise, jumps and waves of every width."""
    rng, spike = np.random.default_rng(1), np.full(grid, -1.0)
    spike[tuple(n // 3 for n in grid)] = 1
    states = [np.ones(grid), -np.ones(grid), spike, -((-1.0) ** np.indices(grid).sum(0))]
    while len(states) < STATES:
        smooth = gaussian_filter(rng.normal(size=grid), rng.uniform(0.5, grid[0] / 8))
        noise = rng.uniform(-1, 1, grid)
        states += [noise, np.sign(noise), np.sign(smooth), smooth / np.abs(smooth).max()]
    return (np.array(states) + nonnegative) / (1 + nonnegative)


def pairs() -> dict[str, tuple]:
    """Return L, F, the reference's modes and the construction's options, by name."""
    drift = p.Elliptic(diffusion=lambda x: 0.02 * (1 + x), drift=0.2, boundary="robin", robin=0.1)
    well = p.Schrodinger(diffusion=0.02, potential=lambda x: 8 * (x - 0.5) ** 2)
    return {
        "Neumann Laplacian, Allen-Cahn": (
            p.Laplacian(diffusion=0.01, boundary="neumann"), p.AllenCahn(),
            waves(64, 512, False, lambda k2: 0.01 * k2), {},
        ),
        "Fractional Laplacian, -|u|^1.5 u": (
            p.FractionalLaplacian(diffusion=0.05, order=1.5), p.PowerLaw(2.5, -5.0),
            waves(64, 768, True, lambda k2: 0.05 * k2**0.75), {},
        ),
        "Drift with Robin ends, Fisher-KPP": (
            drift, p.FisherKPP(2.0), chebyshev(64, 320, drift), {"nonnegative": True},
        ),
        "Schrödinger, u³": (well, p.PowerLaw(3), chebyshev(64, 320, well), {"horizon": 0.35}),
        "Biharmonic, Nagumo": (
            p.Biharmonic(diffusion=1e-4, boundary="neumann"), p.Nagumo(2.0),
            waves(64, 256, False, lambda k2: 1e-4 * k2**2), {},
        ),
        "2-D Neumann Laplacian, Allen-Cahn": (
            p.Laplacian(domain=(1, 1), diffusion=0.005, boundary="neumann"), p.AllenCahn(),
            waves(16, 72, False, lambda k2: 0.005 * k2), {"points": 16},
        ),
    }  # fmt: skip


def rms(fields: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(fields).reshape(len(fields), -1).mean(1))


def measure(
    linear: p.LinearOperator, reaction: Callable, modes: Modes, options: dict
) -> np.ndarray:
    """Print a row for each tolerance, and return its worst error, depth, neurons and rank."""
    grid = (len(modes.to_grid),) * len(linear.sides)
    states, horizon = initial_states(grid, "nonnegative" in options), options.get("horizon", 1)
    truth = reference(modes, reaction, states, horizon)
    sizes, without = rms(truth), rms(truth - reference(modes, np.zeros_like, states, horizon))
    changes = without[sizes > 0] / sizes[sizes > 0]
    print(f"  dropping F changes a solution by {np.median(changes):.0%} (median)")
    rows = []
    for tolerance in TOLERANCES:
        started = time.process_time()
        surrogate = p.construct(linear, reaction, 1.0, tolerance, steps=STEPS, **options)
        seconds, operator = time.process_time() - started, surrogate.operator
        predicted, _ = surrogate.predict(initial=states[:, None], return_in_range=True)
        worst = rms(predicted[:, 0] - truth).max()
        rows.append((worst, operator.depth, operator.neurons, operator.rank))
        print(
            f"  tolerance {tolerance:g}: worst {worst:.2g}, "
            f"estimate {operator.error_estimate:.2g}, depth, neurons and rank {rows[-1][1:]}, "
            f"window {operator.window:.2g} (proved {operator.measured['proved_window']:.2g}), "
            f"{seconds:.1f} s of CPU time",
            flush=True,
        )
    return np.array(rows)


def draw(results: dict[str, np.ndarray]) -> Figure:
    """Plot the error against the tolerance, and the sizes against the theorem's rates."""
    figure, panels = plots.panels(2, 2, (4.8, 3.4))
    error, depth, neurons, rank = panels.flat
    tolerances = np.array(TOLERANCES)
    for index, (name, rows) in enumerate(results.items()):
        # Open markers of falling size stay visible where pairs coincide.
        style = {"marker": "osD^vx"[index], "markersize": 12 - 1.3 * index, "fillstyle": "none"}
        for axes, values in zip(panels.flat, rows.T, strict=True):
            axes.loglog(tolerances, values, linewidth=1, label=name, **style)
    squares = np.log10(tolerances) ** 2
    _, deepest, widest, _ = np.max([rows[0] for rows in results.values()], axis=0)
    for axes, bound, label in (
        (error, tolerances, "the tolerance ε"),
        (depth, deepest * squares, "Theorem 1: C log²(1/ε)"),
        (neurons, widest * squares * tolerances[0] / tolerances, "Theorem 1: C log²(1/ε) / ε"),
    ):
        axes.legend(handles=axes.loglog(tolerances, bound, "k--", label=label))
    error.set_title(f"worst RMS error of {STATES} initial states")
    depth.set_title("depth of one window")
    neurons.set_title("neurons of one window")
    rank.set_title("rank (the theorem gives no rate)")
    ticks = 3, 5, 10, 20, 40, 80
    depth.set_yticks(ticks, map(str, ticks))
    for axes in panels.flat:
        axes.set(xlabel="tolerance ε", xinverted=True)
        axes.minorticks_off()
    figure.legend(*rank.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def main() -> None:
    results = {}
    for name, pair in pairs().items():
        print(name)
        results[name] = measure(*pair)
    if sys.argv[1:]:
        plots.save(draw(results), Path(sys.argv[1]))
    if not all((rows[:, 0] <= TOLERANCES).all() for rows in results.values()):
        sys.exit("A tolerance was missed.")


if __name__ == "__main__":
    main()
