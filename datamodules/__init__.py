"""LightningDataModules for lfno: simulated systems, and users' files."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from datamodules.equations.beam import Beam
from datamodules.equations.brusselator import Brusselator
from datamodules.equations.burgers import ViscousBurgers
from datamodules.equations.darcy import Darcy
from datamodules.equations.duffing import Duffing
from datamodules.equations.functions import ODEFunction, PDEFunction
from datamodules.equations.gray_scott import GrayScott
from datamodules.equations.heat import Heat
from datamodules.equations.lorenz import Lorenz
from datamodules.equations.navier_stokes import NavierStokes
from datamodules.equations.ode import ODE
from datamodules.equations.parabolic import AllenCahn, FisherKPP, Nagumo, Parabolic, PowerLaw
from datamodules.equations.pde import PDE
from datamodules.equations.pendulum import Pendulum
from datamodules.equations.reaction_diffusion import ReactionDiffusion
from datamodules.equations.system import System
from datamodules.equations.travelling import KdV, KuramotoSivashinsky
from datamodules.fields import BeamLoad, FieldForcing, RandomField, SineSource
from datamodules.forcing import Chirp, DecayingSine, Forcing, Multisine, Noise, Pulses, Steps

if TYPE_CHECKING:
    from datamodules.arrays import ArrayData
    from datamodules.base import Splits, TrajectoryData
    from datamodules.file import FileData
    from datamodules.simulated import SimulatedData

__all__ = [
    "ODE",
    "PDE",
    "AllenCahn",
    "ArrayData",
    "Beam",
    "BeamLoad",
    "Brusselator",
    "Chirp",
    "Darcy",
    "DecayingSine",
    "Duffing",
    "FieldForcing",
    "FileData",
    "FisherKPP",
    "Forcing",
    "GrayScott",
    "Heat",
    "KdV",
    "KuramotoSivashinsky",
    "Lorenz",
    "Multisine",
    "Nagumo",
    "NavierStokes",
    "Noise",
    "ODEFunction",
    "PDEFunction",
    "Parabolic",
    "Pendulum",
    "PowerLaw",
    "Pulses",
    "RandomField",
    "ReactionDiffusion",
    "SimulatedData",
    "SineSource",
    "Splits",
    "Steps",
    "System",
    "TrajectoryData",
    "ViscousBurgers",
]

# These import Lightning, which `lfno predict` can do without.
_ON_FIRST_USE = {
    "ArrayData": "arrays",
    "FileData": "file",
    "SimulatedData": "simulated",
    "Splits": "base",
    "TrajectoryData": "base",
}


def __getattr__(name: str) -> Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module 'datamodules' has no attribute {name!r}")
    return getattr(import_module(f"datamodules.{_ON_FIRST_USE[name]}"), name)
