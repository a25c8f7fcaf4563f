"""Which files a path stands for, and which split each of them, or each array, belongs to."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path

from datamodules.files.readers import READERS, ArrayFile, TableOptions
from datamodules.files.recording import NamesByRole, stem
from lfno.errors import InputError

MAX_FILES = 100_000
SPLIT_LABELS = ["train", "training"], ["val", "vali", "valid", "validation"], ["test", "testing"]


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
    files = [x for x in found if x.suffix.lower() in READERS and x.name[0] != "." and x.is_file()]
    if not files and not path.exists() and not found:
        raise InputError(f"There is no file at {path}.")
    if not 0 < len(files) <= MAX_FILES:
        raise InputError(
            f"{path} has {len(files)} files "
            f"{f'like {pattern}' if pattern else 'of a known format'}, "
            f"and lfno takes 1 to {MAX_FILES:,}. It reads {', '.join(READERS)}."
        )
    return sorted(files, key=lambda x: re.sub(r"\d+", lambda n: n[0].zfill(20), str(x)))


def open_files(
    path: Path, pattern: str | None, names: Sequence[str], options: TableOptions | None = None
) -> list[ArrayFile]:
    """Open them. Where `.npy` files are named after the arrays, they count as one file."""
    paths = paths_in(path, pattern)
    files = [ArrayFile(file) for file in paths]
    wanted = [stem(name).casefold() for name in names if not name.isdigit()]
    named = any(name in x.stem.casefold() for name in wanted for x in paths)
    if named and all(
        x.suffix == ".npy" and x.stem in f.arrays for x, f in zip(paths, files, strict=True)
    ):
        return [
            ArrayFile(path, {x.stem: f.arrays[x.stem] for x, f in zip(paths, files, strict=True)})
        ]
    return files


def split_of(file: ArrayFile) -> int:
    """Return the split that a file's name says it is for: 0, the training one, if none."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", Path(file.path).stem)
    named = [split for split in range(3) if {x.lower() for x in words} & set(SPLIT_LABELS[split])]
    return named[0] if named else 0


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
