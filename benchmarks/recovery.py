"""How well `picard` recovers known equations from noisy fields.

    python benchmarks/recovery.py laws --noise 0 0.02
    python benchmarks/recovery.py pde_find DATA --noise 0 0.01
    python benchmarks/recovery.py pde_find DATA --noise 0.2 --draws 10 --cases burgers kdv ks
    python benchmarks/recovery.py pysindy DATA --noise 0.2 --draws 10    # needs pysindy
    python benchmarks/recovery.py bound DATA --noise 0.2
    python benchmarks/recovery.py coverage --noise 0.05 --draws 40
    python benchmarks/recovery.py scratch DATA

Noise is Gaussian, as a share of the field's deviation. An error is that of the worst coefficient.
"""

import argparse
import io
import logging
import re
import tempfile
import time
from contextlib import redirect_stderr, redirect_stdout
from itertools import product
from pathlib import Path

import numpy as np
import scipy.io
import scipy.signal
from laws import LAWS, Torus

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
TUNING_DRAWS = range(1000, 1005)
TRAINING_SHARE = 0.8  # Of one trajectory, in a fit with the default splits.


def with_noise(u: np.ndarray, deviation: np.ndarray | float, draw: int) -> np.ndarray:
    rng = np.random.default_rng(draw)
    normal = rng.normal(size=u.shape)
    if np.iscomplexobj(u):
        normal = (normal + 1j * rng.normal(size=u.shape)) / np.sqrt(2)
    return u + deviation * normal


def read(folder: Path, case: str, noise: float, draw: int) -> tuple[np.ndarray, float, float]:
    """Return a noisy field as (time, x), and its steps."""
    file, field, times, _ = PDE_FIND[case]
    arrays = scipy.io.loadmat(folder / "pde_find" / f"{file}.mat")
    u = arrays[field] if case == "nls" else arrays[field].real.T
    dt, dx = (float(np.diff(arrays[name].ravel())[0]) for name in (times, "x"))
    return with_noise(u, noise * u.std(), draw), dt, dx


def fit(**arguments: object) -> lfno.Surrogate:
    unread = io.StringIO()
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(unread), redirect_stderr(unread):
        return lfno.fit(**arguments, operator="picard", run_dir=Path(folder, "run"))


def coefficients(surrogate: lfno.Surrogate) -> dict[str, Estimate]:
    """Return the terms of the one species, called u. A profile counts as a wrong term."""
    name, side = next(iter(equation.coefficients(surrogate).items()))
    found = {term.replace(name, "u"): x for term, x in side.items()}
    return found | {profile.term: None for profile in equation.profiles(surrogate)}


def relative_error(surrogate: lfno.Surrogate, truth: np.ndarray, **inputs: np.ndarray) -> float:
    """Predict some samples from their first frames."""
    try:
        predicted, _ = surrogate.predict(
            initial=truth[:, :, 0], steps=truth.shape[2], return_in_range=True, **inputs
        )
    except lfno.LeftBallError:
        return np.inf
    if np.iscomplexobj(truth) and not np.iscomplexobj(predicted):
        predicted = predicted[:, ::2] + 1j * predicted[:, 1::2]
    return float(np.linalg.norm(predicted - truth) / np.linalg.norm(truth))


def laws(arguments: argparse.Namespace) -> None:
    """Fit each equation of `laws.py`. With noise, the test starts from the clean first frames."""
    for name, noise in product(arguments.cases or LAWS, arguments.noise):
        law = LAWS[name]()
        tested = len(law.response) // 5
        spread = law.response.std((0, *range(2, law.response.ndim)), keepdims=True)
        u = with_noise(law.response, noise * spread, 0)[tested:]
        inputs = {role: x[tested:] for role, x in law.inputs.items()}
        started = time.process_time()
        surrogate = fit(response=u, initial=u[:, :, 0], spacing=law.spacing, **inputs)
        seconds = time.process_time() - started
        inputs = {role: x[:tested] for role, x in law.inputs.items()}
        error = relative_error(surrogate, law.response[:tested], **inputs)
        names = surrogate.blueprint.options["terms"]
        found = {re.sub(r"p\d+\(x\)(\*p\d+\(y\))?", "p", term) for term in names}
        is_right = found == set(law.terms.split(", "))
        doubt = equation.why_approximate(surrogate)
        print(
            f"{name}, noise {noise:.0%}: {'right' if is_right else 'other'} terms, error "
            f"{error:.2g}, {surrogate.metrics['verdict']}, {seconds:.0f} CPU seconds",
            *([f"  an approximation: {doubt}"] if doubt else []),
            *([] if is_right else equation.describe(surrogate)),
            sep="\n",
            flush=True,
        )


def pde_find(arguments: argparse.Namespace) -> None:
    for case, noise in product(arguments.cases or PDE_FIND, arguments.noise):
        truth, errors, misses, seconds = PDE_FIND[case][-1], [], [], []
        for draw in range(arguments.draws):
            u, *spacing = read(arguments.data, case, noise, draw)
            started = time.process_time()
            found = coefficients(fit(response=u[None, None], spacing=tuple(spacing)))
            seconds.append(time.process_time() - started)
            if found.keys() == truth.keys():
                pairs = [(found[term], x) for term, x in truth.items()]
                errors.append(max(abs(fitted.value / x - 1) for fitted, x in pairs))
                misses += [abs(fitted.value - x) / fitted.deviation for fitted, x in pairs]
            else:
                print(f"  draw {draw} gave {', '.join(found)}", flush=True)
        print(
            f"{case}, noise {noise:.0%}: right terms in {len(errors)} of {arguments.draws}, median "
            f"error {np.median(errors or np.nan):.4%}, at most {max(seconds):.0f} CPU seconds\n"
            f"  errors: {' '.join(f'{error:.3%}' for error in errors)}\n"
            f"  in deviations: {' '.join(f'{miss:.1f}' for miss in misses)}",
            flush=True,
        )


def pysindy(arguments: argparse.Namespace) -> None:
    """Tune on other draws of the noise. Then fit all frames, and those that `picard` trains on."""
    import weak_sindy

    for case, noise in product(arguments.cases or ("burgers", "kdv", "ks"), arguments.noise):
        truth, (u, *spacing) = PDE_FIND[case][-1], read(arguments.data, case, 0, 0)
        others, fields = (
            [with_noise(u, noise * u.std(), draw) for draw in draws]
            for draws in (TUNING_DRAWS, range(arguments.draws))
        )
        best = weak_sindy.tuned(others, spacing, truth)
        for frames in (len(u), round(TRAINING_SHARE * len(u))):
            errors = weak_sindy.errors([x[:frames] for x in fields], spacing, truth, best)
            print(
                f"{case}, noise {noise:.0%}, {frames} frames: median error "
                f"{np.median(errors):.4%} at {best}",
                flush=True,
            )


def bound(arguments: argparse.Namespace) -> None:
    """Print the Cramér-Rao bound on KdV's coefficients, where its start is unknown too."""
    u, dt, dx = read(arguments.data, "kdv", 0, 0)
    ring, waves, nudge = Torus(dx * u.shape[1], points=256), 38, 1e-6
    turns = np.outer(np.arange(waves + 1), 2 * np.pi * ring.x[0] / ring.length)
    changes = np.r_[np.zeros((3, ring.points)), np.cos(turns), np.sin(turns[1:])]
    # The file's own solver left ripples of 1e-5, which no fit could find under the noise.
    smooth = scipy.signal.resample(scipy.signal.resample(u[0], ring.points // 2), ring.points)
    starts = smooth + nudge * changes
    dispersion, advection = 1 + nudge * np.eye(len(starts))[1:3, :, None]
    runs, _ = ring.solve(
        starts[:, None],
        -dispersion[:, None] * ring.ik[0] ** 3,
        lambda v: -3 * advection[:, None] * ring.slope(v * v),
        dt,
        frames=len(u),
    )
    for noise, frames in product(arguments.noise, (len(u), round(TRAINING_SHARE * len(u)))):
        slopes = (runs[1:] - runs[0])[:, :, :frames].reshape(len(runs) - 1, -1) / nudge
        variances = np.diag(np.linalg.inv(slopes @ slopes.T * u.shape[1] / runs.shape[-1]))
        first, second = noise * u.std() * np.sqrt(variances[:2])
        print(f"noise {noise:.0%}, {frames} frames: u_xxx to {first:.3%}, u u_x to {second:.3%}")


def burgers(u: np.ndarray, u_x: np.ndarray, u_xx: np.ndarray) -> np.ndarray:
    return 0.05 * u_xx - u * u_x


def coverage(arguments: argparse.Namespace) -> None:
    system = PDEFunction(burgers, boundary="periodic", points=32)
    clean = SimulatedData(system, samples=10, steps=16, step=0.02).splits.train.response.numpy()
    truth = {"∇²u": 0.05, "u ∂u/∂x": -1}
    for noise in arguments.noise:
        held = []
        for draw in range(arguments.draws):
            u = with_noise(clean, noise * clean.std(), draw)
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
    for left_out in range(len(u)):
        for options in ({}, fisher):
            surrogate = fit(response=np.delete(u, left_out, 0), spacing=spacing, options=options)
            error = relative_error(surrogate, u[[left_out]])
            print(
                f"without {left_out}: {error:.3f}, {surrogate.metrics['verdict']}",
                *equation.describe(surrogate),
                flush=True,
            )


if __name__ == "__main__":
    studies = {x.__name__: x for x in (laws, pde_find, pysindy, bound, coverage, scratch)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("study", choices=studies)
    parser.add_argument("data", type=Path, nargs="?", help="the folder of public sets")
    parser.add_argument("--noise", type=float, nargs="+", default=[0.0])
    parser.add_argument("--draws", type=int, default=1)
    parser.add_argument("--cases", nargs="+", choices=[*LAWS, *PDE_FIND], help="by default all")
    chosen = parser.parse_args()
    logging.disable(logging.INFO)
    studies[chosen.study](chosen)
