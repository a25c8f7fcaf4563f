"""Which source files a module's behaviour depends on, so that a cache can notice an edit."""

import ast
import hashlib
import site
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

OUR_PACKAGES = "lfno", "datamodules"


def is_installed(path: str | Path) -> bool:
    """Whether a file belongs to Python itself or to an installed package."""
    return any(Path(path).resolve().is_relative_to(home) for home in _library_folders())


@cache
def source_stamp(module: str) -> str:
    """Return a digest of an imported module's source, and of all that it imports in turn.

    Other people's installed packages are left out. Raises OSError if a source cannot be read.
    """
    packages = {*OUR_PACKAGES, module.partition(".")[0]}
    digests: dict[str, str] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        file = getattr(sys.modules.get(name), "__file__", None)
        if name in digests or not file:
            continue
        if name.partition(".")[0] in packages or not is_installed(file):
            digests[name], imported = _read(name, file)
            waiting += imported
    if module not in digests:
        raise OSError(f"{module} has no source file.")
    return hashlib.sha256(repr(sorted(digests.items())).encode()).hexdigest()


@cache
def _read(module: str, file: str) -> tuple[str, list[str]]:
    """Return a file's digest and its imports. It is read once, as Python has read it once."""
    content = Path(file).read_bytes()
    statements = ast.parse(content).body if file.endswith(".py") else []
    imported = list(_imports(statements, sys.modules[module].__package__))
    return hashlib.sha256(content).hexdigest(), imported


def _imports(statements: list[ast.stmt], package: str | None) -> Iterator[str]:
    for statement in statements:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            home = resolve_name("." * statement.level + (statement.module or ""), package)
            yield home
            yield from (f"{home}.{alias.name}" for alias in statement.names)  # May be modules.


@cache
def _library_folders() -> list[Path]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return [Path(folder).resolve() for folder in folders]
