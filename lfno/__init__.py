"""Learn how a dynamical system responds, from forcing and response trajectories.

Names load on first use, so that `import lfno` costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lfno.errors import (
    DivergenceError,
    ExtrapolationWarning,
    FailedModelWarning,
    InputError,
    LeftBallError,
    LfnoError,
)

if TYPE_CHECKING:
    from lfno.core.dispatch import plain_definitions as plain_definitions
    from lfno.core.neighbours import sharing_cores as sharing_cores
    from lfno.core.pole_residue import PoleResidue as PoleResidue
    from lfno.core.spectral import SpectralConv as SpectralConv
    from lfno.dynamics.field_picard import FieldPicard as FieldPicard
    from lfno.dynamics.grey_box import GreyBox as GreyBox
    from lfno.dynamics.picard import Picard as Picard
    from lfno.exporting.formats import export as export
    from lfno.inference.checkpoint import load as load
    from lfno.inference.checkpoint import save as save
    from lfno.inference.linearisation import linearise as linearise
    from lfno.inference.surrogate import Surrogate as Surrogate
    from lfno.operators.basis import BasisOperator as BasisOperator
    from lfno.operators.constructed import ConstructedPicard as ConstructedPicard
    from lfno.operators.corrected import CorrectedPicard as CorrectedPicard
    from lfno.operators.fno import FNO as FNO
    from lfno.operators.gated_lfno import GatedLFNO as GatedLFNO
    from lfno.operators.lfno import LFNO as LFNO
    from lfno.operators.lno import LNO as LNO
    from lfno.parabolic.construction import construct as construct
    from lfno.runs.python import fit as fit

__version__ = "0.2.0"

_HOMES = {
    "BasisOperator": "operators.basis",
    "ConstructedPicard": "operators.constructed",
    "CorrectedPicard": "operators.corrected",
    "FNO": "operators.fno",
    "FieldPicard": "dynamics.field_picard",
    "GatedLFNO": "operators.gated_lfno",
    "GreyBox": "dynamics.grey_box",
    "LFNO": "operators.lfno",
    "LNO": "operators.lno",
    "Picard": "dynamics.picard",
    "PoleResidue": "core.pole_residue",
    "SpectralConv": "core.spectral",
    "Surrogate": "inference.surrogate",
    "construct": "parabolic.construction",
    "export": "exporting.formats",
    "fit": "runs.python",
    "linearise": "inference.linearisation",
    "load": "inference.checkpoint",
    "plain_definitions": "core.dispatch",
    "save": "inference.checkpoint",
    "sharing_cores": "core.neighbours",
}
OPERATORS = tuple(
    name for name, home in _HOMES.items() if home.startswith(("operators.", "dynamics."))
)

__all__ = [
    "DivergenceError",
    "ExtrapolationWarning",
    "FailedModelWarning",
    "InputError",
    "LeftBallError",
    "LfnoError",
]
__all__ += list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'lfno' has no attribute {name!r}")
    return getattr(import_module(f"lfno.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
