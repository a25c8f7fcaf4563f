import math

import numpy as np
import pytest
import torch
from lightning.pytorch import Trainer

import lfno
from datamodules import Duffing, SimulatedData
from lfno.data import DataSpec, Trajectories
from lfno.resolution import coarsest_stride
from lfno.training import AdamModule, Blueprint, MaxError, RelativeL2, RootMeanSquareError
from lfno.training.schedules import StepLR

QUIET = {
    "logger": False,
    "enable_progress_bar": False,
    "enable_checkpointing": False,
    "accelerator": "cpu",
}


def test_metrics_add_up_over_uneven_batches_and_skip_a_zero_truth():
    truth = torch.tensor([[[3.0, 4.0]], [[0.0, 0.0]], [[0.0, 2.0]]])
    prediction = truth + torch.tensor([[[0.0, 1.0]], [[0.0, -3.0]], [[2.0, 0.0]]])
    for metric, expected in (
        (RelativeL2(), 0.6),
        (RootMeanSquareError(), (14 / 6) ** 0.5),
        (MaxError(), 3),
    ):
        metric.update(prediction[:2], truth[:2])
        metric.update(prediction[2:], truth[2:])
        assert metric.compute() == pytest.approx(expected)


def test_metrics_ignore_what_the_mask_leaves_out():
    truth, prediction = torch.tensor([[[torch.nan, 2.0]]]), torch.tensor([[[9.0, 3.0]]])
    mask = torch.tensor([[False, True]])
    assert [
        metric()(prediction, truth, mask) for metric in (RelativeL2, RootMeanSquareError, MaxError)
    ] == [0.5, 1, 1]


def test_the_stride_follows_the_datas_smoothness():
    t = 0.01 * torch.arange(2048.0, dtype=torch.float64).expand(4, 1, -1)
    smooth, rough = torch.sin(5 * t), torch.randn_like(t)
    assert coarsest_stride(Trajectories(smooth, smooth), 1e-3) == 4
    assert coarsest_stride(Trajectories(smooth + 0.05 * rough, smooth), 1e-3) == 4
    assert coarsest_stride(Trajectories(smooth, rough), 1e-3) == 1


def test_constant_channels_and_large_offsets_keep_their_precision():
    response = 1e6 + torch.randn(4, 1, 16, dtype=torch.float64)
    forcing = torch.cat([response, torch.zeros_like(response)], dim=1)
    surrogate = lfno.Surrogate(
        Blueprint(lfno.LNO), DataSpec.of(Trajectories(response, forcing), (0.1,))
    )
    predicted = surrogate.predict(forcing.numpy(), return_in_range=True)[0]
    assert len(np.unique(predicted)) == 64
    assert np.abs(predicted - 1e6).max() < 10


def test_step_schedule_and_no_weight_decay_on_poles():
    module = AdamModule(Blueprint(lfno.LFNO), lr=0.01, weight_decay=0.1, schedule=StepLR(2, 0.5))
    trainer = Trainer(max_epochs=5, **QUIET)
    trainer.fit(module, SimulatedData(Duffing(), samples=10, steps=32))
    decayed, poles = trainer.optimizers[0].param_groups
    assert math.isclose(decayed["lr"], 0.0025)
    assert (decayed["weight_decay"], poles["weight_decay"], len(poles["params"])) == (0.1, 0, 4)
