"""A record's time: finding it, its unit, its gaps and pauses, and resampling."""

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import lfno
from datamodules import FileData
from datamodules.files.readers import ArrayFile
from datamodules.records import units
from datamodules.records.reading import Reading
from datamodules.records.recording import Recording
from lfno.reporting.stored_config import migrated

NAMES = {"forcing": ["force"], "response": ["position"]}
IO = {"inputs": "force", "outputs": "position"}
STEPS = np.arange(200)
FORCE, POSITION = np.sin(0.1 * STEPS), np.cos(0.07 * STEPS)


def table(path, rows=slice(None), **columns):
    columns = {"force": FORCE, "position": POSITION} | columns
    pd.DataFrame(columns).iloc[rows].to_csv(path, index=False)
    return path


def read(path, **options):
    recording = Recording(ArrayFile(path), NAMES, Reading(**options))
    values = recording.read()
    return recording, values["forcing"][0, 0].numpy(), values["response"][0, 0].numpy()


def stamps(start, step, spelling="%Y-%m-%d %H:%M:%S"):
    return pd.date_range(start, periods=200, freq=step).strftime(spelling)


@pytest.mark.parametrize(
    ("name", "times", "step", "unit"),
    [
        ("time", 0.25 * STEPS, 0.25, None),
        ("time_ms", 20 * STEPS, 0.02, "s"),
        ("Time (ms)", 20 * STEPS, 0.02, "s"),
        ("t/min", STEPS, 60, "s"),
        ("Elapsed [h]", STEPS / 2, 1800, "s"),
        ("Test_Time", 0.04 * STEPS, 0.04, None),
        ("Zeit", STEPS, 1, None),
        ("X_Value", 0.04 * STEPS, 0.04, None),
        ("aika", 0.04 * STEPS, 0.04, None),
        ("time", 1710410400123456789 + 20_000 * STEPS, 2e-5, "s"),
        ("timestamp", 1710410400000 + 10 * STEPS, 0.01, "s"),
        ("time", 1710410400 + 0.001 * STEPS, 0.001, "s"),
        ("time", (45365 + STEPS / 86400).round(9), 1, "s"),
        ("Date", 45365 + STEPS / 4, 21600, "s"),
        ("time", 45000 + 0.01 * STEPS, 0.01, None),
        ("time", [f"12:{30 + k / 10:04.1f}" for k in STEPS], 0.1, "s"),
        ("time", [f"{23 + k // 60}:{k % 60:02}:00" for k in STEPS], 60, "s"),
        ("when", stamps("2026-03-01", "30min", "%d.%m.%Y %H:%M"), 1800, "s"),
        ("time", (STEPS / 610.35).round(3), 1 / 610.35, None),
        ("Fs", np.full(200, 400), 0.0025, "s"),
        ("Ts", np.full(200, 4), 4, None),
    ],
)
def test_a_time_of_any_name_gives_its_step(tmp_path, name, times, step, unit):
    recording, force, _ = read(table(tmp_path / "a.csv", **{name: times}))
    assert recording.spacing[0] == pytest.approx(step, rel=2e-3 if "610" in str(1 / step) else 1e-5)
    assert recording.axis_units == [unit]
    assert_allclose(force, FORCE)


@pytest.mark.parametrize("suffix", [".npz", ".mat", ".h5"])
def test_a_time_array_or_a_rate_is_used_in_every_format(tmp_path, suffix):
    def saved(name, **more):
        arrays = {"force": FORCE, "position": POSITION, **more}
        if suffix == ".h5":
            with h5py.File(tmp_path / f"{name}.h5", "w") as file:
                file.update(arrays)
        elif suffix == ".mat":
            scipy.io.savemat(tmp_path / f"{name}.mat", {"rig": arrays})
        else:
            np.savez(tmp_path / f"{name}.npz", **arrays)
        return tmp_path / f"{name}{suffix}"

    timed = saved("timed", Time=0.1 * STEPS)
    assert read(timed)[0].spacing == (0.1,)
    assert read(saved("rated", Fs=400), spacing="Fs")[0].spacing == (0.0025,)
    recording, force, _ = read(timed, spacing=0.2, resample=True)
    assert recording.spacing == (0.2,)
    assert_allclose(force, FORCE[::2], atol=2e-3)


def test_a_counter_and_a_temperature_are_no_time(tmp_path):
    with pytest.raises(lfno.InputError, match="Give the step"):
        read(table(tmp_path / "a.csv", sample=STEPS, **{"T [°C]": 20 + 0.1 * STEPS}))
    assert read(table(tmp_path / "b.csv", time_s=0.5 * STEPS, T=0.1 * STEPS))[0].spacing == (0.5,)


def test_a_number_as_spacing_is_in_seconds_or_names_a_missing_unit(tmp_path):
    in_ms = table(tmp_path / "a.csv", time_ms=20 * STEPS)
    assert read(in_ms, spacing=0.02)[0].spacing == (0.02,)
    assert read(in_ms, units=False)[0].spacing == (20,)
    with pytest.raises(lfno.InputError, match=r"step of 0\.02 s, but `--data.spacing` is 20"):
        read(in_ms, spacing=20)
    plain = table(tmp_path / "b.csv", time=20 * STEPS)
    assert "taken to mean 0.02" in read(plain, spacing=0.02)[0].notes[0]
    assert read(plain, time_unit="ms")[0].spacing == (0.02,)


def test_a_model_whose_time_has_no_unit_gets_the_nearer_reading(tmp_path):
    in_ms = table(tmp_path / "new.csv", time_ms=40 * STEPS)
    for trained, expected in ((0.02, 0.04), (20, 40)):
        model = FileData(table(tmp_path / "a.csv", time=trained * STEPS), **IO).spec
        assert read(in_ms, model=model)[0].spacing == (expected,)


def test_a_stored_run_reads_its_files_as_it_did(tmp_path):
    table(tmp_path / "a1.csv", slice(100, 200), time_ms=20 * STEPS)
    table(tmp_path / "a2.csv", slice(100), time_ms=20 * STEPS)
    stored = {"class_path": "datamodules.FileData", "init_args": IO | {"join": True, "warm_up": 5}}
    splits = FileData(tmp_path, **migrated(stored, 1)["init_args"]).splits
    assert splits.spacing == (20,) and not splits.units
    assert_allclose(splits.test.response[0, 0], POSITION[75:100])


def changed(values, index, value):
    values = np.array(values, float)
    values[index] = value
    return values


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"time": STEPS, "Zeit": STEPS / 10}, "could be `time` or `Zeit`"),
        ({"time": STEPS[::-1]}, "runs backwards"),
        ({"time": changed(STEPS, 9, 2)}, "goes back from 8 to 2 at row 11"),
        ({"time": np.geomspace(1, 1000, 200)}, "not evenly spaced.*resample"),
        ({"time": STEPS, "position": changed(POSITION, 9, np.inf)}, "holds inf at row 11"),
    ],
)
def test_a_time_with_two_readings_or_none_is_refused(tmp_path, columns, message):
    with pytest.raises(lfno.InputError, match=message):
        read(table(tmp_path / "a.csv", **columns))


def test_a_column_number_as_spacing_is_questioned(tmp_path):
    np.savetxt(path := tmp_path / "a.csv", np.c_[FORCE, POSITION, 0.01 * STEPS], delimiter=",")
    with pytest.raises(lfno.InputError, match=r"column 2 .* looks like a time"):
        FileData(path, inputs=0, outputs=1, spacing=2).load()
    assert FileData(path, inputs=0, outputs=1, time="2").splits.spacing == (0.01,)


@pytest.mark.parametrize("start", ["2026-03-28 12:00", "2026-10-24 12:00"])
@pytest.mark.parametrize("step", [600, 3600])
def test_a_clock_change_needs_its_zone(tmp_path, start, step):
    local = pd.date_range(start, periods=200, freq=f"{step}s", tz="Europe/Berlin")
    path = table(tmp_path / "a.csv", time=local.strftime("%Y-%m-%d %H:%M:%S"))
    with pytest.raises(lfno.InputError, match="clock change"):
        read(path, resample=True)
    recording, force, _ = read(path, time_zone="Europe/Berlin")
    assert recording.spacing == (step,)
    assert_allclose(force, FORCE)


@pytest.mark.parametrize("spacing", [None, 0.1])
def test_rows_between_the_ticks_of_a_slow_clock_are_even(tmp_path, spacing):
    path = table(tmp_path / "a.csv", time=stamps("2026-01-05 10:00:00.3", "100ms"))
    recording, force, _ = read(path, spacing=spacing)
    assert recording.spacing == (0.1,)
    assert_allclose(force, FORCE)


def test_one_repeated_time_is_a_late_stamp_or_a_repeated_row(tmp_path):
    late = table(tmp_path / "a.csv", time=changed(STEPS, 50, 49))
    twice = table(tmp_path / "b.csv", [*range(50), *range(49, 200)], time=STEPS)
    for path in (late, twice):
        assert_allclose(read(path)[1:], [FORCE, POSITION])


def test_lost_rows_keep_their_steps_and_invent_no_output(tmp_path):
    gap = slice(50, 53)
    blank = {
        name: changed(x, gap, np.nan) for name, x in (("force", FORCE), ("position", POSITION))
    }
    absent = table(tmp_path / "a.csv", np.delete(STEPS, gap), time=0.01 * STEPS)
    for path in (absent, table(tmp_path / "b.csv", **blank)):
        recording, force, position = read(path, spacing=0.01)
        assert_allclose(force, FORCE, atol=5e-3)
        assert_allclose(position, blank["position"])
        assert recording.pieces == [(0, 0, 200)] and recording.notes


def test_a_slow_input_is_joined_up_and_a_slow_output_is_not(tmp_path):
    slow = np.where(STEPS % 20, np.nan, STEPS)
    recording, force, position = read(
        table(tmp_path / "a.csv", time=STEPS, force=slow, position=slow)
    )
    assert recording.pieces == [(0, 0, 181)]
    assert_allclose(force[:181], STEPS[:181])
    assert_allclose(position, slow[:181])


def test_jitter_is_interpolated_away(tmp_path):
    times = STEPS + np.random.default_rng(0).uniform(-0.15, 0.15, 200) * (STEPS > 0)
    path = table(tmp_path / "a.csv", time=times, force=np.sin(0.1 * times))
    recording, force, _ = read(path)
    assert recording.spacing == (1,) and "jitter" in recording.notes[0]
    assert_allclose(force, FORCE[: len(force)], atol=1e-3)


@pytest.mark.parametrize("resample", [False, True])
def test_a_pause_or_a_long_gap_in_an_input_splits_a_record(tmp_path, resample):
    paused = table(tmp_path / "a.csv", time=STEPS + 1e6 * (STEPS >= 80))
    gapped = table(tmp_path / "b.csv", time=STEPS, force=changed(FORCE, slice(80, 100), np.nan))
    for path, second in ((paused, 80), (gapped, 100)):
        splits = FileData(path, **IO, resample=resample).splits
        before, after = (record.response[0, 0] for record in splits.records)
        assert_allclose(before, POSITION[:80])
        assert_allclose(after, POSITION[second : second + len(after)])
        assert_allclose(splits.test.response[splits.test.counted][-1], POSITION[-1])


@pytest.mark.parametrize("resample", [False, True])
def test_what_follows_a_sensors_death_is_left_out(tmp_path, resample):
    path = table(
        tmp_path / "a.csv", time=STEPS, position=changed(POSITION, slice(100, None), np.nan)
    )
    splits = FileData(path, **IO, resample=resample).splits
    assert_allclose(splits.records[0].response[0, 0], POSITION[:80])
    assert_allclose(splits.test.response[splits.test.counted], POSITION[90:100])


def test_resampling_never_overshoots(tmp_path):
    times = np.r_[0, 23, 23.01, 23.02, 23.03, 23.04, 24:84]
    values = np.r_[3.8, 4.23, 4.248, 4.256, 4.262, 4.266, np.full(60, 4.27)]
    path = table(tmp_path / "a.csv", time=times, force=values, position=values)
    _, force, position = read(path, resample=True)
    assert (force.min(), force.max()) == (np.nanmin(position), np.nanmax(position)) == (3.8, 4.27)
    assert np.isnan(position[1:23]).all()


def test_resampling_evens_irregular_times(tmp_path):
    times = np.cumsum(np.random.default_rng(0).uniform(0.02, 0.15, 200))
    path = table(tmp_path / "a.csv", time=times, force=np.sin(times), position=np.cos(times))
    _, force, position = read(path, spacing=0.1, resample=True)
    grid = times[0] + 0.1 * np.arange(len(force))
    assert grid[-1] <= times[-1] < grid[-1] + 0.1
    assert_allclose([force, position], [np.sin(grid), np.cos(grid)], atol=3e-3)


@pytest.mark.parametrize("rate", [128, 1000])
def test_resampling_filters_out_what_would_alias(tmp_path, rate):
    times = np.arange(10 * rate) / rate
    slow = np.sin(2 * np.pi * 0.7 * times)
    hummed = slow + np.sin(2 * np.pi * 49 * times)
    path = table(tmp_path / "a.csv", time=times, force=hummed, position=slow)
    _, force, position = read(path, spacing=0.02, resample=True)
    expected = np.sin(2 * np.pi * 0.7 * 0.02 * np.arange(500))
    assert_allclose(force[16:-16], expected[16:-16], atol=1e-3)
    assert_allclose(position, expected, atol=1e-3)


def test_records_at_different_rates_share_the_coarsest(tmp_path):
    table(tmp_path / "a.csv", time=0.01 * STEPS)
    table(tmp_path / "b.csv", slice(None, None, 2), time=0.01 * STEPS)
    splits = FileData(tmp_path, **IO).splits
    assert splits.spacing == (0.02,)
    assert_allclose(splits.records[0].response, splits.records[1].response, atol=1e-3)


@pytest.mark.parametrize(
    ("first", "second", "join", "records"),
    [
        (slice(100, 200), slice(100), True, [STEPS[:160]]),
        (slice(100, 200), slice(101), True, [STEPS[:160]]),
        (slice(100, 200), slice(50), True, [STEPS[:50], STEPS[100:170]]),
        (slice(100, 200), slice(100), "by_name", [np.r_[100:200, :60]]),
    ],
)
def test_joined_files_follow_their_times(tmp_path, first, second, join, records):
    table(tmp_path / "a1.csv", first, time=STEPS)
    table(tmp_path / "a2.csv", second, time=STEPS)
    found = FileData(tmp_path, **IO, join=join).splits.records
    for record, steps in zip(found, records, strict=True):
        assert_allclose(record.response[0, 0], POSITION[steps])


def test_files_are_converted_to_the_first_ones_units(tmp_path):
    def saved(name, force_unit, force, position_unit, position):
        columns = {f"force [{force_unit}]": force, f"position [{position_unit}]": position}
        pd.DataFrame({"time": STEPS, **columns}).to_csv(tmp_path / name, index=False)

    saved("a.csv", "N", FORCE, "°C", POSITION)
    saved("b.csv", "kN", FORCE / 1000, "K", POSITION + 273.15)
    data = FileData(tmp_path, **IO)
    for role in NAMES:
        assert_allclose(*(getattr(record, role) for record in data.splits.records), atol=1e-10)
    assert data.spec.units == {"forcing": ["N"], "response": ["°C"], "axes": [None]}
    saved("b.csv", "V", FORCE, "°C", POSITION)
    with pytest.raises(lfno.InputError, match="is in V, and cannot be converted to N"):
        FileData(tmp_path, **IO).load()


@pytest.mark.parametrize(
    ("source", "target", "scale"),
    [
        ("g", "m/s2", 9.80665),
        ("kNm", "N·m", 1000),
        ("Volts", "mV", 1000),
        ("rpm", "rad/s", np.pi / 30),
        ("rpm", "Hz", None),
        ("dBm", "mW", None),
        ("left", "right", None),
        ("9**9**9**9", "m", None),
    ],
)
def test_units_as_engineers_write_them(source, target, scale):
    found = units.find_conversion(source, target)
    assert (found and found.scale) == (scale and pytest.approx(scale))


CLOCKS = {
    "Time [s]": lambda t: t,
    "time_ms": lambda t: 1000 * t,
    "Zeit (min)": lambda t: t / 60,
    "timestamp": lambda t: 1710410400 * 10**9 + np.round(t * 1e9).astype(np.int64),
    "Date": lambda t: 45365 + t / 86400,
    "logged": lambda t: (pd.Timestamp("2026-01-20 23:59") + pd.to_timedelta(t, "s")).strftime(
        "%d.%m.%Y %H:%M:%S.%f"
    ),
}


@settings(max_examples=60)
@given(
    seed=st.integers(0, 99),
    clocks=st.lists(st.sampled_from(list(CLOCKS)), min_size=2, max_size=2),
    step=st.sampled_from([0.002, 0.05, 1, 60]),
    unit=st.sampled_from([("N", 1), ("kN", 1e3), ("lbf", 4.4482216152605)]),
    dialect=st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("\t", ","), ("|", ".")]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    lost=st.sets(st.integers(5, 90), max_size=4),
    pause=st.sampled_from([0, 1000]),
)
def test_a_record_reads_back_equal_in_any_dialect_unit_and_clock(
    tmp_path_factory, seed, clocks, step, unit, dialect, encoding, lost, pause
):
    folder, steps = tmp_path_factory.mktemp("records"), np.arange(100)
    force, position = np.random.default_rng(seed).normal(size=(2, 100))
    times, kept = step * (steps + pause * (steps > 95)), np.delete(steps, list(lost))
    for name, clock, (symbol, newtons) in zip("ab", clocks, [("N", 1), unit], strict=True):
        columns = {clock: CLOCKS[clock](times), f"Force [{symbol}]": force / newtons}
        pd.DataFrame(columns | {"Länge (mm)": position}).iloc[kept].to_csv(
            folder / f"{name}.csv",
            sep=dialect[0],
            decimal=dialect[1],
            encoding=encoding,
            index=False,
        )
    splits = FileData(folder, inputs="force", outputs="länge", test_share=1, warm_up=0).splits
    assert splits.spacing[0] == pytest.approx(step, rel=1e-4) and len(splits.records) == 2
    for record in splits.records:
        measured = ~record.response[0, 0].isnan().numpy()
        assert_array_equal(np.flatnonzero(measured), kept[kept <= 95] if pause else kept)
        assert_allclose(record.response[0, 0][measured], position[: len(measured)][measured])
        assert_allclose(record.forcing[0, 0][measured], force[: len(measured)][measured])
