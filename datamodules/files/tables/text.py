"""A file's text, in blocks of whole lines."""

import bz2
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import IO, Any, Self

from charset_normalizer import from_bytes

from datamodules.files.formats.contents import check_size
from lfno.errors import InputError

HEAD_LINES = 2000  # The dialect and the header are found in these.
_BLOCK = 2**20  # Characters that are parsed at a time, and the most that a line may have.
_FEWEST_LINES = 500  # In a block, or a wide table would cost the square of its columns.
_SAMPLE = 2**16  # Bytes from which the encoding is found.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
_QUOTED_LINES = 100  # The most that one cell in quotes may span.
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


class Text:
    """Text that can be read more than once."""

    def __init__(self, name: str, open_text: Callable[[], IO[str]]) -> None:
        self.name, self._open = name, open_text

    @classmethod
    def of(cls, path: Path, encoding: str | None) -> Self:
        """Return the text of a file, which may be compressed."""
        check_size(path, path.stat().st_size)
        encoding = encoding or _encoding(path)
        return cls(str(path), lambda: io.TextIOWrapper(_open(path), encoding, errors="replace"))

    @cached_property
    def head(self) -> list[str]:
        """The first lines."""
        lines = (line for block in self.blocks() for line in lines_of(block))
        return list(islice(lines, HEAD_LINES)) or [""]

    def blocks(self, start: int = 0, stop: int | None = None) -> Iterator[str]:
        """Yield a range of lines, each with its line end, in blocks that cut no cell in two."""
        first = 0
        for block in self._all_blocks():
            if stop is not None and first >= stop:
                return
            count = block.count("\n")
            if start > first or (stop is not None and first + count > stop):
                last = None if stop is None else stop - first
                block = "".join(f"{x}\n" for x in lines_of(block)[max(0, start - first) : last])
            if block:
                yield block
            first += count

    def _all_blocks(self) -> Iterator[str]:
        size = 0
        with self._open() as file:
            while block := file.read(_BLOCK):
                rest = [file.readline(_BLOCK) for _ in range(_FEWEST_LINES)]
                block += "".join(rest)
                if max(map(len, rest)) == _BLOCK:
                    raise InputError(f"{self.name} has a line of over {_BLOCK:,} characters.")
                quotes = block.count('"')
                for _ in range(_QUOTED_LINES):
                    if quotes % 2:
                        block += (line := file.readline(_BLOCK))
                        quotes += line.count('"')
                check_size(Path(self.name), size := size + len(block))
                # pandas would end a cell at a NUL, and so read a damaged number as a shorter one.
                yield block.lstrip("\ufeff").replace("\0", "\ufffd").removesuffix("\n") + "\n"


def lines_of(block: str) -> list[str]:
    """Split a block at its line ends, and unlike `str.splitlines` nowhere else."""
    return block.split("\n")[:-1]


def _open(path: Path) -> Any:
    if path.suffix.lower() != ".zip":
        return _OPENERS.get(path.suffix.lower(), open)(path, "rb")
    with zipfile.ZipFile(path) as archive:
        names = [x for x in archive.namelist() if not x.endswith("/") and "__MACOSX/" not in x]
        if len(names) != 1:
            raise InputError(f"{path} holds {len(names)} files, and not one table. Unpack it.")
        return archive.open(names[0])


def _encoding(path: Path) -> str:
    with _open(path) as file:
        sample = file.read(_SAMPLE)
    if len(sample) == _SAMPLE:  # Drop a character that is cut in two, but keep UTF-16's pairs.
        while len(sample) > 2 and sample[-1] >= 0x80:
            sample = sample[:-2]
    if (best := from_bytes(sample, cp_isolation=_ENCODINGS).best()) is None:
        raise InputError(
            f"{path} is not text in UTF-8, UTF-16 or Windows-1252. If it is text, name its "
            "encoding with `--data.encoding`."
        )
    return best.encoding
