"""`lfno generate`."""

from pathlib import Path

import numpy as np

from datamodules import SimulatedData
from datamodules.files.writers import check_output, is_table, write_arrays
from lfno.cli.words import take_option
from lfno.errors import InputError
from lfno.runs.experiment import Experiment
from lfno.runs.request import Request

FORMAT = 1


def run(chosen: dict[str, str], arguments: list[str]) -> None:
    """Write every sample of a simulated task to `--output`."""
    output, arguments = take_option(arguments, "output")
    request = Request(chosen).with_words(arguments)
    data = Experiment(request, command="generate --output FILE.npz").datamodule
    if not isinstance(data, SimulatedData):
        raise InputError("Only a simulated task can be generated.")
    path = Path(output or f"{chosen.get('task', 'data')}.npz")
    check_output(path)
    if is_table(path) or path.suffix.lower() == ".npy":
        raise InputError("A data set is several arrays: write an .npz, .mat, HDF5 or .pt file.")
    arrays = data.simulate()
    about = {"format": np.array(FORMAT), "relative": np.array(data.score == "rel_l2")}
    write_arrays(path, arrays | about, overwrite=False)
    print(f"{path}: " + ", ".join(f"{name} {array.shape}" for name, array in arrays.items()))
