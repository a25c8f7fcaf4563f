import numpy as np
import pytest
import scipy.io
import torch
from hypothesis import given
from hypothesis import strategies as st

import lfno
from datamodules import FileData

FORCING, RESPONSE = np.random.default_rng(0).normal(size=(2, 10, 2, 6, 4))
NAMED = {"inputs": "f", "outputs": "u", "spacing": [0.1, 0.5]}


def saved(path, **arrays):
    if path.suffix == ".mat":
        scipy.io.savemat(path, arrays)
    else:
        np.savez(path, **arrays)
    return path


@pytest.mark.parametrize("name", ["data.npz", "data.mat"])
@given(order=st.permutations(range(4)))
def test_any_axis_order_gives_the_same_data(tmp_path_factory, name, order):
    path = saved(
        tmp_path_factory.mktemp("order") / name,
        F=FORCING.transpose(order),
        u=RESPONSE.transpose(order),
    )
    data = FileData(
        path, **NAMED, axes=[["sample", "channel", "time", "x"][axis] for axis in order]
    )
    train, _, test = data.split(10)
    np.testing.assert_array_equal(data.splits.train.forcing, FORCING[train])
    np.testing.assert_array_equal(data.splits.test.response, RESPONSE[test])


@pytest.mark.parametrize("pattern", ["{}", "{}_*"])
def test_ready_made_splits_are_kept(tmp_path, pattern):
    cuts = {"train": slice(5), "vali": slice(5, 7), "test": slice(7, 10)}
    arrays = {
        f"{name}_{label}": x[cut]
        for name, x in (("f", FORCING), ("u", RESPONSE))
        for label, cut in cuts.items()
    }
    names = {"inputs": pattern.format("f"), "outputs": pattern.format("u")}
    splits = FileData(saved(tmp_path / "data.npz", **arrays), **NAMED | names).splits
    np.testing.assert_array_equal(splits.validation.response, RESPONSE[5:7])
    np.testing.assert_array_equal(splits.test.forcing, FORCING[7:])


def test_a_plain_name_in_any_case_wins_over_ready_made_splits(tmp_path):
    arrays = {"F": FORCING, "U": RESPONSE, "f_train": FORCING[:4], "u_train": RESPONSE[:4]}
    assert len(FileData(saved(tmp_path / "data.npz", **arrays), **NAMED).splits.train) == 8


def test_a_missing_validation_split_comes_from_training(tmp_path):
    path = saved(
        tmp_path / "data.npz",
        f_train=FORCING[:7],
        u_train=RESPONSE[:7],
        f_test=FORCING[7:],
        u_test=RESPONSE[7:],
    )
    splits = FileData(path, **NAMED).splits
    assert (len(splits.train), len(splits.validation)) == (6, 1)
    np.testing.assert_array_equal(splits.test.response, RESPONSE[7:])


def test_initial_states_and_parameters_from_matlab(tmp_path):
    path = saved(
        tmp_path / "data.mat",
        u=RESPONSE[:, 0, :, 0],
        start=np.arange(10.0),
        mass=np.arange(20.0).reshape(10, 2),
    )
    test = FileData(path, initial="start", parameters="mass", outputs="u", spacing=0.1).splits.test
    assert torch.equal(test.parameters, 2 * test.initial + torch.arange(2))


WITH_NAN = FORCING.copy()
WITH_NAN[3, 1, 2, 0] = np.nan


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ({}, {"inputs": "force"}, "no array 'force'. It has: f, u"),
        ({"f": WITH_NAN}, {}, r"`f` holds nan at index \(3, 1, 2, 0\)"),
        ({"f": FORCING[:, :, :5]}, {}, "same samples and the same grid"),
        ({"f": np.array(["a"])}, {}, "must hold numbers"),
        ({"f": np.array([{}])}, {}, "Cannot read"),
        ({}, {"inputs": "u"}, "both an input and an output"),
        ({}, {"spacing": None}, "--data.spacing"),
        ({}, {"spacing": [0.1, -1]}, "positive step"),
        ({}, {"spacing": 0.1}, "does not fit the axes"),
        ({}, {"axes": "sample,depth"}, "may name `time` once"),
        ({}, {"axes": "sample,x"}, "`spacing` needs 1 step"),
        ({"t": np.arange(4.0)}, {"spacing": "t,1"}, "`t` has 4 points, but `.` has 6"),
        ({"t": np.array([0, 1, 2, 1, 5, 6])}, {"spacing": "t,1"}, "from 2 to 1"),
        ({"x": np.array([0, 1, 2, 4])}, {"spacing": "1,x"}, "`x` .* is not evenly spaced"),
        ({"f": FORCING[:2], "u": RESPONSE[:2]}, {}, "too few"),
    ],
)
def test_bad_input_names_its_cause(tmp_path, arrays, options, message):
    path = saved(tmp_path / "data.npz", **{"f": FORCING, "u": RESPONSE} | arrays)
    with pytest.raises(lfno.InputError, match=message):
        FileData(path, **NAMED | options).load()


@pytest.mark.parametrize("name", ["data.npz", "data.mat"])
@pytest.mark.parametrize("kept", [0, 10, 500])
def test_a_truncated_file_is_refused(tmp_path, name, kept):
    path = saved(tmp_path / name, f=FORCING, u=RESPONSE)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(lfno.InputError, match="Cannot read"):
        FileData(path, **NAMED).load()
