"""Records that are not one to a file: groups within a file, and arrays in separate files."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from datamodules.files.formats.contents import Contents
from datamodules.files.formats.signals import TIME, Signals
from datamodules.files.formats.views import View
from datamodules.files.readers import ArrayFile
from lfno.errors import InputError

SPLIT_LABELS = ["train", "training"], ["val", "vali", "valid", "validation"], ["test", "testing"]
_ANY_SPLIT = {label for labels in SPLIT_LABELS for label in labels}


def words_in(text: str) -> list[str]:
    """Split a file's name: `myRun_12` has the words my, run and 12."""
    found = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]+", text)
    return [word.casefold() for word in found]


def natural_order(text: object) -> str:
    """A key that sorts `run2` before `run10`."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), str(text))


def records_in(file: ArrayFile, names: Sequence[str]) -> list[ArrayFile]:
    """Return each group of a file if they hold one record each, and else the file.

    Groups such as `raw` and `filtered` may be two versions of one record. So they count as records
    only if they are numbered, or differ in length.
    """
    found = [file.matches(name) for name in names]
    repeated = [keys for keys in found if len(keys) > 1]
    groups = _groups(repeated[0]) if repeated and not file.is_table else []
    if not groups or any(_groups(keys) != groups for keys in repeated):
        if chosen := [keys[0] for keys in found if len(keys) == 1 and keys[0] in file.arrays]:
            file.arrays.choose(chosen)
        return [file]
    own_names = [group.rpartition("/")[2].casefold() for group in groups]
    numbered = all(re.search(r"\d", name) for name in own_names)
    if any(len(keys) == 1 for keys in found) and not all(map(str.isdecimal, own_names)):
        return [file]  # With one input for all, `sensor1` and `sensor2` may be channels.
    if isinstance(file.arrays, Signals):
        return _timed_groups(file, groups, names) if numbered else [file]
    are_splits = set(own_names) <= _ANY_SPLIT  # `finding.names_by_split` sees to those.
    if not numbered and (are_splits or len({file.arrays[x].shape for x in repeated[0]}) == 1):
        return [file]
    return [
        ArrayFile(f"{file.path}/{group}", View(origins), source=file.source)
        for group, origins in _members(file.arrays, groups).items()
    ]


def _timed_groups(file: ArrayFile, groups: list[str], names: Sequence[str]) -> list[ArrayFile]:
    """Give each group of an instrument's channels a time axis of its own."""
    records = []
    for group, origins in _members(file.arrays, groups).items():
        channels = {x: file.arrays.arrays[key] for x, (_, key) in origins.items()}
        units = {x: file.arrays.units.get(key) for x, (_, key) in origins.items()}
        loaders = {name: load for name, load in channels.items() if load is not None}
        signals = Signals(loaders, units, file.arrays.units.get(TIME))
        records += records_in(ArrayFile(f"{file.path}/{group}", signals, source=file.source), names)
    return records


def _groups(keys: list[str]) -> list[str]:
    """Return what tells some paths apart: `0001` and `0002` for `0001/in/u` and `0002/in/u`."""
    folders = [key.split("/")[:-1] for key in keys]
    while all(folders) and len({folder[-1] for folder in folders}) == 1 and len(folders[0]) > 1:
        folders = [folder[:-1] for folder in folders]
    groups = {"/".join(folder) for folder in folders}
    return sorted(groups, key=natural_order) if all(groups) and len(groups) == len(keys) else []


def _members(contents: Contents, groups: list[str]) -> dict[str, dict[str, tuple[Contents, str]]]:
    """Return each group's own arrays, and those outside every group, which they share."""
    members: dict[str, dict[str, tuple[Contents, str]]] = {group: {} for group in groups}
    shared = {}
    for key in contents:
        cuts = (slash.start() for slash in re.finditer("/", key))
        if (cut := next((x for x in cuts if key[:x] in members), None)) is None:
            shared[key] = contents, key
        else:
            members[key[:cut]][key[cut + 1 :]] = contents, key
    return {group: shared | own for group, own in members.items()}


def paired(files: list[ArrayFile], names: Sequence[str]) -> list[ArrayFile] | None:
    """Join files that each hold some of the names, such as `u_1.csv` with `y_1.csv`.

    Files that hold the same names are one kind. Partners are those whose names agree in what
    tells them from the rest of their kind. Returns None if the names are not spread like that.
    """
    kinds: dict[tuple[str, ...], list[ArrayFile]] = {}
    for file in files:
        held = tuple(name for name in names if file.matches(name) or _is_named(file, name))
        kinds.setdefault(held, []).append(file)
    others = kinds.pop((), [])
    every = [name for held in kinds for name in held]
    if set(every) != set(names) or any(len(held) == len(names) for held in kinds):
        return None
    labelled = {held: _by_label(own) for held, own in kinds.items()}
    first, *rest = labelled.values()
    for kind in rest:
        if lonely := first.keys() ^ kind.keys():
            file = (first | kind)[min(lonely)]
            raise InputError(
                f"{file.path} holds only some of {', '.join(names)}, and no other file is named "
                "like its partner. Name them alike, as in u_1.csv and y_1.csv."
            )
    # A lone array, such as a coordinate in `t.npy`, serves every record.
    shared = [((), file) for file in others if list(file.arrays) == [file.source.stem]]
    return [
        _merged([(held, kind[label]) for held, kind in labelled.items()] + shared)
        for label in first
    ]


def _is_named(file: ArrayFile, name: str) -> bool:
    """Whether a file is one series, which only the file's name tells from the others."""
    series = [key for key in file.arrays if key != TIME]
    if series not in (["0"], [file.source.stem]):
        return False
    return f" {' '.join(words_in(name))} " in f" {' '.join(words_in(file.source.stem))} "


def _by_label(files: list[ArrayFile]) -> dict[tuple[str, ...], ArrayFile]:
    """Return files by their paths, less the words with which all of them start and end."""
    words = [words_in(str(file.path)) for file in files]
    start = _shared_start(words)
    end = _shared_start([own[start:][::-1] for own in words])
    labels = [tuple(own[start : len(own) - end]) for own in words]
    if len(set(labels)) < len(files):
        raise InputError(
            f"The files like {files[0].path} cannot be paired: some differ too little."
        )
    return dict(zip(labels, files, strict=True))


def _shared_start(words: list[list[str]]) -> int:
    differing = (k for k, same in enumerate(zip(*words, strict=False)) if len(set(same)) > 1)
    return next(differing, min(map(len, words)))


def _merged(parts: list[tuple[tuple[str, ...], ArrayFile]]) -> ArrayFile:
    origins: dict[str, tuple[Contents, str]] = {}
    owners: dict[str, ArrayFile] = {}
    for held, file in parts:
        renamed = next((name for name in held if not file.matches(name)), None)
        for key in file.arrays:
            name = renamed if renamed and key != TIME else key
            if name in origins:
                _check_same_axis(owners[name], file, key)
            else:
                origins[name], owners[name] = (file.arrays, key), file
    first, *others = (file for held, file in parts if held)
    path = " + ".join([str(first.path), *(Path(file.path).name for file in others)])
    return ArrayFile(path, View(origins), source=first.source)


def _check_same_axis(one: ArrayFile, other: ArrayFile, key: str) -> None:
    """Refuse to put two files side by side if a rising array that both have, a time, differs."""
    try:
        times, others = one.times(key)[0], other.times(key)[0]
    except InputError:
        return  # Text, such as a remark.
    if len(times) < 2 or times.dtype.kind == "c" or (times[1:] < times[:-1]).any():
        return
    same = times.shape == others.shape and times.dtype.kind == others.dtype.kind
    if not same or not np.array_equal(times, others, equal_nan=True):
        raise InputError(
            f"`{key}` differs between {one.path} and {other.path}, so their rows cannot be put "
            "side by side."
        )
