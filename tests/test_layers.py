"""The architecture, read from the source: imports point one way, and generic code stays generic."""

import ast
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import lfno

ROOT = Path(__file__).parents[1]
LAYERS = [
    "lfno.errors",
    "lfno.plugins",
    "lfno.sources",
    "lfno.traits",
    "lfno.estimates",
    "lfno.excitation",
    "lfno.periodicity",
    "lfno.files",
    "lfno.options",
    "lfno.data",
    "lfno.resolution",
    "lfno.core",
    "lfno.dynamics",
    "lfno.operators",
    "lfno.inference",
    "lfno.exporting",
    "lfno.parabolic",
    "lfno.identify",
    "lfno.verdict",
    "datamodules",
    "lfno.training",
    "lfno.reporting",
    "lfno.inspection",
    "lfno.runs",
    "lfno.sweeps",
    "lfno.cli",
    "lfno.__main__",
]
"""Each may import only those before it."""
FRAMEWORKS = {"lightning", "pytorch_lightning", "wandb"}
ABOUT_ONE_OPERATOR = [
    "lfno.dynamics",
    "lfno.operators",
    "lfno.parabolic",
    "lfno.identify",
    "lfno.exporting",
    "lfno.inference.equation",
    "lfno.inference.linearisation",
    "lfno.inference.rigs",
    "lfno.inspection.equation",
    "lfno.inspection.modes",
    "lfno.verdict.physics",
    "lfno.training.correction",
    "lfno.training.picard",
    "lfno.cli.construct",
]


def within(module, packages):
    return any(module == package or module.startswith(f"{package}.") for package in packages)


def layer(module):
    found = [index for index, name in enumerate(LAYERS) if within(module, [name])]
    assert found, f"Give {module} its place in LAYERS."
    return found[0]


@cache
def sources():
    """Every module's syntax tree, but for `lfno` itself, which only lists names to load on use."""
    files = [file for package in ("lfno", "datamodules") for file in (ROOT / package).rglob("*.py")]
    trees = {}
    for file in files:
        name = ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        trees[name] = ast.parse(file.read_text(encoding="utf-8"))
    del trees["lfno"]
    return trees


def running(node):
    """Walk a tree, functions included, and skip what only a type checker reads."""
    yield node
    for_types = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if for_types else ast.iter_child_nodes(node):
        yield from running(child)


def home(package, name):
    """Return the module that `from package import name` loads."""
    if package == "lfno" and name in lfno._HOMES:
        return f"lfno.{lfno._HOMES[name]}"
    return f"{package}.{name}" if f"{package}.{name}" in sources() else package


@cache
def imports(module):
    found = set()
    for node in running(sources()[module]):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import."
            found |= {home(node.module, alias.name) for alias in node.names}
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "lfno":
            found.add(home("lfno", node.attr))
    return found - {module}


def ours(module):
    return imports(module) & sources().keys()


def test_imports_point_one_way():
    upward = [(a, b) for a in sources() for b in ours(a) if layer(b) > layer(a)]
    assert not upward


def test_no_modules_import_each_other_in_a_cycle():
    order = TopologicalSorter({module: ours(module) for module in sources()}).static_order()
    assert set(order) == sources().keys()


def test_identification_and_all_below_it_import_no_lightning_or_wandb():
    users = {module for module in sources() if any(within(x, FRAMEWORKS) for x in imports(module))}
    assert "lfno.training.module" in users
    assert not {module for module in users if layer(module) < layer("datamodules")}


def test_no_generic_module_uses_a_particular_operator():
    operators = ["lfno.dynamics", "lfno.operators", "lfno.parabolic"]
    users = {module for module in sources() if any(within(x, operators) for x in imports(module))}
    assert "lfno.cli.construct" in users
    assert not {module for module in users if not within(module, ABOUT_ONE_OPERATOR)}


def test_no_generic_module_tells_operators_apart_by_name():
    """The tables that migrate stored runs hold names as keys, which is no comparison."""
    presets = [file.stem for file in (ROOT / "configs" / "operator").glob("*.yaml")]
    names = {*lfno.OPERATORS, *(f"lfno.{name}" for name in lfno.OPERATORS), *presets} - {"lfno"}
    compared = [
        (module, node.lineno)
        for module, tree in sources().items()
        if not within(module, ABOUT_ONE_OPERATOR)
        for node in ast.walk(tree)
        if isinstance(node, ast.Compare)
        and any(isinstance(x, ast.Constant) and x.value in names for x in ast.walk(node))
    ]
    assert not compared
