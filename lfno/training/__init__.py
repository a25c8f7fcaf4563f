"""LightningModules, metrics and callbacks."""

from lfno.inference.blueprint import Blueprint
from lfno.training.adam import AdamModule
from lfno.training.metrics import (
    MaxError,
    MixedNorm,
    NormalisedError,
    RelativeL2,
    RootMeanSquareError,
)
from lfno.training.module import OperatorModule
from lfno.training.picard import PicardModule

__all__ = [
    "AdamModule",
    "Blueprint",
    "MaxError",
    "MixedNorm",
    "NormalisedError",
    "OperatorModule",
    "PicardModule",
    "RelativeL2",
    "RootMeanSquareError",
]
