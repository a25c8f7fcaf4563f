"""Compiled kernels on disk, under names that change with all the source that went into them.

numba's own cache looks at a kernel's own file only, so it would serve old machine code after an
upgrade that changed a helper. It also never finds a kernel that takes another as an argument.
"""

import hashlib
import pickle
import platform
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba import types
from numba.core.caching import FunctionCache
from numba.core.dispatcher import Dispatcher
from numba.core.serialize import dumps

from lfno.files import write_bytes
from lfno.sources import source_stamp

_DIGITS = 16  # Of a digest in a file's name.


def keep_on_disk(compiled: Any) -> None:
    """Give a new kernel its cache. With no source or no writable folder, each process compiles."""
    function = compiled.py_func
    with suppress(OSError, RuntimeError, ValueError):  # The last is for a cell not yet filled.
        stamp = _digest(source_stamp(function.__module__ or ""), numba.__version__)
        if function.__closure__:  # numba would link the kernels of one factory under one symbol.
            held = [cell.cell_contents for cell in function.__closure__]
            function.__qualname__ += f"_{_digest(held)}"
        # A stored signature finds the kernels among its arguments again by this name.
        place = function.__module__, function.__qualname__, function.__code__.co_firstlineno
        compiled._set_uuid(_digest(place, stamp))
        compiled.callee._set_uuid(_digest(place, stamp, "callee"))
        compiled._cache = _KernelCache(compiled, stamp)


class _KernelCache(FunctionCache):
    """One file for each signature, and no shared index, so that processes cannot race."""

    def __init__(self, compiled: Any, stamp: str) -> None:
        super().__init__(compiled.py_func)
        function = compiled.py_func
        name = f"{function.__module__}.{function.__name__}"
        self._identity = compiled._uuid
        self._cache_file = _Files(Path(self.cache_path), name, stamp)

    def _index_key(self, sig: Any, codegen: Any) -> str:
        arguments = getattr(sig, "args", sig)
        return _digest(self._identity, arguments, codegen.magic_tuple(), platform.python_version())

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # A full disk only costs time.
            super().save_overload(sig, data)


class _Files:
    """The stored forms of one kernel."""

    def __init__(self, folder: Path, name: str, stamp: str) -> None:
        self.folder, self.name, self.stamp = folder, name, stamp

    def load(self, key: str) -> Any:
        try:
            return pickle.loads(self._path(key).read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):
            return None

    def save(self, key: str, data: Any) -> None:
        write_bytes(self._path(key), dumps(data))
        for other in self.folder.glob(f"{self.name}-*.kernel"):
            if self.stamp not in other.name:
                other.unlink(missing_ok=True)

    def _path(self, key: str) -> Path:
        return self.folder / f"{self.name}-{self.stamp}-{key}.kernel"


def _digest(*values: Any) -> str:
    return hashlib.sha256(repr(_described(values)).encode()).hexdigest()[:_DIGITS]


def _described(value: Any) -> Any:
    """Return a value in a form that is the same in every process."""
    if isinstance(value, types.Dispatcher):
        return value.dispatcher._uuid
    if isinstance(value, Dispatcher):
        return value._uuid  # type: ignore[attr-defined]
    if isinstance(value, types.BaseNamedTuple):
        kind = value.instance_class
        return [kind.__module__, kind.__qualname__, kind._fields, *map(_described, value)]
    if isinstance(value, tuple | list | types.BaseTuple):
        return [type(value).__name__, *map(_described, value)]
    if isinstance(value, types.Type | str | float | int | None):
        return repr(value)
    return dumps(value)
