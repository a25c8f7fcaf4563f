"""`lfno predict` on files whose units, times and layout differ from the fit's."""

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.signal
from numpy.testing import assert_allclose

import lfno
from lfno.cli.main import main

TIMES = 0.02 * np.arange(600)
FORCE = np.sin(1.3 * TIMES) * np.sin(0.4 * TIMES) ** 2
TINY = "--operator fno --operator.width 4 --operator.modes 2 --trainer.max_steps 1"


def plant(force, times):
    return scipy.signal.lsim(([2], [1, 2]), force, times)[1]


TRUTH = plant(FORCE, TIMES)


@pytest.fixture(scope="module")
def rig(tmp_path_factory, lfno_cli):
    """A fit on milliseconds, newtons and millimetres, with a stretch of outputs missing."""
    folder, rng, times = tmp_path_factory.mktemp("rig"), np.random.default_rng(0), np.arange(1500)
    force = scipy.signal.lfilter(*scipy.signal.butter(4, 0.05), 5 * rng.normal(size=1500))
    position = plant(force, 0.02 * times)
    position[400:460] = np.nan
    columns = {"time_ms": 20 * times, "Force [N]": force, "Position [mm]": position}
    pd.DataFrame(columns).to_csv(folder / "rig.csv", index=False)
    lfno_cli(
        "fit --task file --operator picard --data.inputs force --data.outputs position",
        "--model.tolerance 1e-3 --trainer.max_epochs 1 --data.path",
        folder / "rig.csv",
        "--run_dir",
        folder / "run",
    )
    return folder / "run"


@pytest.fixture
def predicted(rig, lfno_cli, tmp_path):
    def predict(columns, *options):
        pd.DataFrame(columns).to_csv(tmp_path / "in.csv", index=False)
        (tmp_path / "out.csv").unlink(missing_ok=True)
        paths = "--input", tmp_path / "in.csv", "--output", tmp_path / "out.csv"
        lfno_cli("predict", rig, *paths, *options)
        return pd.read_csv(tmp_path / "out.csv")

    return predict


def test_the_model_keeps_its_units_and_works_in_seconds(rig):
    surrogate = lfno.load(rig)
    assert surrogate.spec.units == {"forcing": ["N"], "response": ["mm"], "axes": ["s"]}
    assert np.abs(lfno.linearise(surrogate).poles).min() == pytest.approx(2, rel=0.01)


@pytest.mark.parametrize(
    ("columns", "rows"),
    [
        ({"Time (ms)": 1000 * TIMES, "Force [N]": FORCE}, slice(None)),
        ({"Time (s)": TIMES, "Force [kN]": FORCE / 1000}, slice(None)),
        ({"ms": 1000 * TIMES, "Force [lbs]": FORCE / 4.44822}, slice(None)),
        ({"Test_Time": TIMES[::2], "force": FORCE[::2]}, slice(None, None, 2)),
        ({"time": np.delete(TIMES, [7, 8]), "force": np.delete(FORCE, [7, 8])}, np.r_[:7, 9:600]),
    ],
)
def test_other_units_names_and_rows_give_the_same_response(predicted, columns, rows):
    table, time = predicted(columns), next(iter(columns))
    assert list(table) == [time, "position [mm]"]
    assert_allclose(table[time], columns[time])
    assert_allclose(table["position [mm]"], TRUTH[rows], atol=3e-3)


@pytest.mark.parametrize("name", ["force_kN", "F/kN", "Kraft in kN", "F / kN"])
def test_a_unit_at_the_end_of_a_name_is_converted(rig, tmp_path, name):
    pd.DataFrame({"time": TIMES, name: FORCE / 1000}).to_csv(tmp_path / "in.csv", index=False)
    paths = "--input", tmp_path / "in.csv", "--output", tmp_path / "out.npy"
    main(["predict", *map(str, (rig, *paths)), "--data.inputs", name])
    assert_allclose(np.load(tmp_path / "out.npy")[0, 0], TRUTH, atol=3e-3)


def test_a_time_array_is_used_and_its_absence_is_printed(
    rig, lfno_cli, predicted, tmp_path, capsys
):
    scipy.io.savemat(tmp_path / "in.mat", {"force": FORCE[::2], "time": TIMES[::2]})
    lfno_cli("predict", rig, "--input", tmp_path / "in.mat", "--output", tmp_path / "out.h5")
    with h5py.File(tmp_path / "out.h5") as file:
        assert_allclose(file["position"][0], TRUTH[::2], atol=3e-3)
        assert file["position"].attrs["units"] == "mm"
    assert "training step" not in capsys.readouterr().err
    assert_allclose(predicted({"force": FORCE})["time [s]"], TIMES)
    assert "the training step is used: 0.02 s" in capsys.readouterr().err


def test_the_one_array_of_an_npy_file_is_the_input(rig, lfno_cli, tmp_path):
    np.save(tmp_path / "run_7.npy", FORCE)
    lfno_cli("predict", rig, "--input", tmp_path / "run_7.npy", "--output", tmp_path / "out.npy")
    assert_allclose(np.load(tmp_path / "out.npy")[0, 0], TRUTH, atol=3e-3)


def test_an_incompatible_unit_is_refused(rig, refusal, tmp_path):
    pd.DataFrame({"time": TIMES, "force [V]": FORCE}).to_csv(tmp_path / "in.csv", index=False)
    paths = "--input", tmp_path / "in.csv", "--output", tmp_path / "out.csv"
    assert "is in V, and cannot be converted to N" in refusal("predict", rig, *paths)


@pytest.mark.parametrize(
    ("name", "values", "option"),
    [("time", 1000 * TIMES, "--data.time_unit ms"), ("setpoint", TIMES / 40, "--data.time ''")],
)
def test_a_time_with_no_unit_is_questioned_if_its_step_is_far_from_the_models(
    rig, refusal, predicted, tmp_path, name, values, option
):
    table = predicted({name: values, "force": FORCE}, option.replace(" ''", "="))
    assert_allclose(table["position [mm]"], TRUTH, atol=3e-3)
    paths = "--input", tmp_path / "in.csv", "--output", tmp_path / "other.csv"
    assert option in refusal("predict", rig, *paths)


def test_placeholders_are_no_measurements_and_real_outputs_set_the_state(predicted):
    later = {"time": TIMES[200:], "force": FORCE[200:]}
    alone = predicted(later)["position [mm]"]
    assert np.abs(alone - TRUTH[200:]).max() > 0.05
    for placeholder in (0, -999, np.nan):
        assert_allclose(predicted(later | {"position": placeholder})["position [mm]"], alone)
    padded = np.where(np.arange(400) < 20, TRUTH[200:] / 1000, 0)
    table = predicted(later | {"position [m]": padded})
    assert_allclose(table["position [mm]"], TRUTH[200:], atol=3e-3)


def test_each_side_of_a_pause_is_predicted_alone_and_a_long_gap_stays_empty(predicted):
    force = np.r_[FORCE, FORCE, np.full(30, np.nan), FORCE]
    times = 0.02 * np.r_[:600, 9000:10230]
    position = predicted({"time": times, "force": force})["position [mm]"]
    assert_allclose(position, np.r_[TRUTH, TRUTH, np.full(30, np.nan), TRUTH], atol=3e-3)


def test_resampling_writes_the_new_times_in_the_files_unit(predicted):
    columns = {"Time (ms)": 1000 * (5 + TIMES), "force": FORCE}
    table = predicted(columns, "--data.resample true --data.spacing 0.04")
    assert_allclose(table["Time (ms)"], columns["Time (ms)"][::2])
    assert_allclose(table["position [mm]"], TRUTH[::2], atol=3e-3)


def test_inputs_of_one_name_get_an_output_each(rig, lfno_cli, refusal, tmp_path):
    for folder, gain in (("a", 1), ("b", 0.5)):
        (tmp_path / folder).mkdir()
        pd.DataFrame({"force": gain * FORCE}).to_csv(tmp_path / folder / "run.csv", index=False)
    command = "predict", rig, "--input", tmp_path / "[ab]/run.csv", "--output", tmp_path / "out"
    lfno_cli(*command)
    for folder, gain in (("a", 1), ("b", 0.5)):
        table = pd.read_csv(tmp_path / "out" / folder / "run.csv")
        assert_allclose(table["position [mm]"], gain * TRUTH, atol=3e-3)
    assert "exists already" in refusal(*command)


def test_a_result_that_appears_meanwhile_is_kept(rig, refusal, tmp_path, monkeypatch):
    def racing(self, *arguments, **options):
        (tmp_path / "out.csv").write_text("theirs")
        return predict(self, *arguments, **options)

    predict = lfno.Surrogate.predict
    monkeypatch.setattr(lfno.Surrogate, "predict", racing)
    pd.DataFrame({"force": FORCE}).to_csv(tmp_path / "in.csv", index=False)
    paths = "--input", tmp_path / "in.csv", "--output", tmp_path / "out.csv"
    assert "exists already" in refusal("predict", rig, *paths)
    assert (tmp_path / "out.csv").read_text() == "theirs"


def test_the_options_of_a_table_reach_predict(rig, lfno_cli, tmp_path):
    (tmp_path / "in.csv").write_text("time;force\n" + "".join(f"{k};1.300\n" for k in range(9)))
    paths = "--input", tmp_path / "in.csv", "--output", tmp_path / "out.npz"
    lfno_cli("predict", rig, *paths, "--data.decimal . --data.separator ; --data.header_row 1")
    assert_allclose(np.load(tmp_path / "out.npz")["position"], 1.3, rtol=0.01)


def fitted(lfno_cli, folder, options, arrays, new):
    """Return a model fitted for one step, and what `predict` writes for the `new` arrays."""
    np.savez(folder / "data.npz", **arrays)
    np.savez(folder / "new.npz", **new)
    lfno_cli(
        "fit --task file",
        TINY,
        options,
        "--data.path",
        folder / "data.npz",
        "--run_dir",
        folder / "run",
    )
    lfno_cli(
        "predict", folder / "run", "--input", folder / "new.npz", "--output", folder / "out.npz"
    )
    return lfno.load(folder / "run"), np.load(folder / "out.npz")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_complex_field_is_continued_from_its_history_alone(lfno_cli, tmp_path):
    u = np.random.default_rng(0).normal(size=(10, 8, 12, 2)) @ [1, 1j]  # (sample, x, time)
    grid = {"x": np.arange(8) / 8, "t": 0.1 * np.arange(12)}
    new = {"u": u[:2, :, :3], "x": grid["x"], "t": grid["t"][:3]}
    options = "--data.outputs u --data.history 3"
    surrogate, written = fitted(lfno_cli, tmp_path, options, {"u": u, **grid}, new)
    expected = surrogate.predict(initial=u[:2, None, :, :3].swapaxes(2, 3))
    assert_allclose(written["u"], expected[:, 0].swapaxes(1, 2), rtol=1e-5)
    assert_allclose(written["t"], grid["t"][2:])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_map_is_predicted_at_another_resolution(lfno_cli, tmp_path):
    x = np.random.default_rng(0).normal(size=(10, 16, 16))
    options = "--data.inputs a --data.outputs u --data.axes sample,x,y"
    coarse = {"a": x[:, ::2, ::2], "u": -x[:, ::2, ::2]}
    surrogate, written = fitted(lfno_cli, tmp_path, options, coarse, {"a": x})
    expected = surrogate.predict(x[:, None], spacing=(1 / 16, 1 / 16))
    assert_allclose(written["u"], expected[:, 0], rtol=1e-5)
