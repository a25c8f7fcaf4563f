"""Which files a path stands for, and which split each of them, or each array, belongs to."""

import glob
from collections.abc import Sequence
from pathlib import Path

from datamodules.files import combining
from datamodules.files.combining import SPLIT_LABELS, natural_order, words_in
from datamodules.files.formats import FORMATS, KNOWN, NoTableError, suffix_of
from datamodules.files.formats.views import View
from datamodules.files.readers import ArrayFile, TableOptions
from lfno.errors import InputError

NamesByRole = dict[str, list[str]]
MAX_FILES = 100_000
_NO_DATA = ".", "~$", "readme"  # How names start. The second is Excel's lock on an open workbook.


def paths_in(path: Path, pattern: str | None = None) -> list[Path]:
    """Return a file, a folder's files or a glob's matches, with numbers in their natural order.

    A `pattern` selects among a folder's files, or among the neighbours of a file that matches it.
    """
    if path.is_file() and not (pattern and path.match(pattern)):
        return [path]
    if path.exists():
        found = list((path if path.is_dir() else path.parent).glob(pattern or "*"))
    else:
        found = [Path(match) for match in glob.glob(str(path.expanduser()), recursive=True)]  # noqa: PTH207
    files = list(filter(_may_be_data, found))
    if not files and not path.exists() and not found:
        raise InputError(f"There is no file at {path}.")
    if not 0 < len(files) <= MAX_FILES:
        raise InputError(
            f"{path} has {len(files)} files "
            f"{f'like {pattern}' if pattern else 'of a known format'}, "
            f"and lfno takes 1 to {MAX_FILES:,}. It reads {KNOWN}."
        )
    return sorted(files, key=natural_order)


def open_files(
    path: Path, pattern: str | None, names: Sequence[str], options: TableOptions | None = None
) -> list[ArrayFile]:
    """Return what holds the names: each file, each of its groups, or each set of partner files."""
    files, notes = _open_all(paths_in(path, pattern), options)
    names = list(dict.fromkeys(names))
    if len(files) > 1 and (together := _as_one(path, files, names)):
        return [together]
    if len(files) > 1 and (pairs := combining.paired(files, names)):
        files = pairs
    # A file that lacks the names is an error among its like, and else something that lies about.
    suffixes = {suffix_of(x.source) for x in files if any(map(x.matches, names))}
    strays = [x for x in files if suffixes and suffix_of(x.source) not in suffixes]
    notes += [f"{x.path} is left out: it has none of {', '.join(names)}." for x in strays]
    records = [x for file in files if file not in strays for x in combining.records_in(file, names)]
    records[0].notes += notes
    return records


def stem(name: str) -> str:
    """Return an array's name without the `*` that stands for its split."""
    return name.replace("*", "").strip("_") if "*" in name else name


def split_of(file: ArrayFile) -> int:
    """Return the split that a file's name, or its group's, says it is for: 0 if none."""
    group = str(file.path).removeprefix(str(file.source))
    for text in (group if group.startswith("/") else "", file.source.stem):
        for split, labels in enumerate(SPLIT_LABELS):
            if set(words_in(text)) & set(labels):
                return split
    return 0


def _may_be_data(path: Path) -> bool:
    name = path.name.casefold()
    return suffix_of(path) in FORMATS and not name.startswith(_NO_DATA) and path.is_file()


def _open_all(paths: list[Path], options: TableOptions | None) -> tuple[list[ArrayFile], list[str]]:
    """Open files, and say which were left out: those with no numbers, unlike any that have some."""
    files, prose = [], {}
    for path in paths:
        try:
            files.append(ArrayFile(path, options=options))
        except NoTableError as error:
            prose[path] = error
    suffixes = {suffix_of(file.source) for file in files}
    for path, refusal in prose.items():
        if not files or suffix_of(path) in suffixes:
            raise refusal
    return files, [f"{path} is left out: it has no rows of numbers." for path in prose]


def _as_one(path: Path, files: list[ArrayFile], names: Sequence[str]) -> ArrayFile | None:
    """Return `.npy` files as one, if they are named after the arrays, as `u_train.npy` is."""
    stems = [file.source.stem for file in files]
    if len(set(stems)) < len(stems) or any(
        file.source.suffix != ".npy" or file.source.stem not in file.arrays for file in files
    ):
        return None
    together = ArrayFile(path, View({x: (f.arrays, x) for x, f in zip(stems, files, strict=True)}))
    wanted = [name for name in names if not name.isdigit()]
    if not any(stem(name).casefold() in x.casefold() for name in wanted for x in stems):
        return None
    if all(map(together.matches, wanted)) or names_by_split(together, {"response": wanted}, None):
        return together
    return None if combining.paired(files, names) else together


def names_by_split(
    file: ArrayFile, names: NamesByRole, labels: Sequence[str] | None
) -> dict[int, NamesByRole]:
    """Return the arrays' names in each ready-made split, such as `f_train` for `f` or `f_*`."""

    def spellings(name: str, split: int) -> list[str]:
        patterns = [name] if "*" in name else [f"{name}_*", f"*_{name}", f"{name}*", f"*/{name}"]
        own = filter(None, [labels[split]]) if labels else SPLIT_LABELS[split]
        return [pattern.replace("*", label) for label in own for pattern in patterns]

    first = names["response"][0]
    plain = first.casefold() in map(str.casefold, file.arrays)
    if not labels and (plain or not file.find(spellings(first, 0))):
        return {}
    return {
        split: {
            role: [
                file.find(spellings(name, split)) or spellings(name, split)[0]
                for name in names[role]
            ]
            for role in names
        }
        for split in range(3)
        if (labels[split] if labels else file.find(spellings(first, split)))
    }
