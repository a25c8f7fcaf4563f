"""Arrays of other files under new names: one group of a file, or several files as one."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from datamodules.files.formats.contents import Contents


class View(Contents):
    """Each name stands for an array of some other contents."""

    def __init__(self, origins: Mapping[str, tuple[Contents, str]]) -> None:
        self._origins = dict(origins)
        sources = list({id(source): source for source, _ in origins.values()}.values())
        super().__init__(
            {name: source.arrays[key] for name, (source, key) in origins.items()},
            {name: source.units.get(key) for name, (source, key) in origins.items()},
            is_table=all(source.is_table for source in sources),
        )
        self.aliases = {name: x.aliases.get(key, []) for name, (x, key) in origins.items()}
        self.notes = [note for source in sources for note in source.notes]
        self.dialect, self._first = sources[0].dialect, sources[0]

    def __getitem__(self, name: str) -> Any:
        source, key = self._origins[name]
        return source[key]

    def is_stamped(self, name: str) -> bool:
        source, key = self._origins[name]
        return source.is_stamped(key)

    def times(self, name: str) -> list[np.ndarray]:
        source, key = self._origins[name]
        readings = source.times(key)
        if key in source.zoned:
            self.zoned.add(name)
        return readings

    def forget_times(self, name: str) -> None:
        source, key = self._origins[name]
        source.forget_times(key)

    def as_written(self, name: str) -> np.ndarray:
        source, key = self._origins[name]
        return source.as_written(key)

    def place(self, index: int) -> str:
        return self._first.place(index)
