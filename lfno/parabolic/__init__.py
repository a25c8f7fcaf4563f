"""∂u/∂t + L u = F(u), and neural operators for it that are built and not trained.

This follows "Quantitative Approximation for Neural Operators in Nonlinear Parabolic Equations".
"""

from lfno.core.reactions import AllenCahn, FisherKPP, Nagumo, PowerLaw, Reaction
from lfno.parabolic.construction import construct
from lfno.parabolic.expansion import kernel_errors
from lfno.parabolic.linear import (
    Biharmonic,
    Elliptic,
    FractionalLaplacian,
    Laplacian,
    LinearOperator,
    Schrodinger,
)

__all__ = [
    "AllenCahn",
    "Biharmonic",
    "Elliptic",
    "FisherKPP",
    "FractionalLaplacian",
    "Laplacian",
    "LinearOperator",
    "Nagumo",
    "PowerLaw",
    "Reaction",
    "Schrodinger",
    "construct",
    "kernel_errors",
]
