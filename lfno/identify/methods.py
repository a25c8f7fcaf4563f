"""Which method identifies which operator."""

from torch import nn

import lfno
from lfno.errors import InputError
from lfno.identify.fields.method import FieldMethod
from lfno.identify.method import Method
from lfno.identify.rigs.method import RigMethod


def method_for(kind: type[nn.Module]) -> type[Method]:
    """Return the method for a class of operator."""
    if issubclass(kind, lfno.Picard):
        return RigMethod
    if issubclass(kind, lfno.FieldPicard):
        return FieldMethod
    raise InputError(f"PicardModule trains lfno.Picard and lfno.FieldPicard, not {kind.__name__}.")
