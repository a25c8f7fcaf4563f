"""Arrays as benchmarks and notebooks lay them out, and data with no inputs."""

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import lfno
from datamodules import ArrayData, FileData
from datamodules.files.readers import ArrayFile
from datamodules.records.queries import Query
from datamodules.records.reading import Reading

RNG = np.random.default_rng(0)
U = RNG.normal(size=(10, 7, 8))  # (sample, time, x)
T, X = 0.01 * np.arange(7), np.arange(8) / 8


def hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def from_arrays(spacing=None, axes=None, options=None, **arrays):
    data = ArrayData(**options or {})
    data.source = arrays, Reading(spacing, axes)
    return data


@pytest.mark.parametrize("options", [{}, {"initial": "tensor"}, {"history": 3}])
def test_pdebench_starts_from_its_first_frames_which_are_not_scored(tmp_path, options):
    coordinates = {"x-coordinate": X, "t-coordinate": 0.01 * np.arange(8)}
    data = FileData(
        hdf5(tmp_path / "a.h5", {"tensor": U, **coordinates}), outputs="tensor", **options
    )
    test, truth, frames = data.splits.test, U[data.split(10)[2]], options.get("history", 1)
    assert data.splits.spacing == (0.01, 0.125) and data.spec.history == options.get("history")
    assert_array_equal(test.initial.view(1, frames, 8), truth[:, :frames])
    assert_array_equal(test.response[test.counted], truth[:, frames:].ravel())


def test_a_trajectory_under_another_name_gives_only_its_first_frame(tmp_path):
    np.savez(tmp_path / "a.npz", u=U, copy=U, v=-U, t=T, x=X)
    test = FileData(tmp_path / "a.npz", initial="copy,v", outputs="u").splits.test
    assert_array_equal(test.initial[:, 0], test.response[:, 0, 0])
    assert_array_equal(test.initial[:, 1], -test.response[:, 0, 0])


def test_each_group_of_an_hdf5_file_is_a_sample(tmp_path):
    arrays = {
        f"{k:04}/{name}": values
        for k in range(10)
        for name, values in (("data", U[k, ..., None]), ("grid/x", X), ("grid/t", T))
    }
    data = FileData(hdf5(tmp_path / "a.h5", arrays), outputs="data")
    assert data.splits.spacing == (0.01, 0.125)
    assert_array_equal(data.splits.train.response[:, 0], U[data.split(10)[0]])


@pytest.mark.parametrize("axes", [None, "sample,time,x,y", "sample,time,x,y,channel"])
def test_the_wells_scalar_and_vector_fields_become_channels(tmp_path, axes):
    scalar, vector = RNG.normal(size=(10, 7, 8, 8)), RNG.normal(size=(10, 7, 8, 8, 2))
    arrays = {"t0_fields/density": scalar, "t1_fields/velocity": vector, "scalars/nu": 0.5}
    arrays |= {"dimensions/time": T, "dimensions/x": X, "dimensions/y": X}
    path = hdf5(tmp_path / "a.h5", arrays)
    data = FileData(path, outputs="velocity,density", parameters="nu", history=1, axes=axes)
    train, chosen = data.splits.train, data.split(10)[0]
    assert data.spec.names["response"] == ["velocity[0]", "velocity[1]", "density"]
    assert_array_equal(train.response[:, :2].movedim(1, -1), vector[chosen])
    assert_array_equal(train.response[:, 2], scalar[chosen])
    assert train.parameters.tolist() == [[0.5]] * 8


@pytest.mark.parametrize(("imaginary", "names"), [(1e-9, ["u"]), (1, ["u.real", "u.imag"])])
def test_a_complex_field_has_two_channels_unless_it_is_real(tmp_path, imaginary, names):
    u = RNG.normal(size=(8, 60)) + 1j * imaginary * RNG.normal(size=(8, 60))
    scipy.io.savemat(tmp_path / "a.mat", {"u": u, "x": X, "t": 0.1 * np.arange(60)})
    splits = FileData(tmp_path / "a.mat", outputs="u").splits
    assert splits.names["response"] == names
    assert_array_equal(splits.test.response[0, :, -1], [u[:, -1].real, u[:, -1].imag][: len(names)])


def test_a_square_field_needs_its_axes(tmp_path):
    np.savez(tmp_path / "a.npz", u=RNG.normal(size=(40, 40)), x=np.arange(40.0), t=np.arange(40.0))
    with pytest.raises(lfno.InputError, match=r"--data\.axes"):
        FileData(tmp_path / "a.npz", outputs="u").load()


@given(st.integers(60, 400), st.integers(1, 5), st.sampled_from([None, 4, 7]))
def test_one_trajectory_is_cut_in_time_with_no_leakage(length, history, window):
    steps = np.arange(length, dtype=float)
    splits = from_arrays(1, options={"history": history, "window": window}, response=steps).splits
    parts = splits.train, splits.validation, splits.test
    train, validation, test = (part.response[part.counted] for part in parts)
    assert torch.cat([train.unique(), validation, test]).tolist() == list(range(history, length))
    for part in parts:
        frames = part.initial.view(len(part), history)
        assert_array_equal(frames, part.response[:, 0, :1] + torch.arange(1 - history, 1))
        assert part.response.shape[2] == splits.train.response.shape[2]


def test_a_field_of_few_frames_is_cut_in_time_while_its_history_leaves_any():
    frames = np.arange(20.0)[None, None, :, None] + np.zeros(6)
    splits = from_arrays((0.1, 0.2), response=frames).splits
    assert splits.train[:].response.max() == 9 and splits.test[:].response.max() == 19
    with pytest.raises(lfno.InputError, match="no frame to train on"):
        _ = from_arrays((0.1, 0.2), options={"history": 10}, response=frames).splits


def test_a_map_in_memory_needs_no_spacing():
    fields = np.random.default_rng(0).random((2, 10, 4, 8))
    data = from_arrays(axes="sample,x,y", forcing=fields[0], response=fields[1])
    assert data.splits.spacing == (1, 1 / 4, 1 / 8)


def test_missing_points_are_masked_and_never_reach_an_input():
    u = np.ma.masked_array(U.copy(), np.zeros(U.shape, bool))
    u[:, 0, 3] = u[:, 4, :2] = np.ma.masked
    train = from_arrays((1, 1), response=u).splits.train
    assert train.initial.isfinite().all()
    assert train.counted.sum() == 8 * (6 * 8 - 2)


def test_inputs_may_vary_in_time_or_in_space_alone():
    heating, conductivity = U[:, :, 0], U[:, 0] ** 2
    data = from_arrays((1, 1), forcing=heating, parameters=conductivity, response=U)
    chosen = data.split(10)[0]
    assert data.spec.uniform_forcing and data.spec.parameter_fields
    assert_array_equal(data.splits.train.forcing[:, 0], heating[chosen])
    assert_array_equal(data.splits.train.parameters[:, 0], conductivity[chosen])


def test_a_map_has_one_time_and_a_test_for_each_resolution(tmp_path):
    for name, size in (("train", 4), ("test_4", 4), ("test_8", 8)):
        np.savez(tmp_path / f"{name}.npz", x=U[:, :4, :size] > 0, y=U[:, :4, :size])
    splits = FileData(tmp_path, inputs="x", outputs="y", axes="sample,x,y").splits
    assert splits.spacing == (1, 0.25, 0.25) and splits.spacing_of("4x8") == (1, 0.25, 0.125)
    assert_array_equal(splits.more_tests["4x8"].response[:, 0, 0], U[:, :4])
    assert_array_equal(splits.test.forcing[:, 0, 0], U[:, :4, :4] > 0)


def test_the_fno_papers_fields_have_time_last(tmp_path):
    u = RNG.normal(size=(10, 4, 4, 7))
    scipy.io.savemat(tmp_path / "a.mat", {"u": u, "t": T})
    data = FileData(
        tmp_path / "a.mat", outputs="u", axes="sample,x,y,time", spacing="t,0.25,0.25", history=2
    )
    assert_array_equal(
        data.splits.test.initial[0, 0].movedim(0, -1), u[data.split(10)[2][0], ..., :2]
    )


def test_repeats_along_a_second_sample_axis_stay_in_one_split_and_lead_into_themselves():
    u = np.arange(5.0)[:, None] + np.arange(2) / 10 + np.arange(40)[:, None, None] / 1000
    options = {"periodic": True, "warm_up": 4}
    splits = from_arrays(1, "time,sample,sample", options, forcing=u, response=u).splits
    parts = splits.train, splits.validation, splits.test
    assert sorted(len(part.response.floor().unique()) for part in parts) == [1, 1, 3]
    test = splits.test
    assert_array_equal(test.forcing[..., :40], test.forcing[..., 40:])
    assert test.known == 0 and test.mask.sum(1).tolist() == [40, 40]


@pytest.mark.parametrize("start", [U[:1, 0, :3], U[:1, :, :3].swapaxes(1, 2)])
def test_a_model_tells_one_initial_state_from_several_samples(start):
    model = from_arrays(1, initial=U[:, 0, :3], response=U[:, :, 0]).spec
    file = ArrayFile("new", {"initial": start})
    (call,) = Query(model, {}, {}).read(file, with_measured=False).calls
    assert_array_equal(call["initial"], U[:1, 0, :3])


SERIES = RNG.normal(size=(3000, 2))


def test_a_dataframes_columns_are_channels_and_its_index_is_the_time():
    index = pd.date_range("2026-01-01", periods=3000, freq="20ms")
    frame = pd.DataFrame(SERIES, index, ["left", "right"])
    splits = from_arrays(forcing=frame["left"].rename("push"), response=frame).splits
    assert splits.spacing == (0.02,) and splits.units["axes"] == ["s"]
    assert splits.names == {"forcing": ["push"], "response": ["left", "right"]}
    assert_allclose(splits.records[0].response[0].T, SERIES[:2400])


def test_a_matrix_beside_a_vector_is_channels_in_either_order():
    for response in (SERIES, torch.from_numpy(SERIES.T)):
        record = from_arrays(1, forcing=SERIES[:, 0].tolist(), response=response).splits.records[0]
        assert_allclose(record.response[0].T, SERIES[:2400])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"forcing": SERIES, "response": SERIES}, "looks transposed"),
        ({"forcing": SERIES.T, "response": SERIES.T}, "two channels, or two records"),
        ({"forcing": SERIES[:, 0]}, "Give a `response`"),
        ({"response": pd.DataFrame({"a": ["x"] * 99})}, "must hold numbers"),
        ({"response": np.full(99, np.nan)}, "no step with"),
    ],
)
def test_arrays_with_two_readings_or_none_are_refused(arrays, message):
    with pytest.raises(lfno.InputError, match=message):
        from_arrays(1, **arrays).load()
