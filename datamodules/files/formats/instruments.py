"""What sound cards, NI hardware, modal analysers and vehicle loggers write."""

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.files.formats.contents import Contents, TableOptions, check_size, distinct
from datamodules.files.formats.signals import TIME, Samples, Signals
from lfno.errors import InputError

_UFF_FUNCTION = 58  # The data set "function at a nodal degree of freedom".
_UFF_TIME_KINDS = 0, 1  # Its function types "general or unknown" and "time response".
_UFF_DIRECTIONS = ["", "X", "Y", "Z", "RX", "RY", "RZ"]
_UFF_BLANK = "", "NONE"
_MDF_TIME_MASTER = 1  # A master channel's `sync_type`. The others are angle, distance and index.


def read_wav(path: Path, _: TableOptions) -> Contents:
    """Channels `0`, `1` and so on. Whole numbers are scaled so that full scale is 1."""
    import scipy.io.wavfile

    check_size(path, path.stat().st_size)
    with warnings.catch_warnings(action="ignore"):  # About the chunks of metadata that it skips.
        warnings.filterwarnings("error", "Reached EOF prematurely")
        rate, frames = scipy.io.wavfile.read(path)
    if frames.dtype.kind != "f":
        full_scale = 2.0 ** (8 * frames.itemsize - 1)
        silence = full_scale if frames.dtype.kind == "u" else 0.0
        frames = (frames - silence) / full_scale
    channels = {str(k): x for k, x in enumerate(np.atleast_2d(frames.T))}
    contents = Contents(channels | {TIME: np.arange(len(frames)) / rate}, {TIME: "s"})
    if len(channels) == 2:
        contents.aliases = {"0": ["left"], "1": ["right"]}
    return contents


def read_tdms(path: Path, _: TableOptions) -> Contents:
    """Scaled channels as `group/channel`. A waveform brings its times."""
    from nptdms import TdmsFile

    check_size(path, path.stat().st_size)
    file = TdmsFile.read(path)
    found = {f"{x.group_name}/{x.name}": x for group in file.groups() for x in group.channels()}
    properties = [channel.properties for channel in found.values()]
    first = min((x["wf_start_time"] for x in properties if "wf_start_time" in x), default=None)

    def samples(channel: Any) -> Samples:
        own = channel.properties
        if "wf_increment" not in own:
            return channel[:], None
        start = own.get("wf_start_offset", 0.0)
        if "wf_start_time" in own:
            start += (own["wf_start_time"] - first) / np.timedelta64(1, "s")
        return channel[:], start + own["wf_increment"] * np.arange(len(channel))

    contents = Signals(
        {key: partial(samples, channel) for key, channel in found.items()},
        {key: channel.properties.get("unit_string") for key, channel in found.items()},
        next((x["wf_xunit_string"] for x in properties if x.get("wf_xunit_string")), "s"),
    )
    if file.file_status.incomplete_final_segment:
        contents.notes.append(f"{path} is cut short, and was read as far as it goes.")
    return contents


def read_uff(path: Path, _: TableOptions) -> Contents:
    """Time histories by their first ID line, or by node and direction, as in `12+Z`."""
    import pyuff

    check_size(path, path.stat().st_size)
    file = pyuff.UFF(str(path))
    sets = [
        file.read_datasets(int(k))
        for k in np.flatnonzero(file.get_dataset_types() == _UFF_FUNCTION)
    ]
    histories = [x for x in sets if x["func_type"] in _UFF_TIME_KINDS]
    if not histories:
        raise InputError(f"{path} holds no time history (data set 58, function type 1).")
    keys = distinct([_uff_text(x["id1"]) or _uff_place(x) for x in histories], "set")
    by_key = dict(zip(keys, histories, strict=True))
    contents = Signals(
        {key: partial(_uff_samples, x) for key, x in by_key.items()},
        {key: _uff_text(x["ordinate_axis_units_lab"]) for key, x in by_key.items()},
        _uff_text(histories[0]["abscissa_axis_units_lab"]) or "s",
    )
    for key, x in by_key.items():
        contents.aliases[key] += [_uff_text(x["id1"]), _uff_place(x)]
    return contents


def _uff_samples(history: dict[str, Any]) -> Samples:
    count = history["num_pts"]  # Some writers pad the last line with zeros.
    return history["data"][:count], history["x"][:count]


def _uff_text(field: str) -> str:
    return "" if field.strip().upper() in _UFF_BLANK else field.strip()


def _uff_place(history: dict[str, Any]) -> str:
    direction = history["rsp_dir"]
    sign = {1: "+", -1: "-", 0: ""}[int(np.sign(direction))]
    return f"{history['rsp_node']}{sign}{_UFF_DIRECTIONS[abs(direction)]}"


def read_mdf(path: Path, _: TableOptions) -> Contents:
    """Channels in physical values. Only those that are used are read, since there may be many."""
    from asammdf import MDF

    file = MDF(path)
    places = [
        (channel.name, group_index, index)
        for group_index, group in enumerate(file.groups)
        for index, channel in enumerate(group.channels)
        if index != file.masters_db.get(group_index)
    ]

    def samples(name: str, group: int, index: int) -> Samples:
        try:
            signal = file.get(group=group, index=index, ignore_invalidation_bits=True)
        except Exception as error:  # This runs after `formats.read` has returned.
            raise InputError(f"Cannot read `{name}` in {path}: {error}") from error
        values = signal.samples
        if signal.invalidation_bits is not None and values.dtype.kind in "biuf":
            values = np.where(signal.invalidation_bits, np.nan, values)
        master = signal.master_metadata
        timed = group in file.masters_db and (not master or master[1] == _MDF_TIME_MASTER)
        return values, signal.timestamps if timed else None

    by_key = dict(zip(distinct([x[0] for x in places], "channel"), places, strict=True))
    contents = Signals(
        {key: partial(samples, *place) for key, place in by_key.items()},
        {key: file.get_channel_unit(group=g, index=k) for key, (_, g, k) in by_key.items()},
    )
    for key, place in by_key.items():
        contents.aliases[key].append(place[0])
    return contents
