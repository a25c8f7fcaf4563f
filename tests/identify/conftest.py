import numpy as np
import pytest
import torch

import lfno
from lfno.data import DataSpec, Trajectories
from lfno.identify.effort import Effort
from lfno.identify.method import Experiments
from lfno.identify.rigs.method import RigMethod
from lfno.inference.blueprint import Blueprint


@pytest.fixture(scope="session")
def identified():
    """Search one continuous record, whose last eighth validates, with no Lightning."""

    def run(forcing, response, *, budget=4.0, effort=None, seed=0, **options):
        whole = Trajectories(*(torch.tensor(np.atleast_2d(x))[None] for x in (response, forcing)))
        edge = whole.response.shape[2] * 7 // 8
        train, validation = whole.in_time(slice(edge)), whole.in_time(slice(edge - 50, None))
        validation.mask, validation.known = (
            torch.arange(validation.response.shape[2])[None] >= 50,
            50,
        )
        spec = DataSpec.of(train, (1.0,), warm_up=50, score="nrmse")
        method = RigMethod(Experiments(spec, (1.0,), train, validation, [train]))
        found = method.search(
            Blueprint(lfno.Picard, **options), effort or Effort(budget), 1e-5, seed
        )
        method.refinement(found.surrogate, found.notes).step()
        return found

    return run
