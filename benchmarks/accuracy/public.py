"""Public data sets, with their official splits. Each reader takes the folder that holds them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np
from scipy.io import loadmat

from accuracy.case import Array, Case, Record, rig_record, split_by_sample, split_in_time, unstack
from accuracy.exported import arrays_of

MILLIVOLTS = ("mV", 1e3)
TRAINING_SHARE = 0.7  # Of a set that has no official split.


def _mat(path: Path) -> dict[str, Array]:
    return loadmat(path, squeeze_me=True)


def _hdf5_record(path: Path, group: str = "/") -> Record:
    with h5py.File(path) as file:
        return rig_record(np.ravel(file[group]["u"]), np.ravel(file[group]["y"]))


def silverbox(folder: Path) -> Case:
    arrays = _mat(folder / "silverbox.mat")
    record = rig_record(arrays["V1"], arrays["V2"])
    tests = {
        "multisine": [record.cut(105712, 127400)],
        "arrow": [record.cut(100, 40575)],
        "no_extrapolation": [record.cut(100, 32100)],
    }
    return Case(*split_in_time([record.cut(40650, 105712)]), tests, (0.0016384,), MILLIVOLTS)


def wiener_hammerstein(folder: Path) -> Case:
    pieces = [
        _hdf5_record(folder / "wiener_hammerstein" / f"WienerHammerstein_{piece}.hdf5")
        for piece in ("train", "valid", "test")
    ]
    record = rig_record(
        np.hstack([piece.forcing for piece in pieces]),
        np.hstack([piece.response for piece in pieces]),
    )
    tests = {"test": [record.cut(105200, 184000)]}
    return Case(*split_in_time([record.cut(5200, 105200)]), tests, (1 / 51200,), MILLIVOLTS)


def cascaded_tanks(folder: Path) -> Case:
    path = folder / "cascaded_tanks.csv"
    u_train, u_test, y_train, y_test = np.loadtxt(
        path, delimiter=",", skiprows=1, usecols=range(4)
    ).T
    tests = {"test": [rig_record(u_test, y_test)]}
    return Case(*split_in_time([rig_record(u_train, y_train)]), tests, (4.0,), ("V", 1.0))


def emps(folder: Path) -> Case:
    def record(name: str) -> Record:
        arrays = _mat(folder / "emps" / f"{name}.mat")
        return replace(rig_record(arrays["vir"], arrays["qm"]), known=20)

    tests = {"test": [record("DATA_EMPS_PULSES")]}
    return Case(*split_in_time([record("DATA_EMPS")]), tests, (1e-3,), ("mm", 1e3))


def f16(folder: Path, accelerometers: int) -> Case:
    def record(level: str) -> Record:
        arrays = _mat(folder / "f16" / f"F16Data_FullMSine_Level{level}.mat")
        return rig_record(arrays["Force"], arrays["Acceleration"][:accelerometers])

    tests = {f"level_{level}": [record(f"{level}_Validation")] for level in "246"}
    return Case(*split_in_time([record(level) for level in "1357"]), tests, (1 / 400,))


def steering_mirror(folder: Path) -> Case:
    warm_up = 2048  # A test may start on its period's last inputs, but reads no output.

    def records(level: str, split: str) -> list[Record]:
        """Return each realisation, with its periods in a row."""
        files = [folder / "steering_mirror" / f"{name}_{level}_{split}.npy" for name in "uy"]
        u, y = (np.load(file).transpose(2, 1, 3, 0).astype(float) for file in files)
        return list(map(rig_record, u.reshape(len(u), 3, -1), y.reshape(len(y), 3, -1)))

    def warmed_up(record: Record) -> Record:
        u, y = (np.hstack([x[:, -warm_up:], x]) for x in (record.forcing, record.response))
        return Record(u, y, warm_up=warm_up)

    levels = ("100mV", "200mV", "300mV")
    low, middle, high = (records(level, "train") for level in levels)
    validation = [replace(record, warm_up=warm_up) for record in (low.pop(), high.pop())]
    tests = {level: list(map(warmed_up, records(level, "test"))) for level in levels}
    return Case(low + middle + high, validation, tests, (1 / 6400,), ("µm", 1e6))


def bouc_wen(folder: Path) -> Case:
    train = _hdf5_record(folder / "bouc_wen" / "train.h5", "multisine")
    tests = {
        name: [replace(_hdf5_record(folder / "bouc_wen" / "test.h5", name), warm_up=300)]
        for name in ("multisine", "sinesweep")
    }
    return Case(*split_in_time([train]), tests, (1 / 750,), ("m", 1.0))


def coupled_drives(folder: Path) -> Case:
    def record(name: str) -> Record:
        _, u, y = np.loadtxt(folder / "coupled_drives" / f"{name}.csv", delimiter=",", skiprows=1).T
        return replace(rig_record(u, y), known=10)

    tests = {level: [record(f"test_{level}")] for level in ("low", "high")}
    return Case(*split_in_time([record("train_low"), record("train_high")]), tests, (0.02,))


def daisy(folder: Path, file: str, inputs: list[int], outputs: list[int]) -> Case:
    """A record of the DaISy collection, with time counted in samples."""
    columns = np.loadtxt(folder / "daisy" / f"{file}.dat").T
    record = rig_record(columns[inputs], columns[outputs])
    edge = round(TRAINING_SHARE * record.steps)
    return Case(*split_in_time([record.cut(0, edge)]), {"test": [record.cut(edge)]}, (1.0,))


def _step(coordinate: Array) -> float:
    return float(coordinate[1] - coordinate[0])


def _from_first_frames(response: Array) -> list[Record]:
    return unstack(response, initial=response[:, :, 0])


def lno_reaction_diffusion(folder: Path) -> Case:
    arrays = _mat(folder / "lno_reaction_diffusion.mat")

    def records(split: str) -> list[Record]:
        f, u = (arrays[f"{name}_{split}"].swapaxes(1, 2)[:, None] for name in "fu")
        return unstack(u, forcing=f)

    spacing = (_step(arrays["t"]), _step(arrays["x"]))
    return Case(records("train"), records("vali"), {"test": records("test")}, spacing)


def burgers(folder: Path) -> Case:
    def records(split: str) -> list[Record]:
        arrays = arrays_of(str(folder / f"burgers_{split}_16.pt"))
        return unstack(arrays["y"][:, None], initial=arrays["x"][:, None])

    return Case(*split_by_sample(records("train")), {"test": records("test")}, (0.06, 1 / 16))


def darcy(folder: Path) -> Case:
    """A steady flow, whose first space axis stands in the place of time."""

    def records(split: str) -> list[Record]:
        arrays = arrays_of(str(folder / "darcy" / f"darcy_{split}_16.pt"))
        return unstack(arrays["y"][:, None], forcing=arrays["x"][:, None])

    return Case(*split_by_sample(records("train")), {"test": records("test")}, (1 / 16, 1 / 16))


def pde_find(folder: Path, file: str, field: str = "usol", time: str = "t") -> Case:
    """One trajectory, cut into stretches that each start from their first frame."""
    arrays, frames = _mat(folder / "pde_find" / f"{file}.mat"), 10
    values = arrays[field]
    channels = np.stack([values.real, values.imag]) if file == "nls" else values.real.T[None]
    starts = range(0, channels.shape[1] - frames, frames)
    records = _from_first_frames(np.stack([channels[:, k : k + frames + 1] for k in starts]))
    edge = round(TRAINING_SHARE * len(records))
    spacing = (_step(arrays[time]), _step(arrays["x"]))
    return Case(*split_by_sample(records[:edge]), {"test": records[edge:]}, spacing)


def scratch_assay(folder: Path) -> Case:
    """Six seeding densities, of which two inner ones are held out."""
    with np.load(folder / "scratch_assay.npz") as arrays:
        records = _from_first_frames(arrays["U_mean"].swapaxes(1, 2)[:, None])
        spacing = (_step(arrays["t"]), _step(arrays["x"]))
    test, validation = records.pop(3), records.pop(1)
    return Case(records, [validation], {"test": [test]}, spacing)


Readers = dict[str, Callable[[Path], Case]]
RECORDS: Readers = {
    "silverbox": silverbox,
    "wiener_hammerstein": wiener_hammerstein,
    "cascaded_tanks": cascaded_tanks,
    "emps": emps,
    "bouc_wen": bouc_wen,
    "coupled_drives": coupled_drives,
    "f16": partial(f16, accelerometers=1),
    "f16_three_outputs": partial(f16, accelerometers=3),
    "steering_mirror": steering_mirror,
}
DAISY: Readers = {
    "cd_player_arm": partial(daisy, file="CD_player_arm", inputs=[0, 1], outputs=[2, 3]),
    "dryer": partial(daisy, file="dryer", inputs=[0], outputs=[1]),
    "dryer2": partial(daisy, file="dryer2", inputs=[1, 2, 3], outputs=[4, 5, 6]),
    "heating_system": partial(daisy, file="heating_system", inputs=[1], outputs=[2]),
    "steam_generator": partial(daisy, file="steamgen", inputs=[1, 2, 3, 4], outputs=[5, 6, 7, 8]),
    "stirred_tank": partial(daisy, file="cstr", inputs=[1], outputs=[2, 3]),
    "ph": partial(daisy, file="pHdata", inputs=[1, 2], outputs=[3]),
}
FIELDS: Readers = {
    "lno_reaction_diffusion": lno_reaction_diffusion,
    "burgers": burgers,
    "scratch_assay": scratch_assay,
    "pde_find_burgers": partial(pde_find, file="burgers"),
    "pde_find_kdv": partial(pde_find, file="kdv"),
    "pde_find_ks": partial(pde_find, file="kuramoto_sivishinky", field="uu", time="tt"),
    "pde_find_nls": partial(pde_find, file="nls"),
    "darcy": darcy,
}
