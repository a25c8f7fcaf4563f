"""A digest of settings, which follows a user's code to every constant and helper that it reads."""

import dis
import hashlib
import inspect
import re
import sys
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from lfno.sources import OUR_PACKAGES, source_stamp

# These only calculate, apart from the names below, so their version says all about them.
_CALCULATING = {"builtins", "math", "cmath", "numpy", "scipy", "operator", "_operator", "abc"}
_CALCULATING |= {"functools", "itertools", "collections", "dataclasses", "typing", "copyreg"}
_FETCHING = re.compile(
    r"open|eval|exec|globals|__import__|io|load.*|read.*|from(file|regex)|genfromtxt|memmap"
)
# What Python and dataclasses keep on a module or a class, and no equation reads.
_BOOKKEEPING = re.compile(r"__\w+__|_abc_impl")


class UnknownInputError(Exception):
    """Code may depend on something that no digest can follow, such as a file."""


def fingerprint(*settings: object) -> str:
    """Return a digest that changes whenever what the settings compute may have changed."""
    walk = _Walk()
    try:
        walk.add(settings)
    except (OSError, TypeError, ValueError, AttributeError, LookupError, RecursionError) as error:
        raise UnknownInputError from error
    return walk.digest.hexdigest()


class _Walk:
    def __init__(self) -> None:
        self.digest = hashlib.sha256()
        self._seen: dict[int, tuple[int, object]] = {}  # Holding a value keeps its id unique.

    def add(self, value: Any) -> None:
        """Add a value to the digest, with all that it refers to."""
        if type(value) in (type(None), type(...), bool, int, float, complex, str, bytes):
            self.digest.update(f"{value!r},".encode())
        elif type(value) in (tuple, list):
            self.add(f"{type(value).__name__} of {len(value)}")
            for item in value:
                self.add(item)
        elif type(value) is dict:
            self.add(list(value.items()))
        elif type(value) in (set, frozenset):
            self.add(sorted(value, key=repr))
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            self.add(f"{value.dtype} {value.shape}")
            self.digest.update(value.tobytes())
        elif id(value) in self._seen:
            self.add(f"object {self._seen[id(value)][0]}")
        else:
            self._seen[id(value)] = len(self._seen), value
            self.add(_parts(value))


def _parts(value: Any) -> Any:
    """Return what decides how a module, a class, a function or an instance behaves."""
    if isinstance(value, ModuleType):
        return _library_version(value.__name__) or [_source(value.__name__), _members(value)]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, staticmethod | classmethod):
        return value.__func__
    if isinstance(value, property | cached_property):
        return value.fget if isinstance(value, property) else value.func
    if isinstance(value, np.ufunc):
        return [value.__name__, value.__reduce__()]
    if isinstance(value, type) or inspect.isroutine(value):
        return _of_definition(value)
    return _of_instance(value)


def _of_definition(value: Any) -> Any:
    if version := _library_version(value.__module__):
        if _FETCHING.fullmatch(value.__name__):
            raise UnknownInputError(value.__name__)
        return [version, value.__qualname__, _closure(value)]
    if isinstance(value, type):
        return [_source(value.__module__), value.__qualname__, value.__bases__, _members(value)]
    codes = list(_with_nested(value.__code__))
    names = {name for code in codes for name in code.co_names}
    imports = any(x.opname == "IMPORT_NAME" for code in codes for x in dis.get_instructions(code))
    if imports or any(map(_FETCHING.fullmatch, names)):
        raise UnknownInputError(value.__qualname__)
    return [
        _source(value.__module__),
        [(code.co_code, code.co_names, _constants(code)) for code in codes],
        [value.__defaults__, value.__kwdefaults__, _closure(value)],
        _named(value.__globals__, names),
    ]


def _of_instance(value: Any) -> Any:
    kind = type(value)
    if any(base.__module__.partition(".")[0] in OUR_PACKAGES for base in kind.__mro__):
        state = vars(value).items()
        derived = {x for x, _ in state if isinstance(getattr(kind, x, None), cached_property)}
        return [kind, {name: x for name, x in state if name not in derived}]
    recipe = value.__reduce_ex__(2)  # How pickle would rebuild it.
    if isinstance(recipe, str):  # By name, as a wrapper such as `lru_cache` is.
        return value.__wrapped__
    return [list(part) if isinstance(part, Iterator) else part for part in recipe]


def _library_version(module: str) -> str | None:
    """Return what identifies a module of ours or of a library, or None for the user's own."""
    package = module.partition(".")[0]
    if package in OUR_PACKAGES:
        return f"{module} {source_stamp(module)}"
    if package in _CALCULATING:
        return f"{module} {getattr(sys.modules[package], '__version__', sys.version)}"
    if package in sys.stdlib_module_names:
        raise UnknownInputError(module)
    return None


def _source(module: str) -> bytes:
    return Path(inspect.getfile(sys.modules[module])).read_bytes()


def _members(owner: Any) -> dict[str, Any]:
    """Return a module's or a class's attributes, with the special methods that the user wrote."""

    def is_written(value: Any) -> bool:
        home = inspect.getfile(owner)
        return isinstance(value, FunctionType) and value.__code__.co_filename == home

    members = vars(owner).items()
    return {name: x for name, x in members if not _BOOKKEEPING.fullmatch(name) or is_written(x)}


def _closure(function: Any) -> list[Any]:
    return [cell.cell_contents for cell in getattr(function, "__closure__", None) or ()]


def _named(namespace: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: namespace[name] for name in sorted(names) if name in namespace}


def _constants(code: CodeType) -> list[Any]:
    return [value for value in code.co_consts if not isinstance(value, CodeType)]


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for value in code.co_consts:
        if isinstance(value, CodeType):
            yield from _with_nested(value)
