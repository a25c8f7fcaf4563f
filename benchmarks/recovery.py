"""How well `picard` recovers known equations from noisy fields.

    python benchmarks/recovery.py pde_find DATA --noise 0 0.01
    python benchmarks/recovery.py pde_find DATA --noise 0.2 --draws 10 --cases burgers kdv ks
    python benchmarks/recovery.py pysindy DATA --noise 0.2 --draws 10    # needs pysindy
    python benchmarks/recovery.py coverage --noise 0.05 --draws 40
    python benchmarks/recovery.py scratch DATA

Noise is Gaussian, as a share of the field's deviation. An error is that of the worst coefficient.
"""

import argparse
import io
import logging
import tempfile
import time
from contextlib import redirect_stdout
from itertools import product
from pathlib import Path

import numpy as np
import scipy.io

import lfno
from datamodules import PDEFunction, SimulatedData
from lfno.estimates import Estimate
from lfno.inference import equation

PDE_FIND = {
    "burgers": ("burgers", "usol", "t", {"∇²u": 0.1, "u ∂u/∂x": -1}),
    "kdv": ("kdv", "usol", "t", {"∂³u/∂x³": -1, "u ∂u/∂x": -6}),
    "ks": ("kuramoto_sivishinky", "uu", "tt", {"∇²u": -1, "∇⁴u": -1, "u ∂u/∂x": -1}),
    "nls": ("nls", "usol", "t", {"i ∇²u": 0.5, "i |u|² u": 1}),
}
# PySINDy's name for each term, given the two fields u and u² / 2.
WEAK_NAMES = {"∇²u": "u_11", "∂³u/∂x³": "u_111", "∇⁴u": "u_1111", "u ∂u/∂x": "h_1"}
TUNING_DRAWS = range(1000, 1003)


def read(folder: Path, case: str, noise: float, draw: int) -> tuple[np.ndarray, float, float]:
    """Return a noisy field as (time, x), and its steps."""
    file, field, times, _ = PDE_FIND[case]
    arrays, rng = scipy.io.loadmat(folder / "pde_find" / f"{file}.mat"), np.random.default_rng(draw)
    u = arrays[field] if case == "nls" else arrays[field].real.T
    normal = rng.normal(size=u.shape)
    if case == "nls":
        normal = (normal + 1j * rng.normal(size=u.shape)) / np.sqrt(2)
    dt, dx = (float(np.diff(arrays[name].ravel())[0]) for name in (times, "x"))
    return u + noise * u.std() * normal, dt, dx


def fit(**arguments: object) -> lfno.Surrogate:
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        return lfno.fit(**arguments, operator="picard", run_dir=Path(folder, "run"))


def coefficients(surrogate: lfno.Surrogate) -> dict[str, Estimate]:
    """Return the terms of the one species, called u. A profile counts as a wrong term."""
    name, side = next(iter(equation.coefficients(surrogate).items()))
    found = {term.replace(name, "u"): x for term, x in side.items()}
    return found | {profile.term: None for profile in equation.profiles(surrogate)}


def pde_find(arguments: argparse.Namespace) -> None:
    for case, noise in product(arguments.cases, arguments.noise):
        truth, errors, seconds = PDE_FIND[case][-1], [], []
        for draw in range(arguments.draws):
            u, *spacing = read(arguments.data, case, noise, draw)
            started = time.process_time()
            found = coefficients(fit(response=u[None, None], spacing=tuple(spacing)))
            seconds.append(time.process_time() - started)
            if found.keys() == truth.keys():
                errors.append(max(abs(found[term].value / x - 1) for term, x in truth.items()))
            else:
                print(f"  draw {draw} gave {', '.join(found)}", flush=True)
        print(
            f"{case}, noise {noise:.0%}: right terms in {len(errors)} of {arguments.draws}, median "
            f"error {np.median(errors or np.nan):.4%}, at most {max(seconds):.0f} CPU seconds",
            flush=True,
        )


def weak_error(arguments: argparse.Namespace, case: str, noise: float, draw: int, parts) -> float:  # noqa: ANN001
    """Return the error of PySINDy's weak form, when it is told the right terms."""
    import pysindy

    u, dt, dx = read(arguments.data, case, noise, draw)
    x, t = dx * np.arange(u.shape[1]), dt * np.arange(len(u))
    np.random.seed(draw)  # noqa: NPY002  It places its test functions by this generator.
    library = pysindy.WeakPDELibrary(
        pysindy.PolynomialLibrary(1, include_bias=False),
        derivative_order=4,
        spatiotemporal_grid=np.stack(np.meshgrid(x, t, indexing="ij"), axis=-1),
        include_interaction=False,
        K=500,
        H_xt=[x[-1] / parts[0], t[-1] / parts[1]],
        p=parts[2],
    )
    fields = np.stack([u.T, u.T**2 / 2], axis=-1)
    columns = np.asarray(library.fit_transform(fields))
    names, truth = library.get_feature_names(["u", "h"]), PDE_FIND[case][-1]
    chosen = columns[:, [names.index(WEAK_NAMES[term]) for term in truth]]
    fitted = np.linalg.lstsq(chosen, library.convert_u_dot_integral(fields)[:, 0])[0]
    return float(np.abs(fitted / list(truth.values()) - 1).max())


def pysindy(arguments: argparse.Namespace) -> None:
    """Tune the test functions' widths and power against the truth, on other draws of the noise."""
    for case, noise in product(set(arguments.cases) - {"nls"}, arguments.noise):
        scores = {
            parts: np.median([weak_error(arguments, case, noise, k, parts) for k in TUNING_DRAWS])
            for parts in product((5, 10, 20), (5, 15), (4, 8))
        }
        best = min(scores, key=scores.__getitem__)
        errors = [weak_error(arguments, case, noise, k, best) for k in range(arguments.draws)]
        print(
            f"{case}, noise {noise:.0%}: median error {np.median(errors):.4%} at {best}", flush=True
        )


def burgers(u: np.ndarray, u_x: np.ndarray, u_xx: np.ndarray) -> np.ndarray:
    return 0.05 * u_xx - u * u_x


def coverage(arguments: argparse.Namespace) -> None:
    system = PDEFunction(burgers, boundary="periodic", points=32)
    clean = SimulatedData(system, samples=10, steps=16, step=0.02).splits.train.response.numpy()
    truth = {"∇²u": 0.05, "u ∂u/∂x": -1}
    for noise in arguments.noise:
        held = []
        for draw in range(arguments.draws):
            u = clean + noise * clean.std() * np.random.default_rng(draw).normal(size=clean.shape)
            found = coefficients(fit(response=u, spacing=(0.02, 1 / 32)))
            for term, x in truth.items():
                held.append(
                    term in found and abs(found[term].value - x) <= 2 * found[term].deviation
                )
        print(f"noise {noise:.0%}: two deviations held {sum(held)} of {len(held)} coefficients")


def scratch(arguments: argparse.Namespace) -> None:
    """Leave out each experiment in turn, and predict it from its first frame."""
    arrays = np.load(arguments.data / "scratch_assay.npz")
    u = arrays["U_mean"].transpose(0, 2, 1)[:, None]
    spacing = tuple(float(np.diff(arrays[name])[0]) for name in "tx")
    fisher = {"operator.terms": ["u_xx", "u", "u*u"], "operator.boundary": "neumann"}
    fisher |= {"operator.units": 0, "operator.order": 1}
    for left_out in range(min(arguments.draws, len(u))):
        for options in ({}, fisher):
            surrogate = fit(response=np.delete(u, left_out, 0), spacing=spacing, options=options)
            truth = u[[left_out]]
            predicted, _ = surrogate.predict(initial=truth[:, :, 0], steps=5, return_in_range=True)
            error = np.linalg.norm(predicted - truth) / np.linalg.norm(truth)
            print(f"without {left_out}: {error:.3f}", *equation.describe(surrogate), flush=True)


if __name__ == "__main__":
    studies = {study.__name__: study for study in (pde_find, pysindy, coverage, scratch)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("study", choices=studies)
    parser.add_argument("data", type=Path, nargs="?", help="the folder of public sets")
    parser.add_argument("--noise", type=float, nargs="+", default=[0.0])
    parser.add_argument("--draws", type=int, default=1)
    parser.add_argument("--cases", nargs="+", choices=PDE_FIND, default=list(PDE_FIND))
    chosen = parser.parse_args()
    logging.disable(logging.INFO)
    studies[chosen.study](chosen)
