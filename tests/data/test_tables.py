import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import lfno
from datamodules import FileData
from datamodules.files.readers import ArrayFile
from datamodules.files.recording import Reading, Recording
from datamodules.files.writers import write_arrays

FORCE, POSITION = np.random.default_rng(0).normal(size=(2, 60)).round(4)
ROWS = [
    [f"{0.25 * k:g}", str(f), str(x)] for k, (f, x) in enumerate(zip(FORCE, POSITION, strict=True))
]
NAMES = {"forcing": ["force"], "response": ["position"]}


def written(
    path, rows=ROWS, header=("time", "force", "position"), separator=",", above=(), end="\n"
):
    lines = [*above, *(separator.join(row) for row in [header, *rows])]
    path.write_bytes((end.join(lines) + end).encode())
    return path


def read(path, **options):
    recording = Recording(ArrayFile(path), NAMES, Reading(**options))
    values = recording.read()
    return recording.spacing, values["forcing"][0, 0], values["response"][0, 0]


@given(
    separator=st.sampled_from([",", ";", "\t", "|", ", ", "   "]),
    comma=st.booleans(),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    above=st.sampled_from(
        [[], ["Rig 4"], ["Rig 4, run 7", ""], ["rate;100", "gain;2", "date;2026-01-02"]]
    ),
    case=st.sampled_from([str, str.upper, '"{}"'.format]),
    units=st.booleans(),
    blank=st.sampled_from([None, 0, 30, 60]),
    mark=st.booleans(),
)
def test_a_table_as_people_save_it_gives_the_clean_result(
    tmp_path_factory, separator, comma, end, above, case, units, blank, mark
):
    comma = comma and "," not in separator
    rows = [["s", "N", "mm"]] * units + [
        [x.replace(".", ",") if comma else x for x in row] for row in ROWS
    ]
    if blank is not None:
        rows.insert(blank, ["", "", ""])
    header = [case(name) for name in ("time", "force", "position")]
    path = written(
        tmp_path_factory.mktemp("table") / "rig.csv", rows, header, separator, above, end
    )
    path.write_bytes(b"\xef\xbb\xbf" * mark + path.read_bytes())
    spacing, force, position = read(path)
    assert spacing == (0.25,)
    assert_allclose([force, position], [FORCE, POSITION], rtol=1e-14)


@pytest.mark.parametrize(
    "spelling", ["%Y-%m-%dT%H:%M:%S", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%d %b %Y %H:%M"]
)
def test_timestamps_give_the_spacing_in_seconds(tmp_path, spelling):
    stamps = pd.date_range("2026-03-01 22:00", periods=60, freq="30min").strftime(spelling)
    rows = [[stamp, *row[1:]] for stamp, row in zip(stamps, ROWS, strict=True)]
    assert read(written(tmp_path / "rig.csv", rows, ("Timestamp", "force [N]", "position")))[0] == (
        1800,
    )


@pytest.mark.parametrize(
    ("header", "spelling"), [("time", "%H:%M:%S"), ("Date,Time", "%d.%m.%Y,%H:%M:%S")]
)
def test_a_time_of_day_runs_on_past_midnight(tmp_path, header, spelling):
    stamps = pd.date_range("2026-03-20 23:59", periods=60, freq="2s").strftime(spelling)
    rows = [[stamp, *row[1:]] for stamp, row in zip(stamps, ROWS, strict=True)]
    assert read(written(tmp_path / "rig.csv", rows, (header, "force", "position")))[0] == (2,)


def test_a_temperature_does_not_hide_the_time_column(tmp_path):
    rows = [[*row, row[1]] for row in ROWS]
    path = written(tmp_path / "rig.csv", rows, ("time_ms", "force", "position", "T"))
    assert read(path)[0] == (0.25,)


@pytest.mark.parametrize("header", ["time (s) force (N) position [mm]", "% time force position"])
def test_a_header_between_spaces_keeps_its_columns(tmp_path, header):
    above = ["The shaker rig on its seventh run"]
    path = written(tmp_path / "rig.dat", header=[header], separator=" ", above=above)
    assert_allclose(read(path)[1:], [FORCE, POSITION])


def test_rounded_times_are_even(tmp_path):
    rows = [[f"{k / 610.35:.3f}", *row[1:]] for k, row in enumerate(ROWS)]
    assert read(written(tmp_path / "rig.csv", rows))[0] == pytest.approx([1 / 610.35], rel=0.01)


def changed(row, column, cell):
    rows = [list(cells) for cells in ROWS]
    rows[row][column] = cell
    return rows


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (ROWS[:20] + ROWS[21:], {}, "from 4.75 to 5.25 at row 22"),
        (ROWS[:20] + ROWS[21:], {"spacing": 0.25}, "at row 22"),
        (changed(9, 0, "2.3"), {}, "not evenly spaced.*row 11"),
        (changed(9, 1, ""), {}, "`force`.*no value at row 11"),
        (changed(0, 1, "n/a"), {}, "no value at row 2"),
        (changed(9, 2, "overload"), {}, "row 11 of `position` holds 'overload'"),
        (changed(9, 2, "1,5"), {}, "row 11 has more cells"),
        ([*ROWS[:-1], ROWS[-1][:2]], {}, "row 61 is the first without both"),
        ([], {}, "no rows of numbers"),
        (changed(0, 0, ""), {}, "`time`.*no value at row 2"),
        (changed(59, 0, ""), {}, "`time`.*no value at row 61"),
        ([*ROWS[:9], ["NaN"] * 3, *ROWS[10:]], {"spacing": 1, "time": ""}, "no value at row 11"),
        ([["nan"] * 3, *ROWS[1:]], {"spacing": 1, "time": ""}, "no value at row 2"),
        (ROWS[::-1], {"spacing": 0.25}, "runs backwards"),
        (ROWS[::2] + ROWS[:0:-2], {"spacing": 0.25}, "not evenly spaced"),
        ([*ROWS, ["Total", "1", "2"]], {"spacing": 1, "time": ""}, "row 62 is a summary"),
        ([row[:2] for row in ROWS], {}, "`position`.*is empty"),
        (changed(9, 0, "1"), {"resample": True}, "does not rise at row 11"),
    ],
)
def test_a_bad_table_names_the_row(tmp_path, rows, options, message):
    with pytest.raises(lfno.InputError, match=message):
        read(written(tmp_path / "rig.csv", rows), **options)


def test_a_table_of_many_blocks_is_written_whole_and_read_to_its_last_row(tmp_path):
    force = np.arange(300_000) / 4
    write_arrays(path := tmp_path / "rig.csv", {"force": force, "position": -force}, (";", ","))
    assert_allclose(read(path, spacing=1)[1], force)
    with path.open("a") as file:
        file.write("overload;1,5\n")
    with pytest.raises(lfno.InputError, match="row 300002 of `force` holds 'overload'"):
        read(path, spacing=1)


def test_a_drifting_clock_is_refused(tmp_path):
    times = np.linspace(1, 1.012, 600).cumsum()
    with pytest.raises(lfno.InputError, match=r"drifts.*row 301"):
        read(written(tmp_path / "rig.csv", [[str(t), "1", "2"] for t in times]))


def test_what_is_ambiguous_is_refused(tmp_path):
    with pytest.raises(lfno.InputError, match="decimals or thousands"):
        read(
            written(
                tmp_path / "a.tsv", [[str(k), "1,250", "12,500"] for k in range(9)], separator="\t"
            )
        )
    with pytest.raises(lfno.InputError, match="names or data"):
        read(written(tmp_path / "d.csv", header=("0", "1", "2")))
    with pytest.raises(lfno.InputError, match="could be any of"):
        read(written(tmp_path / "b.csv", header=("force", "force", "position")), spacing=1)
    with pytest.raises(lfno.InputError, match=r"no column 'force'\. It has: time, load, position"):
        read(written(tmp_path / "c.csv", header=("time", "load", "position")))


def test_resampling_fills_gaps_and_evens_the_times(tmp_path):
    times = np.cumsum(np.random.default_rng(0).uniform(0.05, 0.15, 200))
    rows = [
        [str(t), str(np.sin(t)), "" if k == 50 else str(np.cos(t))] for k, t in enumerate(times)
    ]
    spacing, force, position = read(written(tmp_path / "rig.csv", rows), spacing=0.1, resample=True)
    grid = times[0] + 0.1 * np.arange(len(force))
    assert spacing == (0.1,)
    assert_allclose([force, position], [np.sin(grid), np.cos(grid)], atol=2e-3)


def test_the_public_table_loads_as_it_is(public_data):
    path = public_data / "cascaded_tanks.csv"
    splits = FileData(path, inputs="uEst", outputs="yEst", spacing="Ts", overlap=1).splits
    assert splits.spacing == (4,)
    assert splits.train.forcing[0, 0, :2].tolist() == [3.2567, 3.2466]
    assert splits.test.response[0, 0, -1] == 3.6831
