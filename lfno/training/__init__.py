"""LightningModules, metrics and callbacks."""

from lfno.inference.blueprint import Blueprint
from lfno.training.adam import AdamModule
from lfno.training.field_picard import FieldPicardModule
from lfno.training.metrics import (
    MaxError,
    MixedNorm,
    NormalisedError,
    RelativeL2,
    RootMeanSquareError,
)
from lfno.training.module import OperatorModule
from lfno.training.picard import PicardModule
from lfno.training.record_picard import RecordPicardModule

__all__ = [
    "AdamModule",
    "Blueprint",
    "FieldPicardModule",
    "MaxError",
    "MixedNorm",
    "NormalisedError",
    "OperatorModule",
    "PicardModule",
    "RecordPicardModule",
    "RelativeL2",
    "RootMeanSquareError",
]
