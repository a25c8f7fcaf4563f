"""Which files, and which parts of them, are records."""

import h5py
import numpy as np
import pytest

from datamodules.files.finding import open_files, split_of
from datamodules.files.formats.contents import whole
from datamodules.files.writers import write_arrays
from lfno import InputError

RAMP = 0.5 * np.arange(8)
NAMES = ["u", "y"]


def firsts(files):
    return [[whole(file[name])[0] for name in NAMES] for file in files]


def test_prose_in_a_folder_is_left_out_and_a_broken_run_is_not(tmp_path):
    write_arrays(tmp_path / "run1.csv", {"u": RAMP + 1, "y": RAMP + 2})
    (tmp_path / "README.txt").write_text("Rate 100\nGain 2\n")
    (tmp_path / "notes.txt").write_text("The shaker was cold.")
    write_arrays(tmp_path / "calibration.npz", {"gain": RAMP})
    files = open_files(tmp_path, None, NAMES)
    assert firsts(files) == [[1, 2]] and len(files[0].notes) == 2
    write_arrays(tmp_path / "run2.csv", {"a": RAMP, "b": RAMP})
    with pytest.raises(InputError, match=r"run2\.csv has no column 'u'"):
        firsts(open_files(tmp_path, None, NAMES))
    (tmp_path / "run2.csv").write_text("u,y\n")
    with pytest.raises(InputError, match=r"run2\.csv: it has no rows"):
        open_files(tmp_path, None, NAMES)


@pytest.mark.parametrize(
    ("inputs", "outputs"),
    [
        ("in_{}.csv", "{}_out.csv"),
        ("inputs/{}.npz", "outputs/{}.h5"),
        ("u_{}.npy", "y_{}.npy"),
    ],
)
def test_inputs_and_outputs_in_separate_files_are_paired_by_name(tmp_path, inputs, outputs):
    for k, label in enumerate(["100mV_test", "100mV_train", "200mV_train"]):
        write_arrays(tmp_path / inputs.format(label), {"u": RAMP + k, "time": RAMP})
        write_arrays(tmp_path / outputs.format(label), {"y": RAMP - k, "time": RAMP})
    files = open_files(tmp_path, "**/*", NAMES)
    assert firsts(files) == [[0, 0], [1, -1], [2, -2]]
    assert list(map(split_of, files)) == [2, 0, 0]
    write_arrays(tmp_path / inputs.format("300mV_train"), {"u": RAMP})
    with pytest.raises(InputError, match=r"300mV_train.*partner"):
        open_files(tmp_path, "**/*", NAMES)


def test_separate_files_must_share_their_times(tmp_path):
    write_arrays(tmp_path / "in.csv", {"time": RAMP, "u": RAMP})
    write_arrays(tmp_path / "out.csv", {"time": RAMP + 1, "y": RAMP})
    with pytest.raises(InputError, match="`time` differs between"):
        open_files(tmp_path, None, NAMES)


def test_a_file_of_one_series_is_named_by_its_file_name(tmp_path):
    for k, name in enumerate(NAMES):
        np.savetxt(tmp_path / f"{name}.txt", RAMP + k)
    assert firsts(open_files(tmp_path, None, NAMES)) == [[0, 1]]


def test_numbered_groups_are_records_that_share_the_rest(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["grid/t"] = RAMP
        for k, group in enumerate(["test/run1", "train/run2", "train/run10"]):
            file[f"{group}/in/u"], file[f"{group}/y"] = RAMP + k, RAMP - k
    files = open_files(tmp_path / "a.h5", None, NAMES)
    assert firsts(files) == [[0, 0], [1, -1], [2, -2]]
    assert list(map(split_of, files)) == [2, 0, 0]
    assert all(file.times("t")[0][1] == 0.5 for file in files)


def test_groups_that_may_be_versions_of_one_record_are_questioned(tmp_path):
    def groups(**lengths):
        arrays = {f"{x}/{name}": RAMP[:n] for x, n in lengths.items() for name in NAMES}
        write_arrays(tmp_path / "a.h5", arrays)
        return open_files(tmp_path / "a.h5", None, NAMES)

    assert len(groups(multisine=4, sweep=8)) == 2
    assert len(groups(train=8, test=4)) == 1
    with pytest.raises(InputError, match="any of: filtered/u, raw/u"):
        firsts(groups(raw=8, filtered=8))
    write_arrays(tmp_path / "b.h5", {"u": RAMP, "sensor1/y": RAMP, "sensor2/y": RAMP})
    with pytest.raises(InputError, match="any of: sensor1/y, sensor2/y"):
        firsts(open_files(tmp_path / "b.h5", None, NAMES))


def test_each_numbered_group_of_waveforms_keeps_its_own_rate(tmp_path):
    nptdms = pytest.importorskip("nptdms")
    channels = [
        nptdms.ChannelObject(f"Run {k}", name, RAMP + k, {"wf_increment": k / 4})
        for k in (1, 2)
        for name in NAMES
    ]
    with nptdms.TdmsWriter(tmp_path / "a.tdms") as file:
        file.write_segment(channels)
    files = open_files(tmp_path / "a.tdms", None, NAMES)
    assert firsts(files) == [[1, 1], [2, 2]]
    assert [file["time"][1] for file in files] == [0.25, 0.5]
