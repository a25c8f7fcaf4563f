"""Tables in text: their dialects, headers, numbers and timestamps."""

import csv
import io
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from datamodules.files.readers import ArrayFile, TableOptions
from datamodules.files.tables import text
from datamodules.files.writers import write_arrays
from lfno import InputError

TIME = 0.25 * np.arange(60)
FORCE, POSITION = np.random.default_rng(0).normal(size=(2, 60)).round(4)
ROWS = [f"{t:g},{f},{x}" for t, f, x in zip(TIME, FORCE, POSITION, strict=True)]
HEADER = "time,force,position"


@pytest.fixture
def table(tmp_path):
    def opened(*lines, separator=",", **options):
        path = tmp_path / "rig.csv"
        path.write_text("\n".join(lines).replace(",", separator) + "\n", encoding="utf-8")
        return ArrayFile(path, options=TableOptions(**options))

    return opened


def with_cell(row, column, cell):
    rows = [line.split(",") for line in ROWS]
    rows[row][column] = cell
    return [",".join(cells) for cells in rows]


def seconds(times):
    return (times - times[0]) / np.timedelta64(1, "s")


CLOCKS = {
    "%Y-%m-%dT%H:%M:%S.%f": "250ms",
    "%Y-%m-%d %H:%M:%S+01:00": "7s",
    "%d.%m.%Y %H:%M": "90min",
    "%m/%d/%Y %I:%M:%S %p": "5h",
    "%d/%m/%y %H:%M:%S": "5h",
    "%d %b %Y %H:%M": "30min",
    "%a %b %d %H:%M:%S %Y": "30min",
    "%B %d, %Y": "1D",
    "%Y%m%d %H:%M:%S": "20s",
    "%H:%M:%S %d.%m.%Y": "20s",
    "%H:%M:%S,%f": "1500ms",
    "%M:%S.%f": "2500ms",
}


@st.composite
def saved_records(draw):
    """A random record, and the bytes of a file that holds it."""
    count = draw(st.integers(2, 40))
    random = np.random.default_rng(draw(st.integers(0, 2**16)))
    scale, digits = draw(st.sampled_from([1e-9, 1, 30, 1e4])), draw(st.sampled_from([0, 3, 5]))
    spelling = draw(st.sampled_from(["{}", "{:e}", f"{{:.{digits}f}}", "{:,.2f}"]))
    cells = [[spelling.format(x) for x in row] for row in scale * random.normal(size=(count, 2))]
    values = np.array([[float(x.replace(",", "")) for x in row] for row in cells])
    separator, comma = draw(st.sampled_from(",;\t| ")), draw(st.booleans())
    if comma:
        cells = [[x.translate(str.maketrans(".,", ",.")) for x in row] for row in cells]
    clock = draw(st.sampled_from([None, *CLOCKS]))
    stamps = pd.date_range("2026-03-01 23:59:30", periods=count, freq=CLOCKS.get(clock, "2s"))
    times = stamps.strftime(clock) if clock else [str(2 * k) for k in range(count)]
    units = ["s", *draw(st.lists(st.sampled_from(["N", "°C", "µm", "m/s^2"]), min_size=2))[:2]]
    names = ["time", "Kraft", "Länge"]
    header = draw(
        st.sampled_from(
            [
                [names, units],
                [names, [f"[{unit}]" for unit in units]],
                [[f"{name} [{unit}]" for name, unit in zip(names, units, strict=True)]],
                [[f"{name.upper()} ({unit})" for name, unit in zip(names, units, strict=True)]],
            ]
        )
    )
    rows = [[time, *row] for time, row in zip(times, cells, strict=True)]
    rows.insert(draw(st.integers(0, count)), [])
    above = [[], [["Rig 4"]], [["Rig 4, run 7"], []], [["rate", "100"], ["date", "2026-01-02"]]]
    stream = io.StringIO()
    csv.writer(
        stream,
        delimiter=separator,
        lineterminator=draw(st.sampled_from(["\n", "\r\n", "\r"])),
        quoting=draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
    ).writerows(draw(st.sampled_from(above)) + header + rows)
    encoding = draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    return stream.getvalue().encode(encoding), seconds(stamps.to_numpy()), values, units


@given(saved_records())
def test_a_record_in_any_dialect_reads_back_equal_or_is_ambiguous(tmp_path_factory, record):
    content, elapsed, values, units = record
    path = tmp_path_factory.mktemp("table") / "rig.csv"
    path.write_bytes(content)
    try:
        file = ArrayFile(path)
    except InputError as error:
        assert "decimals or thousands" in str(error)
        return
    readings = [seconds(x) if file.is_stamped("time") else x for x in file.times("time")]
    assert any(np.array_equal(times, elapsed) for times in readings)
    assert_array_equal(np.stack([file["kraft"], file["länge"]], axis=1), values)
    assert [file.unit(name) for name in ("time", "kraft", "länge")] == units


@pytest.mark.parametrize(
    ("above", "separator", "names", "units"),
    [
        ([HEADER, "sensitivity,102.4,9.81"], ",", "force position", [None, None]),
        (['"time\n[s]","force\n[N]","position\n[m]"'], ",", "force position", ["N", "m"]),
        (["Rig export", "time,1,2"], ",", "1 2", [None, None]),
        (['"Rig 4', HEADER], ",", "force position", [None, None]),
        (["rate,gain,n", "100,2,60", HEADER], ",", "force position", [None, None]),
        (["% Model,a.mph", "% Time (s),force (N),position (m)"], ",", "force position", ["N", "m"]),
        (["# Probe 0 (1 0 0)", "# Probe,0,1", "# Time"], "   ", "0 1", [None, None]),
        (["The seventh run", "% time (s),force (N),x [mm]"], " ", "force x", ["N", "mm"]),
        (["#,force,position"], ",", "force position", [None, None]),
        (["#,time,force,position"], "\t", "force position", [None, None]),
        ([",0,1"], ",", "0 1", [None, None]),
        (["Rig four notes", "Gain 2 5", "Recorded in the cold lab"], " ", "1 2", [None, None]),
        (["A title"], ",", "1 2", [None, None]),
        (["time,V(in),V(out)"], "\t", "V(in) V(out)", [None, None]),
        (["TOA5,Mast,CR1000", "TS,force,x", "s,kN,mm", ",Smp,Avg"], ",", "force x", ["kN", "mm"]),
        (
            ["Points,60,", "Channel,A,B", "Gain,10,1", "Inverted,NO,NO", "t (s),U (V),U (V)"],
            ",",
            "A B",
            ["V", "V"],
        ),
    ],
)
def test_the_names_and_units_are_found_above_the_data(table, above, separator, names, units):
    file = table(*above, *ROWS, separator=separator)
    assert_array_equal([file[name] for name in names.split()], [FORCE, POSITION])
    assert [file.unit(name) for name in names.split()] == units


def test_a_name_may_hold_a_comma(tmp_path):
    rows = [row.replace(",", "\t") for row in ROWS]
    (tmp_path / "a.txt").write_text("\n".join(["time\tV(n1,n2)\tV(out)", *rows]))
    assert_array_equal(ArrayFile(tmp_path / "a.txt")["V(n1,n2)"], FORCE)


def test_a_first_column_may_start_with_a_comments_mark(table):
    assert table("%strain,force", "0.5,5", "1.5,7")["%strain"].tolist() == [0.5, 1.5]
    assert table("sample,force", "#1,5", "#2,7")["force"].tolist() == [5, 7]


def test_a_name_finds_its_column_in_another_unit_and_no_other_column(table):
    file = table("time,Force [kN],Load (left)", *ROWS)
    assert file.find(["Force [N]"]) == file.find(["force"]) == "Force [kN]"
    assert file.find(["Load (right)"]) is None
    with pytest.raises(InputError, match=r"any of: force \(column 1\), force \(column 2\)"):
        table("force,force,position", *ROWS)["force"]


def test_an_oscilloscopes_settings_give_the_times(table):
    rows = [f"{k},{f},{x}," for k, (f, x) in enumerate(zip(FORCE, POSITION, strict=True))]
    file = table("X,CH1,CH2,Start,Increment,", "Sequence,Volt,Volt,-5.0e-01,2.5e-01", *rows)
    assert_array_equal([file["time"], file["CH2"]], [TIME - 0.5, POSITION])
    assert (file["Increment"].tolist(), file.unit("time"), file.unit("CH1")) == (
        [0.25],
        "s",
        "Volt",
    )


def test_summaries_and_remarks_are_no_data(table):
    file = table(HEADER, *ROWS[:9], "# paused", *ROWS[9:], "Min,-2,-3", "Max,2,3", "End of data")
    assert_array_equal(file["force"], FORCE)
    assert [note.split(",")[1] for note in file.notes] == [" 'Min'", " 'Max'"]
    assert file.place(9) == "row 12"


def test_a_cell_is_missing_only_if_it_is_empty_or_says_so(table):
    rows = ["nan,nan,nan", "1,,2", "2,N/A,3", "3,4,", "", ",,", "5,5,", ",,"]
    file = table(HEADER, *rows)
    assert_array_equal(file["force"], [np.nan, np.nan, np.nan, 4, np.nan, 5])
    assert_array_equal(file["position"], [np.nan, 2, 3])


@pytest.mark.parametrize("row", [0, 9, 59])
@pytest.mark.parametrize("cell", ["overload", "#DIV/0!", "<0.1", "-", "1\x002", "(1.5)", "1.5 V"])
def test_any_other_cell_is_refused_by_its_row(table, row, cell):
    file = table(HEADER, *with_cell(row, 2, cell))
    assert_array_equal(file["force"], FORCE)
    with pytest.raises(InputError, match=f"row {row + 2} of `position` holds"):
        file["position"]


@pytest.mark.parametrize(
    ("lines", "separator", "message"),
    [
        ([HEADER, *with_cell(9, 2, "1,5")], ",", "row 11 has more cells"),
        ([HEADER, *with_cell(9, 2, "1,5,6,7")], ",", "row 11 has more cells"),
        ([HEADER, *(x.replace(".", ",") for x in ROWS)], ",", "cannot also separate"),
        ([HEADER, *ROWS[:9], "paused", *ROWS[9:]], ",", "row 11 is 'paused'"),
        ([HEADER, *ROWS[:9], HEADER, *ROWS[9:]], ",", "row 11 of `force` holds 'force'"),
        ([HEADER, *with_cell(9, 1, "")], " ", "row 11 has too few cells"),
        ([HEADER, *with_cell(9, 1, '"1')], ",", "quote is never closed"),
        (["force,position", "overload,1", "3,1", "2,5"], ",", "a label or a lost reading"),
        ([HEADER], ",", "no rows of numbers"),
        (["time,load,position", *ROWS], ",", r"no column 'force'\. It has: time, load, position"),
    ],
)
def test_a_broken_table_is_refused_with_its_cause(table, lines, separator, message):
    with pytest.raises(InputError, match=message):
        table(*lines, separator=separator)["force"]


def test_a_first_row_that_counts_is_settled_by_header_row(table):
    with pytest.raises(InputError, match=r"names or data.*--data\.header_row 1"):
        table("1,2,3", *ROWS)
    assert_array_equal(table("1,2,3", *ROWS, header_row=1)["2"], FORCE)
    assert_array_equal(table("1,2,3", *ROWS, header_row=0)["1"], [2, *FORCE])


@pytest.mark.parametrize(("separator", "mark"), [(";", "."), ("\t", "."), ("\t", ","), (";", ",")])
def test_a_mark_that_may_group_thousands_is_settled_by_decimal(tmp_path, separator, mark):
    path = tmp_path / "rig.csv"
    path.write_text(f"n{separator}x\n5{separator}1{mark}300\n7{separator}991\n")
    with pytest.raises(InputError, match=r"may be 1300.*--data\.decimal"):
        ArrayFile(path)
    for decimal in ".,":
        file = ArrayFile(path, options=TableOptions(decimal=decimal))
        assert file["x"].tolist() == [1.3 if decimal == mark else 1300, 991]


def test_a_decimal_comma_is_found_after_a_quiet_start_and_never_mixed(tmp_path):
    path = tmp_path / "rig.csv"
    path.write_text("f;x\n" + "0;0\n" * 3000 + "0,5;−1,25\n2,5-;1\n")
    assert ArrayFile(path)["f"][-2:].tolist() == [0.5, -2.5]
    assert ArrayFile(path)["x"][-2] == -1.25
    path.write_text("f\tx\n" + "0.5\t0.5\n" * 9 + "1,250\t0,5\n")
    for name in "fx":
        with pytest.raises(InputError, match=r"row 11 .* where '\.' marks the decimals"):
            ArrayFile(path)[name]


def test_the_options_settle_what_cannot_be_found(tmp_path):
    path = tmp_path / "rig.csv"
    path.write_bytes("Сила!x\n1!5\n2!7\n".encode("cp1251"))
    assert ArrayFile(path, options=TableOptions("!", encoding="cp1251"))["сила"].tolist() == [1, 2]
    path.write_text("force\n0,5\n1,25\n")
    assert ArrayFile(path, options=TableOptions(decimal=","))["force"].tolist() == [0.5, 1.25]
    for bad in ({"separator": "ab"}, {"decimal": ";"}, {"header_row": -1}, {"encoding": "zip"}):
        with pytest.raises(InputError, match=f"`{next(iter(bad))}`"):
            TableOptions(**bad)


@pytest.mark.parametrize(
    ("header", "stamps", "step"),
    [
        ("time", ["12:59.9", "13:00.0", "13:00.1"], 0.1),
        ("time", ["23:30:00", "24:30:00", "25:30:00"], 3600),
        ("time", ["23:59", "00:00", "00:01"], 60),
        ("time", ["Jul 2026", "Aug 2026", "Sep 2026"], 31 * 86400),
        ("time", ["59:59", "00:00", "00:01"], 1),
        ("time (mm:ss)", ["00:01", "00:02", "00:03"], 1),
        ("time", ["-0:00:01", "0:00:00", "0:00:01"], 1),
        ("time", ["0 days 23:00:00", "1 days 00:00:00", "1 days 01:00:00"], 3600),
        ("time", ["31.12.2025 12:00", "01.01.2026", "01.01.2026 12:00"], 43200),
        ("Datum,time", ["20.03.2026,12:00", "21.03.2026,12:00", "22.03.2026,12:00"], 86400),
        ("time", ["2026/3/29 1:00+01:00", "2026/3/29 3:00+02:00", "2026/3/29 2:00Z"], 3600),
    ],
)
def test_clock_times_keep_their_step(table, header, stamps, step):
    file = table(f"{header},force", *(f"{stamp},1.5" for stamp in stamps))
    (times,) = file.times("time")
    assert seconds(times).tolist() == [0, step, 2 * step]
    assert file.zoned("time") == ("+" in stamps[0])
    assert file.as_written("time").tolist() == [stamp.split(",")[-1] for stamp in stamps]


def test_dates_have_one_reading_for_each_order_that_fits(table):
    both = table("time,f", "01/02/2026,1", "01/03/2026,2").times("time")
    assert [seconds(times)[1] / 86400 for times in both] == [1, 28]
    with pytest.raises(InputError, match="'13/13/2026' at row 3, which is not a time"):
        table("time,f", "01/02/2026,1", "13/13/2026,2").times("time")
    with pytest.raises(InputError, match="'now' at row 3, which is not a time"):
        table("time,f", "2026-01-01,1", "now,2", "2026-01-03,1").times("time")


def test_nanoseconds_since_1970_stay_exact(table):
    stamps = [1710410400123456789 + 20_001 * k for k in range(5)]
    assert table("time,f", *(f"{x},1.5" for x in stamps)).times("time")[0].tolist() == stamps


def test_blocks_join_up_and_only_numbers_stay_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK", 2**16)
    count = 40_000
    stamps = pd.date_range("2026-01-01", periods=count, freq="s")
    columns = {
        "time": stamps.strftime("%Y-%m-%d %H:%M:%S").to_numpy(object),
        "note": np.array(["two\nlines"] * count),
        "force": np.arange(count) / 4,
    }
    write_arrays(path := tmp_path / "rig.csv", columns, (";", ","))
    tracemalloc.start()
    file = ArrayFile(path)
    (times,) = file.times("time")
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert_array_equal(file["force"], columns["force"])
    assert_array_equal(times, stamps)
    assert held < 2**20 + 16 * count
    assert file.place(count - 1) == f"row {count + 1}"
