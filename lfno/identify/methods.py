"""Which method identifies which operator."""

from torch import nn

import lfno
from lfno.data import DataSpec
from lfno.errors import InputError
from lfno.identify.fields.method import FieldMethod
from lfno.identify.grey.method import GreyMethod
from lfno.identify.grey.reading import with_equations
from lfno.identify.method import Method
from lfno.identify.rigs.method import RigMethod
from lfno.inference.blueprint import Blueprint


def method_for(kind: type[nn.Module]) -> type[Method]:
    """Return the method for a class of operator."""
    if issubclass(kind, lfno.GreyBox):
        return GreyMethod
    if issubclass(kind, lfno.Picard):
        return RigMethod
    if issubclass(kind, lfno.FieldPicard):
        return FieldMethod
    raise InputError(f"PicardModule trains lfno.Picard and lfno.FieldPicard, not {kind.__name__}.")


def buildable(blueprint: Blueprint, spec: DataSpec) -> Blueprint:
    """Return a blueprint with whatever a fit reads from the user's code before it can build it."""
    return (
        with_equations(blueprint, spec) if issubclass(blueprint.kind, lfno.GreyBox) else blueprint
    )
