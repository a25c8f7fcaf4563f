"""Every speed figure, each timed in turn with its baseline.

pip install '.[benchmark]'
python benchmarks/speed.py [SECTION ...] [--device cuda]
"""

import argparse
import os
import platform
import tempfile
import warnings

import torch
from sections import cores, operators, program, records, scaling, solvers, streams

SECTIONS = {
    "paper": operators.paper,
    "fno": operators.fno,
    "sizes": operators.sizes,
    "solvers": solvers.solvers,
    "streams": streams.streams,
    "generation": solvers.generation,
    "reading": program.reading,
    "records": records.records,
    "startup": program.startup,
    "fit": program.fit,
    "cores": cores.cores,
    "scaling": scaling.scaling,  # Last, since it changes how the process allocates.
}


def main() -> None:
    """Print a table for each section."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; by default all")
    parser.add_argument("--device", type=torch.device, default=torch.device("cpu"))
    given = parser.parse_args()
    if unknown := set(given.sections) - set(SECTIONS):
        parser.error(f"there is no section {', '.join(sorted(unknown))}")
    warnings.simplefilter("ignore")
    on_gpu = given.device.type == "cuda"
    hardware = torch.cuda.get_device_name(given.device) if on_gpu else platform.machine()
    print(f"{hardware}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"LFNO_CACHE_DIR": folder, "WANDB_MODE": "offline"}
        for name in given.sections or SECTIONS:
            print(f"\n## {name}: {SECTIONS[name].__doc__.splitlines()[0]}", flush=True)
            torch.manual_seed(0)
            SECTIONS[name](given.device)


if __name__ == "__main__":
    main()
