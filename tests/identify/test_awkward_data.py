"""A search has a model to return, whatever the data."""

import numpy as np
import scipy.signal
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import lfno
from lfno.data import DataSpec, Trajectories
from lfno.identify.effort import Effort
from lfno.identify.method import Experiments
from lfno.identify.rigs.method import RigMethod
from lfno.inference.blueprint import Blueprint

KINDS = st.sampled_from(["noise", "constant", "step", "sine", "impulse", "ramp", "repeated"])
OPTIONS = [
    {},
    {"states": 3, "units": (1, 0, 1)},
    {"integrators": 2},
    {"states": 12, "max_step": 64.0},
    {"general": False, "delay": 3.5},
    {"members": 2, "max_step": 0.4},
    {"states": 1, "integrators": 1, "units": {"friction": 1}},
]


def signal(kind, length, rng):
    t = np.arange(length)
    return {
        "noise": rng.normal(size=length),
        "constant": np.full(length, 2.0),
        "step": 1.0 * (t > length / 3),
        "sine": np.sin(0.3 * t),
        "impulse": 1.0 * (t == 2),
        "ramp": t / length,
        "repeated": np.random.default_rng(0).normal(size=length),
    }[kind]


@settings(max_examples=15)
@given(
    st.lists(KINDS, max_size=2),
    st.lists(KINDS, min_size=1, max_size=2),
    st.sampled_from([2, 5, 16, 90, 700]),
    st.sampled_from([0.0, 0.4]),
    st.booleans(),
    st.sampled_from(OPTIONS),
)
def test_the_model_is_finite(inputs, outputs, length, missing, continuous, options):
    rng = np.random.default_rng(length)
    forcing, response = (
        np.array([[signal(kind, length, rng) for kind in kinds] for _ in range(3)])
        for kinds in (inputs, outputs)
    )
    if inputs:
        response[:, 0] += scipy.signal.lfilter([0, 1], [1, -0.8], forcing[:, 0])
    initial = None if inputs else torch.tensor(response[:, :, 0].copy())
    response[..., 1:][rng.random(response[..., 1:].shape) < missing] = np.nan
    data = Trajectories(torch.tensor(response), torch.tensor(forcing) if inputs else None, initial)
    train, validation, continuous = data[:2], data[2:], continuous and bool(inputs)
    validation.known = length // 4 if continuous else 0
    spec = DataSpec.of(train, (1.0,), warm_up=1 if continuous else None, score="nrmse")
    records = [train[:1], train[1:]] if continuous else []
    method = RigMethod(Experiments(spec, (1.0,), train, validation, records))
    found = method.search(Blueprint(lfno.Picard, **options), Effort(0.7), 1e-5, seed=0)
    assert np.isfinite(method.refinement(found.surrogate, found.notes).step()[0])
    with torch.no_grad():
        assert found.surrogate.respond(validation).isfinite().all()
        assert found.linear.respond(validation).isfinite().all()
