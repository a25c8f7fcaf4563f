"""`lfno generate`."""

from pathlib import Path

import numpy as np

from datamodules import SimulatedData
from datamodules.files.readers import TABLES
from datamodules.files.writers import check_output, write_arrays
from lfno.cli import presets
from lfno.cli.experiment import Experiment
from lfno.errors import InputError

FORMAT = 1


def run(chosen: dict[str, str], arguments: list[str]) -> None:
    """Write every sample of a simulated task to `--output`."""
    output, arguments = presets.take_option(arguments, "output")
    data = Experiment("generate --output FILE.npz", chosen, arguments).datamodule
    if not isinstance(data, SimulatedData):
        raise InputError("Only a simulated task can be generated.")
    path = Path(output or f"{chosen.get('task', 'data')}.npz")
    check_output(path)
    if path.suffix.lower() in (*TABLES, ".npy"):
        raise InputError("A data set is several arrays: write an .npz, .mat, HDF5 or .pt file.")
    arrays = data.simulate()
    write_arrays(path, arrays | {"format": np.array(FORMAT)})
    print(f"{path}: " + ", ".join(f"{name} {array.shape}" for name, array in arrays.items()))
