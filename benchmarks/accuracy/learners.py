"""Train one of two other packages on a public set, and print its progress as lines of JSON.

    python -m accuracy.learners jax-sysid silverbox DATA SECONDS

jax-sysid pins old versions of JAX and SciPy, so this runs in an environment of its own.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from accuracy import public
from accuracy.case import KNOWN, Array, Case, Record
from accuracy.scores import score

WARM_UP = 500  # No model is scored before this step, so that none gains from a better start.
JAX_SAMPLES = 20_000  # More only slows each step of a descent that is far from its noise.
Predictor = Callable[[Record], Array]


class Size(NamedTuple):
    """States beyond the system's known order ease a descent from random weights."""

    states: int
    units: int
    unrolled: int


SIZES = {
    "silverbox": Size(4, 8, 50),
    "wiener_hammerstein": Size(8, 12, 80),
    "bouc_wen": Size(4, 16, 80),
}


def load(name: str, folder: Path) -> Case:
    """Return a set whose held-out parts are scored after `WARM_UP`."""
    case = public.RECORDS[name](folder)
    parts = {k: [replace(x, warm_up=WARM_UP) for x in part] for k, part in case.held_out.items()}
    return replace(case, validation=parts.pop("validation"), tests=parts)


def errors_of(case: Case, predict: Predictor) -> dict[str, float]:
    """Return the RMS error of each held-out part."""
    parts = case.held_out.items()
    return {name: score(case, part, list(map(predict, part)))["rmse"] for name, part in parts}


def jax_sysid(record: Record, size: Size) -> Iterator[Predictor]:
    """A linear state-space model and one layer of tanh, by Adam and then L-BFGS-B."""
    import jax
    from jax_sysid.models import Model

    jax.config.update("jax_enable_x64", True)
    u, y = record.forcing.T[:JAX_SAMPLES], record.response.T[:JAX_SAMPLES]
    n, normal = size.states, np.random.default_rng(0).normal

    def advance(x: Array, u: Array, weights: list[Array]) -> Array:
        a, b, effect, from_x, from_u, bias, constant = weights[:7]
        return a @ x + b @ u + effect @ jax.numpy.tanh(from_x @ x + from_u @ u + bias) + constant

    def observe(x: Array, u: Array, weights: list[Array]) -> Array:
        c, d, constant = weights[7:]
        return c @ x + d @ u + constant

    model = Model(n, 1, 1, state_fcn=jax.jit(advance), output_fcn=jax.jit(observe))
    linear = [0.5 * np.eye(n), normal(0, 0.1, (n, 1))]
    hidden = [normal(0, 0.01, (n, size.units)), normal(0, 0.3, (size.units, n))]
    hidden += [normal(0, 0.1, (size.units, 1)), normal(0, 0.3, size.units), np.zeros(n)]
    model.init(params=[*linear, *hidden, normal(0, 0.1, (1, n)), np.zeros((1, 1)), np.zeros(1)])
    model.loss(rho_x0=1e-8, rho_th=1e-10)

    def predict(new: Record) -> Array:
        outputs = model.predict(np.zeros(n), (new.forcing.T - u.mean()) / u.std())[0]
        return y.mean() + y.std() * np.array(outputs).T

    adam, iterations = 200, 500
    while True:
        model.optimization(adam_epochs=adam, lbfgs_epochs=iterations, iprint=-1)
        model.fit((y - y.mean()) / y.std(), (u - u.mean()) / u.std())
        adam, iterations = 0, 2500
        yield predict


def deep_si(record: Record, size: Size) -> Iterator[Predictor]:
    """SUBNET with the package's own networks and loss, by Adam."""
    import deepSI
    import torch

    torch.manual_seed(0)
    data = deepSI.Input_output_data(u=record.forcing[0], y=record.response[0])
    inputs, outputs, norm = deepSI.get_nu_ny_and_auto_norm(data)
    model = deepSI.SUBNET(inputs, outputs, norm, nx=size.states, nb=KNOWN, na=KNOWN)
    arrays, indices = model.create_arrays(data, T=size.unrolled)
    batches = deepSI.fitting.data_batcher(*arrays, indices=indices)
    optimizer = torch.optim.Adam(model.parameters())

    @torch.no_grad()
    def predict(new: Record) -> Array:
        return model.simulate(deepSI.Input_output_data(u=new.forcing[0], y=new.response[0])).y[None]

    while True:
        for _ in range(500):
            optimizer.zero_grad()
            deepSI.fitting.compute_NMSE(model, *next(batches)).backward()
            optimizer.step()
        yield predict


LEARNERS = {"jax-sysid": jax_sysid, "deepSI": deep_si}


def main() -> None:
    learner, name, folder, limit = sys.argv[1:]
    case, spent, least = load(name, Path(folder)), 0.0, np.inf
    rounds = LEARNERS[learner](case.train[0], SIZES[name])
    while spent < float(limit):
        started = time.process_time()
        with redirect_stdout(sys.stderr):
            predict = next(rounds)
        spent += time.process_time() - started
        validation = errors_of(replace(case, tests={}), predict)["validation"]
        if validation < least:
            least = validation
            print(json.dumps({"seconds": spent} | errors_of(case, predict)), flush=True)


if __name__ == "__main__":
    main()
