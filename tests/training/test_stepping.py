"""Stepping, and maps with no time."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

import datamodules as dm
import lfno
from lfno.core.envelope import Envelope
from lfno.data import DataSpec, Stepping, Trajectories
from lfno.inference.blueprint import Blueprint
from lfno.periodicity import periodic_axes
from lfno.training.stepping import short_rollouts, stepped, steppings_of

SPACING = 0.05, 1 / 16


def transported(samples=12, steps=8, points=16, step=SPACING[0]):
    """Solve u_t + u_x / 2 = u_xx / 100 on a circle, from three random waves."""
    random, k = torch.Generator().manual_seed(0), 2 * torch.pi * torch.arange(1.0, 4.0)
    gains = torch.randn(samples, 1, 1, 1, 3, dtype=torch.cdouble, generator=random)
    t, x = step * torch.arange(steps)[:, None, None], torch.arange(points)[:, None] / points
    return (gains * torch.exp(1j * k * (x - t / 2) - k**2 * t / 100)).sum(-1).real


def untrained(data, kind=lfno.GatedLFNO, **options):
    spec = DataSpec.of(data, SPACING[: data.response.ndim - 2])
    return stepped(
        Blueprint(kind, **options), replace(spec, stepping=steppings_of(spec, data)[0]), data
    )


def fit(folder, operator="lfno", steps=10, options=None, **arrays):
    budget = {"trainer.max_epochs": 1, "data.batches_per_epoch": steps}
    return lfno.fit(**arrays, operator=operator, run_dir=folder, options=budget | (options or {}))


def error(prediction, truth):
    return float(np.linalg.norm(prediction - np.asarray(truth)) / np.linalg.norm(truth))


class Silent(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.gain = nn.Parameter(torch.zeros(()))

    def forward(self, signal, spacing=None):
        return self.gain * signal[:, :1]


class AlongTime(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.mix = nn.Linear(8, 8)

    def forward(self, signal, spacing=None):
        return self.mix(signal[:, :1].mT).mT


def test_only_a_field_that_wraps_around_is_periodic():
    wrapped, x = transported(), torch.linspace(0, torch.pi, 16)
    held = torch.randn(12, 1, 8, 1) * x.sin() ** 3
    insulated = torch.randn(12, 1, 8, 1) * x.cos()
    assert [periodic_axes(u) for u in (wrapped, held, insulated)] == [(True,), (False,), (False,)]
    assert periodic_axes(wrapped[..., None] * x.cos()) == (True, False)


def test_the_frames_that_start_the_data_are_found_in_each_layout():
    u = transported()
    layouts = [
        (Trajectories(u, initial=u[:, :, 0]), [Stepping(1, True)]),
        (Trajectories(u[:, :, 2:], initial=u[:, :, :3]), [Stepping(3, True, 3), Stepping(3, True)]),
        (
            Trajectories(u[:, :, 3:], initial=u[:, 0, :3]),
            [Stepping(3, False, 3), Stepping(3, False)],
        ),
        (Trajectories(u, initial=u[:, 0, [0, 5]]), [Stepping(1, True)]),
        (Trajectories(u, forcing=u), []),
    ]
    for data, expected in layouts:
        assert steppings_of(DataSpec.of(data, SPACING), data) == expected


@given(st.integers(1, 3), st.booleans(), st.integers(1, 9), st.integers(0, 99))
def test_a_short_rollout_is_a_piece_of_its_trajectory(frames, repeats, steps, seed):
    clock = (100 * torch.arange(4.0)[:, None] + torch.arange(10.0))[:, None]
    later = clock[:, :, frames - repeats :]
    data = Trajectories(later, -later, clock[:, :, :frames], parameters=clock[:, :, 0])
    spec = replace(DataSpec.of(data, (1.0,)), stepping=Stepping(frames, repeats))
    surrogate = stepped(Blueprint(Silent), spec, data)
    cut = short_rollouts(surrogate, data, steps, seed)
    first = cut.response[:, :, :1]
    assert_close(cut.initial, first + torch.arange(-frames, 0) + repeats, atol=0.2, rtol=0)
    assert cut.response.diff().eq(1).all() and cut.forcing.equal(-cut.response)
    assert cut.parameters.equal(100 * (first[:, :, 0] // 100))
    assert cut.mask.sum(1).eq(min(steps, 10 - frames)).all()
    halves = [
        short_rollouts(surrogate, data[half], steps, seed) for half in (slice(2), slice(2, 4))
    ]
    assert torch.cat([half.initial for half in halves]).equal(cut.initial)


def test_the_drift_alone_solves_a_linear_equation_on_any_grid():
    u = transported()
    surrogate = untrained(Trajectories(u, initial=u[:, :, 0]), Silent)
    for points, step in ((16, 0.05), (32, 0.05), (16, 0.02)):
        truth = transported(points=points, step=step)
        with torch.no_grad():
            response = surrogate(initial=truth[:, :, 0], steps=8, spacing=(step, 1 / points))
        assert error(response.numpy(), truth) < 0.01


def test_from_two_frames_the_drift_solves_the_wave_equation_and_never_grows():
    left, right = transported(24, 12).chunk(2)
    u = left + right.flip(-1)
    surrogate = untrained(Trajectories(u[:, :, 1:], initial=u[:, :, :2]), Silent)
    assert error(surrogate.predict(initial=u[:, :, :2]), u[:, :, 1:]) < 1e-4
    growing = u.flip(2)
    surrogate = untrained(Trajectories(growing[:, :, 1:], initial=growing[:, :, :2]), Silent)
    sizes = surrogate(initial=growing[:, :, :2], steps=200).square().mean((0, 1, 3))
    assert sizes[100:].mean() < 1.1 * sizes[:100].mean()


def test_an_untrained_stepper_keeps_a_conserved_mean_and_stays_bounded():
    u = 1 + transported()
    surrogate = untrained(Trajectories(u, initial=u[:, :, 0]), Silent)
    surrogate.operator.operator.gain.data.fill_(1.0)
    assert_close(surrogate(initial=u[:, :, 0]).mean(3), u.mean(3), atol=1e-5, rtol=0)
    surrogate.operator.operator.gain.data.fill_(1e9)
    with pytest.warns(lfno.ExtrapolationWarning):
        far = surrogate.predict(initial=u[:1, :, 0], steps=300)
    assert np.abs(far - 1).max() < 3.1 * (u - 1).abs().max()


@given(st.booleans(), st.integers(4, 20), st.floats(0.1, 50), st.integers(0, 99))
def test_the_envelope_passes_the_data_and_any_start_unchanged(periodic, points, size, seed):
    frames = torch.randn(5, 2, 3, points, 6, generator=torch.Generator().manual_seed(seed))
    envelope = Envelope(2, (points, 6), (periodic, True))
    envelope.fit(frames)
    assert envelope(frames, envelope.limits(0 * frames)).equal(frames)
    finer = size * frames.repeat_interleave(2, dim=3)
    assert envelope(finer, envelope.limits(finer)).equal(finer)


def test_a_step_that_amplifies_keeps_the_size_and_the_smoothness_of_the_data():
    """From a history, the drift goes on with whatever growth the operator starts."""
    left, right = transported(24, 12).chunk(2)
    u = left + right.flip(-1)
    surrogate = untrained(Trajectories(u[:, :, 1:], initial=u[:, :, :2]), Silent)
    stepper = surrogate.operator
    stepper.operator.gain.data.fill_(0.1 / float(stepper.remainder))
    with torch.no_grad():
        far = surrogate(initial=u[:, :, :2], steps=200)[:, :, 100:]
    assert u.std(3).max() < far.std(3).max() < 2 * u.std(3).max()
    assert far.diff(n=4).std(3).max() < 4 * u.diff(n=4).std(3).max()


@pytest.mark.filterwarnings("ignore::lfno.ExtrapolationWarning")
@pytest.mark.parametrize(
    "kind", [lfno.GatedLFNO, lfno.FNO, lfno.LNO, lfno.LFNO, lfno.BasisOperator]
)
def test_every_operator_steps_causally_streams_and_mixes_in_space(kind):
    u, forcing = transported(), torch.randn(12, 1, 6)
    data = Trajectories(u[:, :, 2:], forcing, u[:, :, :3], torch.randn(12, 2))
    surrogate = untrained(data, kind, modes=(2, 4))
    inputs = {"initial": data.initial, "parameters": data.parameters}
    whole, stream = surrogate.predict(forcing, **inputs), surrogate.stream(**inputs)
    pieces = [stream.predict(piece) for piece in forcing.split([1, 3, 2], dim=2)]
    np.testing.assert_allclose(np.concatenate(pieces, axis=2), whole, atol=1e-5)
    with pytest.raises(lfno.InputError, match="cannot take a step"):
        surrogate.predict(forcing, **inputs, spacing=(0.1, 1 / 16))
    step = surrogate.operator.operator
    for weight in step.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    frame = torch.randn(1, step.in_channels, 1, 16, requires_grad=True)
    step(frame, SPACING)[..., 3].sum().backward()
    assert frame.grad[..., 6].abs().max() > 1e-6


def test_stepping_wins_on_burgers_and_holds_far_past_its_horizon(tmp_path):
    equation = dm.ViscousBurgers(points=32, modes=9, nodes=48, viscosity=0.05)
    u = dm.SimulatedData(equation, samples=40, steps=60, step=0.02).simulate()["response"]
    fit(tmp_path / "run", steps=150, response=u[:35, :, :12], spacing=(0.02, 1 / 32))
    surrogate = lfno.load(tmp_path / "run")
    assert surrogate.spec.stepping and surrogate.spec.is_periodic(1)
    far = surrogate.predict(initial=u[35:, :, 0], steps=1200, return_in_range=True)[0]
    assert error(far[:, :, :60], u[35:]) < 0.05
    assert np.abs(far[:, :, 60:]).max() < np.abs(u[35:, :, 30:]).max()


def test_the_whole_window_wins_where_a_frame_is_not_the_state(tmp_path):
    """Every trajectory goes out and comes back, so one frame cannot tell which way it is going."""
    start = np.random.default_rng(0).uniform(1, 2, (60, 1, 1))
    response = start * (1 + np.sin(np.linspace(0, 2 * np.pi, 16)) / 4)
    arrays = {"initial": start[:, :, 0], "response": response, "spacing": 0.1}
    only_the_pilots = {"trainer.limit_train_batches": 1}
    surrogate = fit(tmp_path / "run", "fno", 1500, only_the_pilots, **arrays)
    assert surrogate.spec.stepping is None


def test_a_stepping_fit_resumes_to_the_same_weights(lfno_cli, tmp_path):
    """The checkpoint of the first epoch is kept aside, and a second fit goes on from it."""
    keep = {"class_path": "ModelCheckpoint", "init_args": {"save_top_k": -1}}
    keep["init_args"] |= {"dirpath": str(tmp_path / "whole"), "filename": "{epoch}"}
    task = "--task kdv --data.samples 12 --data.steps 8 --data.history 2 --operator fno"
    budget = "--data.batches_per_epoch 5 --trainer.max_epochs 2"
    callback = f"--trainer.callbacks={json.dumps([keep], separators=(',', ':'))}"
    lfno_cli("fit", task, budget, callback, "--run_dir", tmp_path / "whole")
    lfno_cli("fit --ckpt_path", tmp_path / "whole/epoch=0.ckpt", "--run_dir", tmp_path / "again")
    whole, again = (lfno.load(tmp_path / name / "last.ckpt") for name in ("whole", "again"))
    assert again.spec.stepping == whole.spec.stepping is not None
    assert_close(again.state_dict(), whole.state_dict())


def test_an_operator_that_needs_its_window_keeps_it(tmp_path):
    surrogate = fit(tmp_path / "run", AlongTime, response=transported(), spacing=SPACING)
    assert surrogate.spec.stepping is None


def test_stepping_is_refused_with_no_state_to_start_from(tmp_path):
    u = transported()
    with pytest.raises(lfno.InputError, match="starts from frames"):
        fit(
            tmp_path / "run",
            forcing=u,
            response=u,
            spacing=SPACING,
            options={"model.stepping": True},
        )


@pytest.mark.parametrize("operator", ["lfno", "fno", "basis"])
def test_a_steady_map_is_learned_and_serves_a_finer_grid(tmp_path, operator):
    def poisson(points):
        k, gains = np.pi * np.arange(1, 4), np.random.default_rng(0).normal(size=(60, 3))
        waves = np.sin(k[:, None] * np.linspace(0, 1, points))
        return gains @ waves, gains / k**2 @ waves

    source, solution = poisson(17)
    arrays = {"forcing": source, "response": solution, "axes": "sample,x", "spacing": 1 / 16}
    surrogate = fit(tmp_path / "run", operator, 150, **arrays)
    source, solution = poisson(33)
    prediction = surrogate.predict(source[:, None], spacing=1 / 32, return_in_range=True)[0]
    assert error(prediction[:, 0], solution) < 0.1


def test_the_envelope_holds_every_training_frame_however_few_the_drift_is_fitted_on(monkeypatch):
    monkeypatch.setattr("lfno.training.stepping.MEASURED", 100)
    u = transported() * torch.logspace(-2, 0, 12).view(-1, 1, 1, 1)
    surrogate = untrained(Trajectories(u, initial=u[:, :, 0]), Silent)
    envelope, frames = surrogate.operator.envelope, surrogate.normalisers["response"].encode(u)
    assert_close(envelope(frames, envelope.limits(0 * frames)), frames)


def test_a_conserved_mean_is_kept_between_walls():
    x, k, t = (torch.arange(16) + 0.5) / 16, torch.arange(1.0, 5.0), 0.005 * torch.arange(12)
    decays, waves = (
        torch.exp(-((torch.pi * k) ** 2) * t[:, None]),
        torch.cos(torch.pi * k[:, None] * x),
    )
    u = torch.einsum("sk,tk,kx->stx", torch.randn(20, 4), decays, waves)[:, None]
    data = Trajectories(u, initial=u[:, :, 0])
    assert untrained(data, Silent).respond(data).mean(3).abs().max() < 1e-5 * u.abs().max()
