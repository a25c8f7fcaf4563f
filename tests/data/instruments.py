"""One record, saved in each format by that format's own library."""

import numpy as np
import pandas as pd
import pytest
import scipy.io.wavfile

STEP = 0.02


def frame(force, position):
    time = STEP * np.arange(len(force))
    return pd.DataFrame({"time [s]": time, "force [N]": force, "position [mm]": position})


def save_text(path, force, position):
    frame(force, position).to_csv(path, index=False)


def save_excel(path, force, position):
    pytest.importorskip("python_calamine")
    with pd.ExcelWriter(path, engine="xlsxwriter") as book:
        pd.DataFrame({"Notes": ["Shaker rig"]}).to_excel(book, sheet_name="About", index=False)
        frame(force, position).to_excel(book, sheet_name="Run", index=False, startrow=2, startcol=1)


def save_parquet(path, force, position):
    pytest.importorskip("pyarrow")
    frame(force, position).to_parquet(path)


def save_netcdf(path, force, position, version="NETCDF4"):
    with pytest.importorskip("netCDF4").Dataset(path, "w", format=version) as file:
        file.createDimension("time", None)
        for name, values, unit in [
            ("time", STEP * np.arange(len(force)), "s since 2026-01-01"),
            ("force", force, "N"),
            ("position", position, "mm"),
        ]:
            variable = file.createVariable(name, "f8", ("time",))
            variable[:], variable.units = values, unit


def save_wav(path, force, position):
    scipy.io.wavfile.write(path, round(1 / STEP), np.stack([force, position], axis=1))


def save_tdms(path, force, position):
    nptdms = pytest.importorskip("nptdms")
    waveform = {"wf_increment": STEP, "wf_start_offset": 0.0}
    with nptdms.TdmsWriter(path) as file:
        file.write_segment(
            [
                nptdms.ChannelObject("rig", "force", force, waveform | {"unit_string": "N"}),
                nptdms.ChannelObject("rig", "position", position, waveform | {"unit_string": "mm"}),
                nptdms.ChannelObject("room", "heat", np.ones(9), {"wf_increment": 0.7}),
            ]
        )


def save_lvm(path, force, position):
    """No library writes LVM. This is NI's layout, with two segments and no X column."""
    pytest.importorskip("lvm_read")
    lines = ["LabVIEW Measurement\t", "Separator\tTab", "Decimal_Separator\t,", "X_Columns\tNo"]
    lines.append("***End_of_Header***\t")
    for part in np.array_split(np.arange(len(force)), 2):
        start = STEP * part[0]
        lines += ["\t", "Channels\t2\t\t", "Y_Unit_Label\tN\tmm\t", f"X0\t{start}\t{start}\t"]
        lines += [f"Delta_X\t{STEP}\t{STEP}\t", "***End_of_Header***\t\t\t"]
        lines += ["X_Value\tforce\tposition\tComment"]
        lines += [f"\t{force[k]}\t{position[k]}" for k in part]
    path.write_text("\n".join(lines).replace(".", ",") + "\n")


def save_uff(path, force, position):
    pyuff = pytest.importorskip("pyuff")
    shared = {"func_type": 1, "ref_node": 0, "ref_dir": 0, "abscissa_spacing": 1, "rsp_dir": 3}
    shared |= {"type": 58, "x": STEP * np.arange(len(force)), "orddenom_spec_data_type": 0}
    sets = [
        shared | {"id1": name, "data": x, "ordinate_axis_units_lab": unit, "rsp_node": node}
        for node, name, x, unit in [(1, "force", force, "N"), (2, "position", position, "mm")]
    ]
    pyuff.UFF(str(path)).write_datasets(sets, "add")


def save_mdf(path, force, position):
    asammdf = pytest.importorskip("asammdf")
    time = STEP * np.arange(len(force))
    with asammdf.MDF(version="4.10" if path.suffix == ".mf4" else "3.30") as file:
        file.append([asammdf.Signal(force, time, "N", "force")])
        file.append([asammdf.Signal(position, time, "mm", "position")])
        file.append([asammdf.Signal(np.ones(9), 0.33 * np.arange(9), "K", "heat")])
        file.save(path)


SAVERS = {
    **dict.fromkeys(["rig.csv.gz", "rig.csv.bz2", "rig.csv.xz", "rig.csv.zip"], save_text),
    "rig.xlsx": save_excel,
    "rig.parquet": save_parquet,
    "rig.nc": save_netcdf,
    "classic.nc": lambda *record: save_netcdf(*record, version="NETCDF3_CLASSIC"),
    "rig.wav": save_wav,
    "rig.tdms": save_tdms,
    "rig.lvm": save_lvm,
    "labview.txt": save_lvm,
    "rig.uff": save_uff,
    "rig.mf4": save_mdf,
    "rig.mdf": save_mdf,
}


def names_and_units(file_name):
    """A WAV file has neither, so its channels are numbered."""
    if file_name.endswith(".wav"):
        return ["0", "1"], [None, None]
    return ["force", "position"], ["N", "mm"]
