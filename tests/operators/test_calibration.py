import numpy as np
import pytest
import torch

from lfno.data import DataSpec, Trajectories
from lfno.inference.calibration import Calibration, Errors


@pytest.mark.filterwarnings("error")
def test_a_run_that_blows_up_gives_wide_finite_intervals():
    signals = np.random.default_rng(0).normal(size=(2, 1, 1, 2000))
    spec = DataSpec.of(Trajectories(*torch.tensor(signals)), (1.0,), warm_up=50, score="nrmse")
    growth = 10.0 ** np.linspace(-700, 300, 2000).clip(min=-2)
    error = signals[1] * growth
    calibration = Calibration.of(spec, [Errors(signals[0] + error, error)])
    widths = calibration.half_widths(spec, signals[0], 1.0, 0.9)
    assert np.isfinite(widths).all()
    assert widths.min() > 1
