"""Which source files a module's behaviour depends on, so that a cache can notice an edit."""

import ast
import hashlib
import sys
from collections.abc import Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

OUR_PACKAGES = "lfno", "datamodules"
# It says how kernels are compiled. What it imports only stores and launches them.
_NOT_FOLLOWED = "lfno.core.dispatch"


@cache
def source_stamp(module: str) -> str:
    """Return a digest of an imported module's source, and of all that it imports in turn.

    Libraries are left out. Raises OSError if a source cannot be read.
    """
    own_package = module.partition(".")[0]
    digests: dict[str, str] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        package, file = name.partition(".")[0], getattr(sys.modules.get(name), "__file__", None)
        if name in digests or not file:
            continue
        is_users = own_package not in OUR_PACKAGES and not _is_library(package)
        if package in (*OUR_PACKAGES, own_package) or is_users:
            digests[name], imported = _read(name, file)
            if name != _NOT_FOLLOWED:
                waiting += imported
    if module not in digests:
        raise OSError(f"{module} has no source file.")
    return hashlib.sha256(repr(sorted(digests.items())).encode()).hexdigest()


@cache
def _read(module: str, file: str) -> tuple[str, list[str]]:
    """Return a file's digest and its imports. It is read once, as Python has read it once."""
    content = Path(file).read_bytes()
    statements = ast.parse(content).body if file.endswith(".py") else []
    package = module if Path(file).stem == "__init__" else module.rpartition(".")[0]
    imported = list(_imports(statements, sys.modules[module].__package__ or package))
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
def _is_library(package: str) -> bool:
    """Whether a package is Python's own, or lies in a folder that packages were installed to."""
    file = getattr(sys.modules.get(package), "__file__", None)
    if package in sys.stdlib_module_names or file is None:
        return package in sys.stdlib_module_names
    folder = Path(file).parent.parent if Path(file).stem == "__init__" else Path(file).parent
    return any(folder.glob("*.dist-info"))
