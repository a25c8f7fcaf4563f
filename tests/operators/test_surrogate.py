"""What a surrogate adds to any operator: units, the grid, traits, the range check and storage."""

import json

import numpy as np
import pytest
import scipy.signal
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from torch import nn
from torch.testing import assert_close

import lfno
from lfno.data import DataSpec, Trajectories
from lfno.errors import FailedModelWarning
from lfno.inference import checkpoint
from lfno.training import Blueprint

pytestmark = pytest.mark.filterwarnings("ignore::lfno.ExtrapolationWarning")


class Pointwise(nn.Module):
    def __init__(self, in_channels, out_channels, kernel=(1,), activation=torch.tanh):
        super().__init__()
        assert isinstance(kernel, tuple)
        self.weight = nn.Parameter(torch.randn(out_channels, in_channels))
        self.memory = self.stop = self.advance = 3  # Names that mean nothing without a trait.
        self.lengths = []

    def forward(self, signal, spacing):
        self.lengths.append(signal.shape[2])
        return torch.einsum("oi,bi...->bo...", self.weight, signal)


class AnyDuration(Pointwise):
    any_duration = True


def surrogate_of(kind, data, spacing=(0.1,), options=None, **facts):
    return lfno.Surrogate(Blueprint(kind, **options or {}), DataSpec.of(data, spacing, **facts))


def record(steps=64):
    return Trajectories(*torch.randn(2, 3, 1, steps, dtype=torch.float64))


def test_only_declared_traits_count():
    windowed, whole = (surrogate_of(x, record(), warm_up=8) for x in (Pointwise, AnyDuration))
    for surrogate in (windowed, whole):
        surrogate.predict(np.zeros((1, 1, 200)))
    assert (windowed.operator.lengths, whole.operator.lengths) == ([64], [200])
    with pytest.raises(lfno.InputError, match="no state to carry"):
        windowed.stream()


@pytest.mark.parametrize(
    ("kind", "options"),
    [(lfno.LNO, {}), (lfno.FNO, {}), (lfno.Picard, {}), (lfno.Picard, {"interpolation": "sinc"})],
)
def test_an_operator_is_causal_if_it_says_so(kind, options):
    surrogate, forcing = surrogate_of(kind, record(), options=options), record().forcing
    changed = forcing + (torch.arange(64) >= 32)
    leak = (surrogate(forcing) - surrogate(changed))[..., :32].abs().max()
    assert surrogate.traits.causal == (leak < 1e-5)


@pytest.mark.parametrize("dtype", [torch.int16, torch.int64, torch.float16, torch.bfloat16])
def test_narrow_inputs_give_what_floats_do(dtype):
    data = record()
    data.forcing = (3 * data.forcing + 40).round()
    surrogate = surrogate_of(Pointwise, data)
    assert_close(surrogate(data.forcing.to(dtype)), surrogate(data.forcing.float()))


def test_a_float32_input_does_not_round_a_large_offset():
    data = record()
    data.response = 101325 + 1e-3 * data.response
    surrogate = surrogate_of(Pointwise, data)
    assert_close(surrogate(data.forcing.float()), surrogate(data.forcing), atol=1e-8, rtol=0)


def test_a_box_is_never_stretched():
    surrogate = surrogate_of(Pointwise, Trajectories(*torch.randn(2, 3, 1, 8, 16)), (0.1, 0.25))
    for points in (15, 17):
        with pytest.raises(lfno.InputError, match="space axis 1"):
            surrogate.predict(np.zeros((1, 1, 8, points)))
    with pytest.raises(lfno.InputError, match="in time"):
        surrogate.predict(np.zeros((1, 1, 9, 16)))
    for points, step in (32, 0.125), (31, 0.125), (8, 0.5), (6, 0.75):
        assert surrogate.predict(np.ones((1, 1, 8, points)), spacing=(0.1, step)).all()


def test_inputs_may_lack_time_or_space_or_be_a_history():
    forcing, parameters, history = (
        torch.randn(3, 1, 8),
        torch.randn(3, 1, 5),
        torch.randn(3, 2, 4, 5),
    )
    data = Trajectories(torch.randn(3, 2, 8, 5), forcing, history, parameters)
    surrogate = surrogate_of(Pointwise, data, (0.1, 0.2))
    assert surrogate.operator.weight.shape == (2, 1 + 2 * 4 + 1)
    signal, _ = surrogate.encode(data.tensors(("forcing", "initial", "parameters")), (8, 5))
    assert not signal[:, 0].diff(dim=2).any() and not signal[:, 1:].diff(dim=2).any()
    assert surrogate.predict(forcing, initial=history, parameters=parameters).shape == (3, 2, 8, 5)
    with pytest.raises(lfno.InputError, match="history of 4 frames"):
        surrogate.predict(forcing, initial=history[:, :, :3], parameters=parameters)
    with pytest.raises(lfno.InputError, match="differ in space"):
        surrogate.predict(forcing, initial=history, parameters=parameters[..., :4])


def test_a_map_needs_no_time_axis_and_complex_values_stay_complex():
    data, names = Trajectories(*torch.randn(2, 3, 2, 1, 6)), ["z.real", "z.imag"]
    surrogate = surrogate_of(
        Pointwise, data, (1.0, 0.5), names={"forcing": names, "response": names}
    )
    real, imaginary = surrogate(data.forcing).detach()[:, :, 0].split(1, dim=1)
    forcing = torch.complex(*data.forcing[:, :, 0].split(1, dim=1)).numpy()
    assert_allclose(surrogate.predict(forcing, spacing=0.5), torch.complex(real, imaginary))


def slow_rig():
    times = 0.01 * np.arange(4000)
    forcing = scipy.signal.lfilter(
        *scipy.signal.butter(8, 1.5, fs=100), np.random.default_rng(0).normal(size=(4, 1, 4000))
    )
    forcing = torch.tensor(forcing / forcing.std())
    surrogate = surrogate_of(AnyDuration, Trajectories(10 * forcing, forcing), (0.01,))
    surrogate.operator.weight.data[:] = 0.1
    return surrogate, forcing.numpy(), times


def test_an_input_is_out_of_range_at_frequencies_that_training_lacked():
    surrogate, _, times = slow_rig()
    slow, fast = (np.sin(2 * np.pi * hertz * times) for hertz in (1, 20))
    dither = 1e-3 * np.random.default_rng(0).normal(size=4000)
    cases = [slow, fast, slow + 0.5 * fast, np.where(times > 32, fast, slow), dither, times > 9]
    in_range = surrogate.predict(np.stack(cases)[:, None], return_in_range=True)[1]
    assert in_range.tolist() == [True, False, False, False, True, True]
    assert not surrogate.predict(slow[None, None], spacing=5e-4, return_in_range=True)[1]


@given(st.integers(0, 3000), st.integers(1, 1000))
def test_any_piece_of_the_training_input_is_in_range(start, length):
    surrogate, forcing, _ = slow_rig()
    assert surrogate.predict(forcing[..., start : start + length], return_in_range=True)[1].all()


def test_a_checkpoint_keeps_every_default_and_the_verdict(tmp_path, monkeypatch):
    surrogate = surrogate_of(lfno.FNO, data := record())
    surrogate.metrics = {"verdict": "failed", "findings": ["It is no good."]}
    lfno.save(surrogate, path := tmp_path / "model.ckpt")
    monkeypatch.setitem(lfno.FNO.__init__.__kwdefaults__, "activation", "sin")
    with pytest.warns(FailedModelWarning, match="It is no good"):
        assert_allclose(
            lfno.load(path).predict(data.forcing), surrogate(data.forcing).detach(), atol=1e-6
        )
    lfno.save(surrogate_of(Pointwise, data), path)
    assert json.loads(checkpoint.read(path)["lfno"]["options"]) == {"kernel": [1]}
    assert lfno.load(path, operator=Pointwise).metrics == {}


def test_a_stored_ensemble_keeps_its_lower_median_and_its_learned_start():
    surrogate = surrogate_of(lfno.Picard, data := record(), options={"members": 2}, warm_up=8)
    stored = checkpoint.snapshot(surrogate)
    stored["lfno"] |= {"format": 1, "options": json.dumps({"members": 2})}
    signal, _ = surrogate.encode({"forcing": data.forcing}, (64,))
    second = surrogate.operator.peers[0](signal, (0.1,))
    first = 2 * surrogate.operator(signal, (0.1,)) - second
    assert_close(checkpoint.restore(stored).operator(signal, (0.1,)), torch.minimum(first, second))
