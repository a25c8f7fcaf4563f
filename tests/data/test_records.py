import pickle
import tracemalloc
import zipfile

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.signal
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import lfno
from datamodules import FileData
from datamodules.files.formats import contents
from datamodules.files.writers import write_arrays
from datamodules.records import parts
from lfno.runs import presets

NAMED = {"inputs": "f", "outputs": "u", "spacing": 0.1}
F = np.random.default_rng(0).normal(size=(12, 2, 30))
U = F.cumsum(2)


def save_v73(path, arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.update({name: x.T for name, x in arrays.items()})
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def save_npy(path, arrays):
    path.mkdir()
    for name, x in arrays.items():
        np.save(path / f"{name}.npy", x)


def save_in_groups(path, arrays):
    with h5py.File(path, "w") as file:
        for name, x in arrays.items():
            file.create_dataset(f"rig/{name}", data=x, compression="gzip")


WRITERS = {
    "a.h5": write_arrays,
    "a.pt": write_arrays,
    "v73.mat": save_v73,
    "struct.mat": lambda path, arrays: scipy.io.savemat(path, {"rig": arrays}),
    "groups.hdf5": save_in_groups,
    "folder": save_npy,
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("lazy", [False, True])
def test_every_format_gives_the_same_samples(tmp_path, monkeypatch, name, lazy):
    monkeypatch.setattr(parts, "IN_MEMORY", 0 if lazy else 2**20)
    WRITERS[name](tmp_path / name, {"f": F, "u": U})
    data = FileData(tmp_path / name, **NAMED)
    train = data.split(12)[0]
    assert_array_equal(data.splits.train[[3, 1, 3]].forcing, F[train[[3, 1, 3]]])
    assert data.spec.statistics["response"].high == U[train].max((0, 2)).tolist()
    assert data.spec.statistics["forcing"].deviation == pytest.approx(
        np.sqrt((F[train] ** 2).mean((0, 2)))
    )


def test_a_file_larger_than_memory_is_read_a_batch_at_a_time(tmp_path):
    with h5py.File(tmp_path / "huge.h5", "w") as file:  # 1.5 TiB, none of it written.
        for name in "fu":
            file.create_dataset(name, (10**4, 1, 10**7), "f8", chunks=(1, 1, 10**4), fillvalue=1)
    tracemalloc.start()
    train = FileData(tmp_path / "huge.h5", **NAMED).splits.train
    assert len(train) == 8000 and train[[5]].response.sum() == 10**7
    assert tracemalloc.get_traced_memory()[1] < 2**29
    tracemalloc.stop()


def record(path, length, first=0):
    """The response numbers its own steps."""
    np.savez(
        path,
        f=np.random.default_rng(0).normal(size=length),
        u=first + np.arange(length, dtype=float),
    )
    return path


def counted(data):
    data = data[:]
    return data.response[:, 0].flatten() if data.mask is None else data.response[:, 0][data.mask]


@given(st.integers(200, 3000), st.integers(0, 30), st.integers(1, 4))
def test_a_record_splits_in_time_with_no_leakage(tmp_path_factory, length, warm_up, overlap):
    path = record(tmp_path_factory.mktemp("record") / "a.npz", length)
    data = FileData(path, **NAMED, window=64, warm_up=warm_up, overlap=overlap)
    train, validation, test = (
        counted(x) for x in (data.splits.train, data.splits.validation, data.splits.test)
    )
    assert torch.cat([train.unique(), validation, test]).tolist() == list(range(warm_up, length))
    assert data.splits.train[:].response.max() < validation[0]
    assert data.spec.statistics["response"].high == [train.max()]


@pytest.mark.parametrize("pole", [0.8, 0.98])
def test_the_warm_up_follows_the_systems_memory(tmp_path, pole):
    f = np.random.default_rng(0).normal(size=40_000)
    np.savez(tmp_path / "a.npz", f=f, u=scipy.signal.lfilter([1], [1, -pole], f))
    warm_up = FileData(tmp_path / "a.npz", **NAMED).splits.warm_up
    assert 1e-7 < pole**warm_up < 1e-3


def test_files_of_unequal_length_in_a_folder_a_glob_or_apart(tmp_path):
    for k, length in enumerate([40, 55, 70, 45, 60]):
        np.savez(tmp_path / f"run{k}.npz", f=np.ones(length), u=np.arange(length) * (k + 1.0))
    for path in (tmp_path, tmp_path / "run*.npz"):
        splits = FileData(path, **NAMED).splits
        assert sum(len(counted(x)) for x in (splits.train, splits.validation, splits.test)) == 270
    splits = FileData(tmp_path, **NAMED, test_path=tmp_path / "run1.npz").splits
    assert counted(splits.test).tolist() == list(range(0, 110, 2))
    assert len(splits.train) + len(splits.validation) == 4


def test_joined_pieces_leave_out_the_test_file(tmp_path):
    for k in range(2):
        steps = 300 * k + np.arange(300.0)
        np.savez(tmp_path / f"piece{k}.npz", f=np.sin(steps), u=steps, t=0.1 * steps)
    options = NAMED | {"spacing": "t", "join": True, "warm_up": 0}
    splits = FileData(
        tmp_path / "piece[01].npz", **options, test_path=tmp_path / "piece1.npz"
    ).splits
    assert counted(splits.validation).max() == 299 and counted(splits.test).max() == 599


def test_a_separate_test_record_is_scored_after_its_known_outputs(tmp_path):
    record(tmp_path / "rig_train.npz", 5000)
    record(tmp_path / "rig_test.npz", 400, first=10_000)
    test = FileData(tmp_path, **NAMED, warm_up=20).splits.test
    assert test.known == 50 and counted(test).tolist() == list(range(10_050, 10_400))


@pytest.mark.parametrize(
    ("task", "steps"),
    [
        ("silverbox", 21688 - 50),
        ("wiener_hammerstein", 78800 - 50),
        ("cascaded_tanks", 1024 - 50),
        ("burgers", 400 * 17 * 16),
        ("emps", 24841 - 20),
        ("f16", 73728 - 50),
        ("steering_mirror", 6 * 8192),
        ("bouc_wen", 8192 - 300),
        ("coupled_drives", 100 - 10),
    ],
)
def test_the_presets_follow_the_official_splits(public_data, task, steps):
    options = yaml.safe_load((presets.CONFIGS / "task" / f"{task}.yaml").read_text())["data"][
        "init_args"
    ]
    assert len(counted(FileData(public_data, **options).splits.test)) == steps


@pytest.mark.parametrize(
    ("path", "options", "spacing"),
    [
        ("daisy/steamgen.dat", {"inputs": "1,2,3,4", "outputs": "5,6,7,8"}, [3]),
        ("pde_find/kdv.mat", {"outputs": "usol"}, [0.1, 60 / 512]),
        ("pde_find/nls.mat", {"outputs": "usol"}, [np.pi / 500, 10 / 512]),
        ("pde_find/kuramoto_sivishinky.mat", {"outputs": "uu"}, [0.4, np.pi / 32]),
        ("darcy", {"inputs": "x", "outputs": "y", "axes": "sample,x,y"}, [1, 1 / 16, 1 / 16]),
        ("scratch_assay.npz", {"outputs": "U_mean"}, [12, 50]),
    ],
)
def test_the_other_public_sets_load_as_they_lie(public_data, path, options, spacing):
    assert FileData(public_data / path, **options).spec.spacing == pytest.approx(spacing)


class Evil:
    def __reduce__(self):
        return pytest.fail, ("The pickle ran.",)


@pytest.mark.parametrize("name", ["a.pkl", "a.pt", "a.npy", "a.npz", "a.h5", "a.mat", "a.csv"])
def test_a_pickle_and_an_empty_file_are_refused(tmp_path, name):
    (tmp_path / name).write_bytes(pickle.dumps(Evil()) * 9)
    with pytest.raises(lfno.InputError, match="pickle"):
        FileData(tmp_path / name, **NAMED).load()
    (tmp_path / name).write_bytes(b"")
    with pytest.raises(lfno.InputError, match="pickle" if "pkl" in name else "it is empty"):
        FileData(tmp_path / name, **NAMED).load()


@pytest.mark.parametrize("name", ["a.h5", "a.pt", "a.npy"])
def test_a_truncated_file_is_refused(tmp_path, name):
    write_arrays(tmp_path / name, {"f": F, "u": U})
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:3000])
    with pytest.raises(lfno.InputError, match=r"Cannot read.*cut short"):
        FileData(tmp_path / name, **NAMED).load()


def test_a_transposed_array_is_refused_until_its_axes_are_given(tmp_path):
    waves = np.sin(np.outer(np.arange(500), [0.03, 0.05, 0.08, 0.11]))
    np.savez(tmp_path / "one.npz", f=waves.T, u=waves)
    np.savez(tmp_path / "both.npz", f=waves, u=waves)
    for name in ("one.npz", "both.npz"):
        with pytest.raises(lfno.InputError, match="looks transposed"):
            FileData(tmp_path / name, **NAMED).load()
    assert (
        FileData(tmp_path / "both.npz", **NAMED, axes="time,channel").spec.channels("response") == 4
    )


def test_a_size_limit_is_refused_before_anything_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(contents, "MAX_BYTES", 2**20)
    np.savez_compressed(tmp_path / "a.npz", f=np.zeros(2**18), u=np.zeros(2**18))
    monkeypatch.setattr(zipfile.ZipFile, "open", None)
    with pytest.raises(lfno.InputError, match="the limit is"):
        FileData(tmp_path / "a.npz", **NAMED).load()
