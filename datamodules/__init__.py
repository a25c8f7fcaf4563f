"""LightningDataModules for lfno: simulated systems, and users' files."""

from datamodules.base import Splits, TrajectoryData
from datamodules.equations.duffing import Duffing
from datamodules.equations.lorenz import Lorenz
from datamodules.equations.ode import ODE
from datamodules.equations.pendulum import Pendulum
from datamodules.equations.system import System
from datamodules.file import FileData
from datamodules.forcing import Chirp, DecayingSine, Forcing, Multisine, Noise, Pulses, Steps
from datamodules.simulated import SimulatedData

__all__ = [
    "ODE",
    "Chirp",
    "DecayingSine",
    "Duffing",
    "FileData",
    "Forcing",
    "Lorenz",
    "Multisine",
    "Noise",
    "Pendulum",
    "Pulses",
    "SimulatedData",
    "Splits",
    "Steps",
    "System",
    "TrajectoryData",
]
