"""Importing the user's functions. Only a fit does that, and never a checkpoint."""

import pydoc

from lfno.data import DataSpec
from lfno.dynamics.physics import Function, Physics
from lfno.errors import InputError
from lfno.inference.blueprint import Blueprint


def with_equations(blueprint: Blueprint, spec: DataSpec) -> Blueprint:
    """Return a grey box's blueprint with the `equations` that its `physics` has for some data."""
    options, measured = blueprint.options, blueprint.options.get("measured")
    if len(spec.shape) > 1:
        raise InputError("`physics` is for systems with no space axis.")
    if options.get("units"):
        raise InputError(
            "A grey box chooses its `units`, if you give `--operator.correction true`."
        )
    if isinstance(measured, str):
        measured = _imported(measured)
    elif not isinstance(measured, list | tuple):
        measured = range(spec.channels("response")) if measured is None else [measured]
    inputs = spec.channels("forcing") + spec.channels("parameters")
    physics = Physics.of(_imported(options["physics"]), inputs, measured, options.get("states"))
    if physics.has_clock and spec.warm_up is not None:
        raise InputError(
            "The physics reads the time `t`, which the parts of a long record do not share. Give "
            "what depends on it as an input."
        )
    return blueprint.with_options(equations=physics.as_plain())


def _imported(path: str) -> Function:
    try:
        function = pydoc.locate(path)
    except pydoc.ErrorDuringImport as error:
        raise InputError(f"{path} cannot be imported: {error}") from error
    if not callable(function):
        raise InputError(
            f"There is no function {path}. Give `module.name`, of a function at the top level of a "
            "module that can be imported from this folder."
        )
    return function
