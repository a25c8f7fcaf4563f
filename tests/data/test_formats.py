"""Containers: what each format's reader finds, and what each writer keeps."""

import gzip
import pickle
import sys
import wave
import zipfile

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
from instruments import SAVERS, STEP, names_and_units, save_lvm, save_netcdf
from numpy.testing import assert_allclose, assert_array_equal

from datamodules.files import writers
from datamodules.files.finding import open_files
from datamodules.files.formats import contents
from datamodules.files.readers import ArrayFile, TableOptions
from lfno import InputError

FORCE, POSITION = np.random.default_rng(0).normal(size=(2, 100))


def values(file, name):
    return contents.whole(file[name]).ravel()


@pytest.mark.parametrize("file_name", SAVERS)
def test_every_format_gives_the_record_its_times_and_its_units(tmp_path, file_name):
    SAVERS[file_name](tmp_path / file_name, FORCE, POSITION)
    names, units = names_and_units(file_name)
    (file,) = open_files(tmp_path, None, names)
    assert_allclose([values(file, name) for name in names], [FORCE, POSITION], rtol=1e-10)
    assert_allclose(file.times("time"), [STEP * np.arange(100)], rtol=1e-12)
    assert [file.unit(name) for name in ["time", *names]] == ["s", *units]


@pytest.mark.parametrize("file_name", SAVERS)
def test_a_file_of_noise_is_refused_in_every_format(tmp_path, file_name):
    (tmp_path / file_name).write_bytes(np.random.default_rng(0).bytes(4000))
    with pytest.raises(InputError, match=file_name):
        ArrayFile(tmp_path / file_name)["force"]


@pytest.mark.parametrize(
    ("suffix", "module", "package"),
    [(".xlsx", "python_calamine", "python-calamine"), (".tdms", "nptdms", "nptdms")],
)
def test_a_missing_library_names_its_command(tmp_path, monkeypatch, suffix, module, package):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / f"rig{suffix}").write_text("data")
    with pytest.raises(InputError, match=rf"`pip install {package}`, or .*'\.\[formats\]'"):
        ArrayFile(tmp_path / f"rig{suffix}")


def test_compressed_text_is_held_to_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(contents, "MAX_BYTES", 2**20)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"f,u\n" + b"5,7\n" * 2**20))
    with pytest.raises(InputError, match="the limit is"):
        ArrayFile(tmp_path / "a.csv.gz")


def test_a_workbook_with_two_tables_is_settled_by_sheet(tmp_path):
    pytest.importorskip("python_calamine")
    stamps = pd.date_range("2026-01-01", periods=100, freq="250ms")
    with pd.ExcelWriter(path := tmp_path / "a.xlsx", engine="xlsxwriter") as book:
        for name, force in [("Cold", FORCE), ("Warm", POSITION)]:
            pd.DataFrame({"time": stamps, "f": force}).to_excel(book, sheet_name=name, index=False)
    with pytest.raises(InputError, match=r"'Cold', 'Warm'.*--data\.sheet"):
        ArrayFile(path)
    for sheet in ("warm", 2):
        file = ArrayFile(path, options=TableOptions(sheet=sheet))
        assert_allclose(file["f"], POSITION, rtol=1e-14)
        assert_array_equal(file.times("time"), [stamps])


def test_parquet_keeps_nulls_and_timestamps(tmp_path):
    pytest.importorskip("pyarrow")
    stamps = pd.date_range("2026-03-29 01:00", periods=3, freq="h", tz="Europe/Berlin")
    columns = {"f": pd.array([1, None, 3]), "text": stamps.astype(str)}
    pd.DataFrame(columns, stamps).to_parquet(tmp_path / "a.parquet")
    file = ArrayFile(tmp_path / "a.parquet")
    assert_array_equal(file["f"], [1, np.nan, 3])
    for name in ("timestamp", "text"):
        assert_array_equal(file.times(name), [stamps.tz_convert(None)])
        assert file.zoned(name)


@pytest.mark.parametrize("width", [1, 2, 3])
def test_a_wav_file_has_full_scale_one_and_must_be_whole(tmp_path, width):
    half = 2 ** (8 * width - 2)
    codes = [half + 128, 128 - half] if width == 1 else [half, -half]
    with wave.open(str(path := tmp_path / "a.wav"), "wb") as file:
        file.setparams((1, width, 8000, 0, "NONE", ""))
        file.writeframes(b"".join(x.to_bytes(width, "little", signed=width > 1) for x in codes * 9))
    assert ArrayFile(path)["0"].tolist() == [0.5, -0.5] * 9
    path.write_bytes(path.read_bytes()[:-6])
    with pytest.raises(InputError, match="cut short"):
        ArrayFile(path)


def test_a_slower_channel_is_missing_between_its_samples(tmp_path):
    asammdf = pytest.importorskip("asammdf")
    invalid = np.arange(7) == 1
    with asammdf.MDF() as file:
        file.append(
            [asammdf.Signal(FORCE[:7], 0.1 * np.arange(7), "N", "f", invalidation_bits=invalid)]
        )
        file.append([asammdf.Signal(np.arange(3), 0.3 * np.arange(3), "K", "slow")])
        file.save(tmp_path / "a.mf4")
    (file,) = open_files(tmp_path, None, ["f", "slow"])
    assert_allclose(file["time"], 0.1 * np.arange(7))
    assert_array_equal(file["f"], np.where(invalid, np.nan, FORCE[:7]))
    assert_array_equal(file["slow"], [0, np.nan, np.nan, 1, np.nan, np.nan, 2])


def test_labview_never_takes_a_word_for_a_gap_or_opens_a_pickle(tmp_path):
    save_lvm(path := tmp_path / "a.lvm", FORCE, POSITION)
    path.with_suffix(".lvm.pkl").write_bytes(pickle.dumps({"Segments": 0}))
    assert_array_equal(ArrayFile(path)["force"], FORCE)
    path.write_text(path.read_text().replace(str(FORCE[60]).replace(".", ","), "overload"))
    with pytest.raises(InputError, match="row 80 of `force` holds 'overload'"):
        ArrayFile(path)


def test_packed_and_missing_values_are_unpacked(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = np.array([2357, -32767, 0], np.int16)
        file["x"].attrs.update(scale_factor=1e-4, add_offset=1.0, _FillValue=-32767, units=b"m")
        file["y"] = np.array([1, 9.9e37], np.float32)
        file["y"].attrs["missing_value"] = 9.9e37
    file = ArrayFile(tmp_path / "a.h5")
    assert_allclose(values(file, "x"), [1.2357, np.nan, 1])
    assert_array_equal(values(file, "y"), [1, np.nan])
    assert file.unit("x") == "m"
    masked = np.ma.masked_equal([1, 2], 2)
    assert_array_equal(ArrayFile("the data", {"x": masked})["x"], [1, np.nan])
    save_netcdf(tmp_path / "a.nc", masked, masked)
    assert_array_equal(values(ArrayFile(tmp_path / "a.nc"), "force"), [1, np.nan])


def test_hdf5_is_read_through_links_while_the_caller_has_it_open(tmp_path):
    writers.write_arrays(tmp_path / "other.h5", {"x": POSITION})
    with h5py.File(tmp_path / "a.h5", "w") as own:
        own["raw/force"] = FORCE
        own["best"], own["raw/loop"] = h5py.SoftLink("/raw"), h5py.SoftLink("/")
        own["position"] = h5py.ExternalLink("other.h5", "/x")
        own["lost"] = h5py.ExternalLink("gone.h5", "/x")
        file = ArrayFile(tmp_path / "a.h5")
        for name in ("force", "best/force", "raw/force"):
            assert_array_equal(values(file, name), FORCE)
        assert_array_equal(values(file, "position"), POSITION)
        with pytest.raises(InputError, match=r"link to /x in gone\.h5"):
            file["lost"]


def test_a_virtual_dataset_needs_all_its_sources(tmp_path):
    writers.write_arrays(tmp_path / "part.h5", {"x": FORCE})
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name, size in [("whole", 100), ("half", 200)]:
            layout = h5py.VirtualLayout((size,), "f8")
            layout[:100] = h5py.VirtualSource("part.h5", "x", (100,))
            file.create_virtual_dataset(name, layout)
    assert_array_equal(values(ArrayFile(tmp_path / "a.h5"), "whole"), FORCE)
    with pytest.raises(InputError, match="a part of it has no source"):
        ArrayFile(tmp_path / "a.h5")["half"]
    (tmp_path / "part.h5").unlink()
    with pytest.raises(InputError, match=r"its source x in part\.h5 is missing"):
        ArrayFile(tmp_path / "a.h5")["whole"]


@pytest.mark.parametrize("version", ["v7", "v7.3"])
def test_a_mat_file_gives_its_arrays_beside_objects(tmp_path, monkeypatch, version):
    times = pd.TimedeltaIndex(np.arange(100).astype("timedelta64[s]"), name="Time")
    variables = {
        "force": (1j * FORCE)[:, None],
        "title": np.array([["rig"]], np.dtypes.StringDType()),
        "day": np.array([["2026-01-01"]], "datetime64[ns]"),
        "log": pd.DataFrame({"position": POSITION}, times),
    }
    pytest.importorskip("matio").save_to_mat(path := tmp_path / "a.mat", variables, version)
    file = ArrayFile(path)
    assert_array_equal(file["position"], POSITION)
    assert_array_equal(file.times("time"), [times])
    monkeypatch.setitem(sys.modules, "matio", None)
    assert_array_equal(values(ArrayFile(path), "force"), 1j * FORCE)
    with pytest.raises(InputError, match="pip install mat-io"):
        ArrayFile(path)["position"]


def test_simulinks_signals_are_found_by_their_labels(tmp_path):
    signals = np.array([(FORCE, "u"), (POSITION, "y")], [("values", "O"), ("label", "O")])
    scipy.io.savemat(tmp_path / "a.mat", {"out": {"time": np.arange(100.0), "signals": signals}})
    (file,) = open_files(tmp_path, None, ["u", "y"])
    assert_array_equal([values(file, "u"), values(file, "y")], [FORCE, POSITION])
    assert file.unit("time") == "s"


@pytest.mark.parametrize("name", ["data.mat", "data.h5", "data.npy"])
@pytest.mark.parametrize("axis", [0, 1])
def test_the_columns_of_one_matrix_have_names(tmp_path, name, axis):
    writers.write_arrays(tmp_path / name, {"data": np.stack([FORCE, POSITION], axis)})
    file = ArrayFile(tmp_path / name)
    assert_array_equal([values(file, "data/0"), values(file, "1")], [FORCE, POSITION])
    with pytest.raises(InputError, match="are data/0, data/1"):
        file["data/2"]


@pytest.mark.parametrize(
    "suffix", [x for x in writers.WRITTEN if x != ".npy"] + [".csv.gz", ".csv.zip"]
)
def test_what_is_written_reads_back_with_its_units(tmp_path, suffix):
    gappy = np.where(np.arange(100) == 5, np.nan, POSITION)
    path = tmp_path / f"a{suffix}"
    writers.check_output(path)
    writers.write_arrays(path, {"file": FORCE, "x": gappy}, units={"x": "µm", "file": None})
    file = ArrayFile(path)
    assert_allclose([values(file, "file"), values(file, "x")], [FORCE, gappy], rtol=1e-14)
    assert (file.unit("file"), file.unit("x"), len(file.arrays)) == (None, "µm", 2)


def test_text_is_never_written_as_a_formula(tmp_path):
    columns = {"=1+1": np.array(["=2+2", "{=3+3}"]), "x [m]": np.array([-1.0, 2])}
    writers.write_arrays(tmp_path / "a.csv", columns, units={"x [m]": "mm"})
    assert (tmp_path / "a.csv").read_text().splitlines()[:2] == ["'=1+1,x [mm]", "'=2+2,-1.0"]
    pytest.importorskip("xlsxwriter")
    writers.write_arrays(tmp_path / "a.xlsx", columns)
    with zipfile.ZipFile(tmp_path / "a.xlsx") as book:
        sheet = book.read("xl/worksheets/sheet1.xml").decode()
    assert "{=3+3}" in sheet and "<f" not in sheet
